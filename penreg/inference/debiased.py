"""The debiased lasso: one Newton step from a lasso fit, along each column's nodewise residual.

With z the residual of column x, r the lasso's residual and H the projection on the other selected
columns, the step is `z @ r / (z @ (I - H) @ x)`. The usual formula leaves H out, and so undoes too
little of the shrinkage: the other selected columns have absorbed part of x.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import listing
from penreg.families import Binomial, Gaussian, Poisson
from penreg.inference import nodewise
from penreg.inference.estimates import (
    FOLDS,
    LARGER_OF_TWO,
    Estimates,
    Tuning,
    best_by_cv,
    grid,
    left_out,
    needs_sandwich,
    trials,
)
from penreg.matrices.standardized import Standardized
from penreg.parallel import thread_map
from penreg.solver.problem import Problem
from penreg.solver.solutions import Solutions
from penreg.solver.solve import solve

#: Time and memory grow with the square of the number of columns.
MOST_COLUMNS = 6000
# The share of its penalty that a clear effect keeps: enough to survive separation.
_EASED = 0.03
_COLUMNS_PER_TASK = 128


def obstacle(problem: Problem) -> str | None:
    """Return what rules the method out for this problem, if anything does."""
    if type(problem.family) not in (Gaussian, Binomial, Poisson):
        return f"family {problem.family.label!r}, only for 'gaussian', 'binomial' and 'poisson'"
    if problem.settings.bounds is not None:
        return "a fit with lower or upper bounds"
    if problem.matrix.shape[1] > MOST_COLUMNS:
        return f"{problem.matrix.shape[1]:,} columns, only for up to {MOST_COLUMNS:,}"
    return None


def _has_many_rows(problem: Problem) -> bool:
    """Say whether the nodewise regressions need no penalty."""
    return 2 * int(problem.penalty.possible().sum()) <= problem.rows_used()


class Step:
    """The loss's derivatives at one lasso solution, for columns scaled to unit curvature."""

    def __init__(self, problem: Problem, start: Solutions) -> None:
        outcome, penalty, self.n_rows = problem.outcome, problem.penalty, problem.rows_used()
        self._matrix = Standardized(problem.matrix, problem.scaling)
        #: The solver's variables that may be nonzero; all else here is by position among them.
        self.variables = np.flatnonzero(penalty.lower < penalty.upper)
        self.is_free = penalty.lasso[self.variables] == 0
        eta = start.predictors(problem.matrix.columns(start.columns), outcome.offset)
        curvatures = next(iter(problem.family.curvature(eta[0], outcome, 1).terms))[0]
        loss = problem.family.evaluate(eta, outcome)[0]
        slopes = eta[0, 0]
        self._effective_rows = curvatures.sum() ** 2 / (curvatures @ curvatures)

        self.cosines = self._gram(curvatures)
        self._scales = 1 / np.sqrt(self.cosines.diagonal())
        self.cosines *= self._scales
        self.cosines *= self._scales[:, None]
        self._scores = -self._matrix.transpose_times(slopes[None])[0, self.variables] * self._scales
        self._units = np.append(0, problem.scaling.inverse_scale)[self.variables] * self._scales
        point = problem.as_points(start)[0, self.variables]
        self.point = point / self._scales
        self.active = np.flatnonzero((point != 0) | self.is_free)

        self.is_exact = _has_many_rows(problem)
        basis = np.arange(len(point)) if self.is_exact else self.active
        roots, self._is_aliased = nodewise.inverse_root(self.cosines[np.ix_(basis, basis)])
        self._inverse, self.df = roots @ roots.T, self.n_rows - roots.shape[1]
        self._dispersion = 1 / trials(outcome)
        if problem.family.is_quadratic:
            gained = self._scores @ self._inverse @ self._scores if self.is_exact else 0.0
            self._dispersion = max(2 * loss - gained, 1e-15 * loss) / self.df
        self._meat = None
        if needs_sandwich(problem):
            self._meat = self._gram(left_out(slopes, curvatures * self._reaches()) ** 2)
            self._meat *= self._scales
            self._meat *= self._scales[:, None]

    def _gram(self, weights: Floats) -> Floats:
        gram = self._matrix.gram(weights)
        is_whole = len(self.variables) == len(gram)
        return gram if is_whole else gram[np.ix_(self.variables, self.variables)]

    def _reaches(self) -> Floats:
        """Return each row's leverage among the selected columns, per unit of its curvature."""
        active, reaches = self.active, np.zeros(self._matrix.shape[0])
        roots = nodewise.inverse_root(self.cosines[np.ix_(active, active)])[0]
        for axes in np.array_split(roots.T * self._scales[active], 1 + len(active) // 16):
            coefficients = np.zeros((len(axes), self._matrix.shape[1]))
            coefficients[:, self.variables[active]] = axes
            reaches += (self._matrix.times(coefficients) ** 2).sum(axis=0)
        return reaches

    def estimates(self, positions: Indices, n_threads: int | None) -> Floats:
        """Return estimates and standard errors in the data's units, as two rows over X's columns.

        Only the variables at `positions` get them.
        """
        positions = positions[self.variables[positions] > 0]
        both = np.full((2, self._matrix.shape[1] - 1), np.nan)
        tasks = np.array_split(positions, 1 + len(positions) // _COLUMNS_PER_TASK)
        found = np.concatenate(thread_map(self._estimates, tasks, n_threads), axis=1)
        both[:, self.variables[positions] - 1] = found * self._units[positions]
        return both

    def _estimates(self, columns: Indices) -> Floats:
        if not len(columns):
            return np.zeros((2, 0))
        if self.is_exact:
            residuals = projected = self._inverse[columns] * ~self._is_aliased[columns, None]
        else:
            residuals = nodewise.by_lasso(self.cosines, columns, self.is_free, self._effective_rows)
            projected = self._off_the_selected(residuals, columns)
        products = projected @ self.cosines
        overlaps = products[np.arange(len(columns)), columns]
        overlaps[overlaps < nodewise.LEAST_VARIANCE] = np.nan
        variances = self._dispersion * (projected * products).sum(axis=1)
        if self._meat is not None:
            variances = np.maximum(variances, (projected * (projected @ self._meat)).sum(axis=1))
        steps = residuals @ self._scores / overlaps
        return np.array([self.point[columns] + steps, np.sqrt(np.abs(variances)) / overlaps])

    def _off_the_selected(self, residuals: Any, columns: Indices) -> Any:
        """Return `(I - H) @ z` for each residual z; a column's own H leaves that column out."""
        from scipy import sparse

        active, inverse = self.active, self._inverse
        fits = residuals @ self.cosines[active].T @ inverse
        _, rows, own = np.intersect1d(columns, active, return_indices=True)
        rows, own = rows[~self._is_aliased[own]], own[~self._is_aliased[own]]
        fits[rows] -= (fits[rows, own] / inverse[own, own])[:, None] * inverse[own]
        starts = np.arange(len(columns) + 1) * len(active)
        parts = (fits.ravel(), np.tile(active, len(columns)), starts)
        return residuals - sparse.csr_array(parts, shape=residuals.shape)


def _lasso(problem: Problem, factors: Floats | None) -> Problem:
    """Return the plain lasso on the same data: what is estimated does not depend on the penalty."""
    settings = replace(
        problem.settings, alpha=1.0, lambda_scale="glmnet", standardize=True, factors=factors,
        groups=None, adaptive=False,
    )  # fmt: skip
    if not (problem.settings.intercept or problem.settings.standardize):
        # Only unstandardized can a constant column stand in for the intercept.
        settings = replace(settings, standardize=False)
    return Problem(problem.matrix, problem.outcome, problem.family, settings, problem.products)


def _steps(problem: Problem, tuning: Tuning) -> tuple[Step, Floats | None]:
    """Return the step from a tuned lasso, and the estimates from an earlier one if it was redone.

    It is redone with its clear effects hardly penalized: shrunken, they would distort a GLM's
    curvature, and pull every estimate towards 0.
    """
    lasso, most = _lasso(problem, problem.settings.factors), problem.rows_used() // 2
    # For squared error with many rows, the step leads to least squares from any start.
    is_least_squares = problem.family.is_quadratic and _has_many_rows(lasso)
    if is_least_squares and len(unpenalized := solve(lasso, np.zeros(1))):
        return Step(lasso, unpenalized), None
    lambdas = grid(lasso)
    start = best_by_cv(lasso, lambdas, most, tuning)
    step = Step(lasso, start)
    values, errors = step.estimates(step.active, tuning.n_threads)
    is_clear = np.abs(values) > np.sqrt(2 * np.log(len(step.variables))) * errors
    if not is_clear.any():
        return step, None
    del step
    factors = 1.0 if lasso.settings.factors is None else lasso.settings.factors
    eased = _lasso(problem, factors * np.where(is_clear, _EASED, 1.0))
    start = best_by_cv(eased, lambdas[lambdas > start.lambdas[0] / 2], most, tuning)
    return Step(eased, start), values


def debias(problem: Problem, tuning: Tuning) -> Estimates:
    step, earlier = _steps(problem, tuning)
    values, errors = step.estimates(np.arange(len(step.variables)), tuning.n_threads)
    if earlier is not None:
        # In theory the start does not matter. Where it does, the variance between the two counts.
        errors = np.hypot(errors, np.nan_to_num(values - earlier) / 2)
    columns = step.variables[step.variables > 0] - 1
    facts, notes = _statements(problem, step)
    if len(aliased := columns[np.isnan(values[columns])]):
        names = listing([problem.settings.names[j] for j in aliased])
        notes.append(f"No estimate for {names}: each is a combination of other columns.")
    if len(unused := np.setdiff1d(np.arange(len(values)), columns)):
        names = listing([problem.settings.names[j] for j in unused])
        notes.append(f"No estimate for {names}: constant, or excluded by penalty_factor.")
    return Estimates(
        values, errors, step.df if problem.family.is_quadratic else np.inf, facts, notes
    )


def _statements(problem: Problem, step: Step) -> tuple[list[tuple[str, str]], list[str]]:
    n_selected = np.count_nonzero(step.variables[step.active])
    method = (
        f"Debiased lasso, from a lasso of its own that {FOLDS}-fold CV tuned ({n_selected:,} "
        f"nonzero), with nodewise {'least squares' if step.is_exact else 'lassos'}."
    )
    if step.is_exact and problem.family.is_quadratic:
        method = "Debiased lasso. With two or more rows a column, it equals least squares."
    assumed = "The model is right and the rows are independent"
    if problem.family.is_quadratic and not needs_sandwich(problem):
        assumed += ", with equal variance"
    if not step.is_exact:
        assumed += "; few columns have an effect, and each column depends on few others"
    facts = [
        ("Method", method),
        ("Estimates", "Each column's coefficient in the model with all columns, unshrunk."),
        ("Assumes", assumed + "."),
    ]
    if needs_sandwich(problem):
        facts.append(("Std. errors", LARGER_OF_TWO))
    notes = []
    if not step.is_exact:
        notes.append(
            "With so many columns the intervals are approximate, and very small p-values more so."
        )
    if isinstance(problem.family, Binomial) and step.n_rows < 10 * len(step.variables):
        notes.append(
            "Where the classes are nearly separable, or correlated effects mask each other, "
            "effects are underestimated: in simulations, 95% intervals then covered 90%."
        )
    return facts, notes
