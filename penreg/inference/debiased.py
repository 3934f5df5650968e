"""The debiased lasso: one Newton step from a lasso fit, along each column's nodewise residual.

With z the residual of column x, r the lasso's residual and H the projection on the other selected
columns, the step is `z @ r / (z @ (I - H) @ x)`. The usual formula leaves H out, and so undoes too
little of the shrinkage: the other selected columns have absorbed part of x. Where the loss is far
from quadratic along that step, `lines` corrects its length.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import listing
from penreg.inference import nodewise
from penreg.inference.estimates import FOLDS, Estimates, Tuning, best_by_cv, grid
from penreg.inference.lines import Start
from penreg.inference.standard_errors import (
    LARGER_OF_TWO,
    Rows,
    needs_sandwich,
    scale_at,
    standard_errors,
)
from penreg.matrices.standardized import Standardized
from penreg.parallel import thread_map
from penreg.penalties import ElasticNet
from penreg.selection.samples import posed_again
from penreg.solver import Problem, Solutions, solve

#: Time and memory grow with the square of the number of columns.
MOST_COLUMNS = 6000
# The share of its penalty that a clear effect keeps: enough to survive separation.
_EASED = 0.03
_COLUMNS_PER_TASK = 128
# Vectors as long as the data are made in batches of so many entries, or of so many vectors.
_ENTRIES_PER_BATCH = 2**22
_FEWEST_PER_BATCH = 16
# With fewer events, maximum likelihood exaggerates effects. Its bias, in standard errors, grows as
# columns / sqrt(events): at ten events for each of 40 columns, 95% intervals cover under 90%.
_EVENTS_PER_COLUMN = 10
_EVENTS_PER_SQUARED_COLUMN = 2


def obstacle(problem: Problem) -> str | None:
    """Return what rules the method out for this problem, if anything does."""
    if not problem.family.has_canonical_link:
        return f"family {problem.family.label!r}, only for 'gaussian', 'binomial' and 'poisson'"
    if problem.settings.bounds is not None:
        return "a fit with lower or upper bounds"
    if problem.matrix.shape[1] > MOST_COLUMNS:
        return f"{problem.matrix.shape[1]:,} columns, only for up to {MOST_COLUMNS:,}"
    return None


def _n_variables(problem: Problem) -> int:
    """Count the intercept and the columns that are neither constant nor excluded."""
    return int(np.count_nonzero(problem.penalty.lower < problem.penalty.upper))


def _has_many_rows(problem: Problem) -> bool:
    """Say whether the nodewise regressions need no penalty."""
    return 2 * _n_variables(problem) <= problem.rows_used()


def _needs_no_penalty(problem: Problem) -> bool:
    """Say whether the fit on all columns, without a penalty, has intervals that hold."""
    if problem.family.is_quadratic:
        return _has_many_rows(problem)
    events = problem.family.informative_rows(problem.outcome)
    columns = _n_variables(problem) - problem.settings.intercept
    needed = max(_EVENTS_PER_COLUMN * columns, _EVENTS_PER_SQUARED_COLUMN * columns**2)
    return round(events) >= needed


class Step:
    """The loss's derivatives at one lasso solution, for columns scaled to unit curvature."""

    def __init__(self, problem: Problem, start: Solutions) -> None:
        family = problem.family
        outcome = problem.outcome
        penalty = problem.penalty
        self.n_rows = problem.rows_used()
        self.is_unpenalized = start.lambdas[0] == 0
        self._matrix = Standardized(problem.matrix, problem.scaling)
        self._is_counted = outcome.weights > 0
        #: The solver's variables that may be nonzero; all else here is by position among them.
        self.variables = np.flatnonzero(penalty.lower < penalty.upper)
        self.is_free = penalty.lasso[self.variables] == 0
        eta = start.predictors(problem.matrix.columns(start.columns), outcome.offset)[0]
        curvatures = family.information(eta, outcome)
        slopes = family.gradient(eta, outcome)

        self.cosines = self._gram(curvatures)
        self._scales = 1 / np.sqrt(self.cosines.diagonal())
        # A column that lives on a few heavy rows has large cosines with the others by chance.
        heaviness = self._matrix.squares(curvatures**2)[self.variables] * self._scales**2
        self._effective_rows = curvatures.sum() / heaviness
        self.cosines *= self._scales
        self.cosines *= self._scales[:, None]
        self._scores = -self._matrix.transpose_times(slopes[None])[0, self.variables] * self._scales
        self._units = np.append(0, problem.scaling.inverse_scale)[self.variables] * self._scales
        point = problem.as_points(start)[0, self.variables]
        self.point = point / self._scales
        self._is_selected = (point != 0) | self.is_free | self.is_unpenalized
        self.active = np.flatnonzero(self._is_selected)

        self.is_exact = _has_many_rows(problem)
        basis = np.arange(len(point)) if self.is_exact else self.active
        roots, self._is_aliased = nodewise.inverse_root(self.cosines[np.ix_(basis, basis)])
        self._inverse = roots @ roots.T
        if len(basis) > len(self.active):
            roots = nodewise.inverse_root(self.cosines[np.ix_(self.active, self.active)])[0]
        self.df = self.n_rows - roots.shape[1]

        self._is_robust = needs_sandwich(outcome)
        reaches = self._reaches(roots) if self._is_robust else 0.0
        rows = Rows(slopes, curvatures, curvatures * reaches)
        has_intercept = problem.settings.intercept
        scale = scale_at(family, eta, outcome, roots.shape[1] - has_intercept, has_intercept)
        self._start = Start(family, outcome, eta, rows, scale)

    def _gram(self, weights: Floats) -> Floats:
        gram = self._matrix.gram(weights)
        is_whole = len(self.variables) == len(gram)
        return gram if is_whole else gram[np.ix_(self.variables, self.variables)]

    def _on_rows(self, combinations: Any, among: Indices) -> Iterator[Floats]:
        """Yield each combination of the columns at the positions `among`, as a value per row."""
        from scipy import sparse

        n_rows, width = self._matrix.shape
        size = max(_ENTRIES_PER_BATCH // max(n_rows, width), _FEWEST_PER_BATCH)
        for begin in range(0, combinations.shape[0], size):
            batch = combinations[begin : begin + size]
            batch = batch.toarray() if sparse.issparse(batch) else batch
            coefficients = np.zeros((len(batch), width))
            coefficients[:, self.variables[among]] = batch * self._scales[among]
            values = self._matrix.times(coefficients)
            values *= self._is_counted
            yield from values

    def _reaches(self, roots: Floats) -> Floats:
        """Return each row's leverage among the selected columns, per unit of its curvature."""
        reaches = np.zeros(self._matrix.shape[0])
        for axis in self._on_rows(roots.T, self.active):
            reaches += axis**2
        return reaches

    def suspects(self, threshold: float) -> Indices:
        """Return the selected columns, and those whose own score is over `threshold` errors."""
        is_pulled = np.abs(self._scores) > threshold * np.sqrt(self._start.scale)
        return np.flatnonzero(self._is_selected | is_pulled)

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
        found = np.full((2, len(columns)), np.nan)
        if not len(columns):
            return found
        if self.is_exact:
            residuals = projected = self._inverse[columns] * ~self._is_aliased[columns, None]
        else:
            residuals = nodewise.by_lasso(self.cosines, columns, self.is_free, self._effective_rows)
            projected = self._off_the_selected(residuals, columns)
        overlaps = (projected * self.cosines[columns]).sum(axis=1)
        scores = residuals @ self._scores
        start = self._start
        for k, line in enumerate(self._on_rows(projected, np.arange(len(self.variables)))):
            if overlaps[k] < nodewise.LEAST_VARIANCE:
                continue
            # What the coefficient gains for each unit of length.
            gain = line**2 @ start.rows.information / overlaps[k]
            length, rows = start.step(line, scores[k], self.point[columns[k]] / gain)
            influences = line * (gain / (line**2 @ rows.information))
            found[0, k] = self.point[columns[k]] + gain * length
            found[1, k] = standard_errors(influences, rows, start.scale, self._is_robust)
        return found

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
        problem.settings,
        alpha=1.0,
        lambda_scale="glmnet",
        standardize=True,
        factors=factors,
        groups=None,
        repeated=None,
        group_names=None,
        adaptive=False,
        penalty=ElasticNet(),
    )
    if not (problem.settings.intercept or problem.settings.standardize):
        # Only unstandardized can a constant column stand in for the intercept.
        settings = replace(settings, standardize=False)
    return posed_again(problem, settings=settings)


def _steps(problem: Problem, tuning: Tuning) -> tuple[Step, Floats | None]:
    """Return the step from a tuned lasso, and the estimates from an earlier one if it was redone.

    It is redone with its clear effects hardly penalized: shrunken, they would distort a GLM's
    curvature, and pull every estimate towards 0.
    """
    lasso, most = _lasso(problem, problem.settings.factors), problem.rows_used() // 2
    if _needs_no_penalty(lasso) and len(unpenalized := solve(lasso, np.zeros(1))):
        return Step(lasso, unpenalized), None
    lambdas = grid(lasso)
    start = best_by_cv(lasso, lambdas, most, tuning)
    step = Step(lasso, start)
    threshold = np.sqrt(2 * np.log(len(step.variables)))
    values, errors = step.estimates(step.suspects(threshold), tuning.n_threads)
    is_clear = np.abs(values) > threshold * errors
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
    if step.is_unpenalized and problem.family.is_quadratic:
        method = "Debiased lasso. With two or more rows a column, it equals least squares."
    elif step.is_unpenalized:
        method = "Debiased lasso. With so many events a column, it is the maximum-likelihood fit."
    assumed = "The model is right and the rows are independent"
    if not step.is_exact:
        assumed += "; few columns have an effect, and each column depends on few others"
    facts = [
        ("Method", method),
        ("Estimates", "Each column's coefficient in the model with all columns, unshrunk."),
        ("Assumes", assumed + "."),
    ]
    if needs_sandwich(problem.outcome):
        facts.append(("Std. errors", LARGER_OF_TWO))
    notes = []
    if not step.is_exact:
        notes.append(
            "With so many columns the intervals are approximate, and very small p-values more so."
        )
    if problem.outcome.classes is not None and step.n_rows < 10 * len(step.variables):
        notes.append(
            "Where the classes are nearly separable, or correlated effects mask each other, "
            "effects are underestimated: in simulations, 95% intervals then covered 90%."
        )
    return facts, notes
