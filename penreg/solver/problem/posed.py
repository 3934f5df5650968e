"""A standardized problem with its null model, its largest lambda and its scale of accuracy."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.matrices.standardized import Standardized
from penreg.penalties import PosedPenalty, Strengths
from penreg.solver import costs
from penreg.solver.levels.loss import ProfiledLoss
from penreg.solver.levels.posed import Effects, Levels
from penreg.solver.losses.base import Loss
from penreg.solver.losses.gram import GramLoss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.loop import Newton
from penreg.solver.newton.search import NO_POINT, Search, Trials
from penreg.solver.newton.upkeep import Experience
from penreg.solver.problem import aliasing, separation
from penreg.solver.problem.cross_products import CrossProducts
from penreg.solver.problem.settings import Settings
from penreg.solver.problem.solutions import Point, Solutions
from penreg.solver.problem.standardize import StandardForm
from penreg.solver.quadratic.model import positive

#: The tolerance stops shrinking with lambda below this share of the null model's gradient.
SMALLEST_LAMBDA_SHARE = 1e-4
# glmnet starts a ridge path where this alpha would, and ends a grid at these shares of its start.
_LEAST_ALPHA = 1e-3
_END_IF_WIDE = 1e-2
_END_IF_TALL = 1e-4
# A family's start is the null model if the intercepts have under this share of the top gradient.
_EXACT_START = 1e-10
# An unpenalized fit is made to these shares of the gradient's scale: roughly, and then finely.
_ROUGH = 1e-6
_FINE = 1e-10
_EXACT = 1e-12
# The rounding error of a loss or a gradient, as a share of its scale.
_ROUNDING = 1e-14
# Making nearly collinear columns orthonormal magnifies the errors of their cross-products.
_LARGER_HESSIAN_ERRORS = (1e-9, 1e-6)
# Without standardizing, the intercept's tolerance is within this factor of the strictest column's.
_WIDEST_UNITS = 1e3
# Where the columns explain nothing, the gradient's scale is this share of the response's.
_SCALE_IF_FLAT = 1e-3
# The effects of levels are found by a search, which leaves more than rounding error.
_FLAT_BESIDE_LEVELS = 1e-8
_LEAST_EXPLAINED = 1e-13
_POINTS_AT_ONCE = 16
# Of each variable's curvature at the null model.
_RIDGE_SHARES = (*np.geomspace(3, 1e-3, 8), 0.0)

_SEPARATION = (
    "the data show separation: some rows can be predicted perfectly, so the coefficients grow "
    "without bound."
)


class NoOptimum(PenregError):
    """An unpenalized fit has no finite solution, or none that can be reached."""


class Rates(NamedTuple):
    """The strengths at lambda 1."""

    l1: float
    l2: float


class UnpenalizedFit(NamedTuple):
    """The point `x` is on the variables of `loss`."""

    loss: Loss
    x: Floats
    value: float
    violation: float


def _no_strength(tolerance: float) -> Strengths:
    return Strengths.of_one(0.0, 0.0, tolerance)


class Problem(StandardForm):
    #: Kept here by `wide_ridge`.
    reduction: Any = None

    def __init__(
        self,
        matrix: Matrix,
        outcome: Outcome,
        family: Family,
        settings: Settings,
        products: CrossProducts | None = None,
        least_ratio: float = 0.0,
    ) -> None:
        super().__init__(matrix, outcome, family, settings, products, least_ratio)
        self.rates = self._rates()
        self.least_loss = family.least_loss(outcome)
        self.levels: Levels | None = None
        if outcome.groupings:
            self._absorb_levels()
        #: The fit of the intercepts alone, with those of any levels.
        self.null = self._fit_null()
        self.null_loss = self.null.loss
        #: The rounding error of the loss.
        self.noise = _ROUNDING * (abs(self.null_loss) + self.null_loss - self.least_loss)
        self._set_gradient_scale()
        if not settings.penalty.is_convex:
            self.penalty = self.penalty.with_weights(null_curvatures=self._null_curvatures())
        #: The fit of all that is unpenalized, at which a path starts.
        self.base = self._fit_base()

    def _rates(self) -> Rates:
        alpha = self.settings.alpha
        if self.settings.lambda_scale == "rss":
            return Rates(alpha / (2 * self.total_weight), (1 - alpha) / self.total_weight)
        divisor = self.ridge_divisor if self.settings.lambda_scale == "glmnet" else 1.0
        return Rates(alpha, (1 - alpha) / divisor)

    def varied(self, *, alpha: float | None = None, tol: float = 1.0) -> "Problem":
        """Return the same problem with another alpha, or a tolerance of at most `tol`."""
        settings = self.settings
        alpha = settings.alpha if alpha is None else alpha
        if alpha == settings.alpha and tol >= settings.tol:
            return self
        varied = copy.copy(self)
        varied.settings = replace(settings, alpha=alpha, tol=min(tol, settings.tol))
        varied.rates = varied._rates()
        return varied

    def _absorb_levels(self) -> None:
        assert self.fixed is not None and isinstance(self.loss, RowLoss)
        start = 0.0 if self.family.is_quadratic else float(self._fit_null().x[0])
        is_usable = self.penalty.lower < self.penalty.upper
        self.levels = Levels(
            self.fixed, self.loss, is_usable, self.is_forced(), start, self.settings.tol
        )
        may_use_gram = costs.cross_products_pay(self.matrix, self.settings.n_copies)
        self.loss = self.levels.loss(self.family.is_quadratic and may_use_gram)

    @property
    def fixed_df(self) -> int:
        """The degrees of freedom that fixed effects use, beside the intercept's."""
        return self.fixed.df if self.outcome.groupings and self.fixed else 0

    def level_effects(self, solutions: Solutions, are_limits: bool) -> Iterator[Effects]:
        """Yield the levels' effects at a few solutions at a time, as `Levels.effects` does."""
        assert self.levels is not None
        return self.levels.effects(*self.as_compact_points(solutions), are_limits)

    def predictors(self, solution: Solutions) -> Floats:
        """Return the rows' linear predictors at one solution, as (outputs, rows)."""
        eta = solution.predictors(self.matrix.columns(solution.columns), self.outcome.offset)[0]
        if self.outcome.groupings and self.levels:
            effects = next(self.level_effects(solution, are_limits=True))
            self.levels.indicators.add_times(effects.by_level, eta)
            eta += effects.constants
        return eta

    def _fit_null(self) -> Point:
        x = np.zeros(len(self.loss.variables))
        intercepts = np.arange(self.outputs)
        if isinstance(self.loss, GramLoss):
            if self.settings.intercept:
                x[intercepts] = self.loss.targets[intercepts] / self.loss.gram[0, 0]
            return self.point_at(np.inf, x)
        assert isinstance(self.loss, RowLoss | ProfiledLoss)
        outcome = self.loss.outcome
        ones = Standardized.as_it_is(np.zeros((len(outcome.weights), 0)))
        rows = RowLoss(ones, outcome, self.family, intercepts)
        loss = self.loss.on(rows) if isinstance(self.loss, ProfiledLoss) else rows
        if self.settings.intercept:
            with np.errstate(divide="ignore", invalid="ignore"):
                x[intercepts] = self.family.start(outcome)
        start = x[None, intercepts]
        value = loss.evaluate(start)[0][0]
        if not np.isfinite(value) and isinstance(loss, ProfiledLoss):
            names = listing(grouping.name for grouping in outcome.groupings)
            raise PenregError(
                f"The effects of {names} do not converge: too many levels have too few rows. "
                "Merge rare levels, or use random intercepts, as in (1 | g)."
            )
        if not np.isfinite(value):
            raise PenregError(
                f"The family {self.family.label} cannot be fitted from a model without columns: "
                "its mean would be impossible. Keep the intercept, check the offset, or use a log "
                "link."
            )
        # Without an offset most starts are exact, which the gradient that is needed anyway shows.
        if outcome.offset is None or not self.settings.intercept:
            gradient = self.loss.gradients_at(loss, start)[0]
            sizes = np.abs(gradient)
            if not self.settings.intercept or sizes[intercepts].max() <= _EXACT_START * sizes.max():
                return Point(np.inf, x, gradient, value)
        penalty = self.penalty.without_norm().part(self.loss.variables < self.outputs)
        newton = Newton(loss, penalty, _ROUNDING * abs(value), Experience(needs_hessian=True))
        for share in (_ROUGH, _EXACT):
            scale = np.sqrt(abs(value - self.least_loss) * loss.diagonal(start[0]).max())
            search = newton.minimize(_no_strength(share * scale), start)
            start = search.points
            value = search.losses[0]
        x[intercepts] = start[0]
        return Point(np.inf, x, self.loss.gradients_at(loss, start)[0], value)

    def _set_gradient_scale(self) -> None:
        """Set `gradient_scale`, the largest gradient at the null model, in the penalty's units."""
        penalty = self.penalty
        # Whatever the norm, a group's gradient is measured by its Euclidean length.
        sizes_of = PosedPenalty(penalty.weights).dual_norms
        # The intercepts' gradient is only what their search has left, which must set no scale.
        gradient = self.null.gradient.copy()
        gradient[: self.outputs] = 0
        standardized = sizes_of(gradient).max()
        # Columns unrelated to the response leave only rounding error, which sets no scale.
        typical = np.sqrt(max(self.null_loss - self.least_loss, 0.0)) or 1.0
        is_flat = standardized < (_EXACT if self.loss.is_quadratic else _ROUNDING) * typical
        if self.levels is not None:
            is_flat = standardized < _FLAT_BESIDE_LEVELS * typical
        self.gradient_scale = _SCALE_IF_FLAT * typical if is_flat else standardized
        if not self.settings.standardize and not is_flat:
            self.gradient_scale = sizes_of(gradient * penalty.units).max()
            # A column in tiny units has a tiny gradient, yet must be solved as well as the rest.
            least_unit = self.gradient_scale / standardized
            units = np.maximum(penalty.units, least_unit)
            units[: self.outputs] = np.clip(1, least_unit, _WIDEST_UNITS * least_unit)
            self.penalty = penalty.with_weights(units=units)

    def _null_curvatures(self) -> Floats:
        """Return the loss's curvature in each variable at the null model, equal within a group."""
        curvatures = positive(self.loss.diagonal(self.null.x)).reshape(-1, self.outputs)
        if self.groups is not None:
            # That of the intercept is the rows' mean, and so does not depend on a group's coding.
            has_several_columns = np.bincount(self.groups)[self.groups] > 1
            curvatures[1:][has_several_columns] = curvatures[0]
        penalty = self.penalty
        totals = np.add.reduceat(curvatures.ravel(), penalty.starts[:-1])
        return penalty.of_variables(totals / penalty.sizes)

    def _fit_base(self) -> Point:
        if np.count_nonzero(self.penalty.lasso) == len(self.penalty.lasso) - self.outputs:
            return self.null
        self._exclude(self.aliased(self.is_forced()))
        variables = np.flatnonzero(self.is_forced())
        if not len(variables) or variables[-1] < self.outputs:
            return self.null
        try:
            fit = self.fit_unpenalized(self.is_forced(), self.null.x)
        except NoOptimum as error:
            copies = self.in_data_units(np.ones((1, len(variables))), variables)[0]
            columns = np.unique(self.settings.column_of_copy[copies])
            names = listing(self.settings.names[j] for j in columns)
            raise PenregError(
                f"The columns with penalty_factor 0 ({names}) cannot be fitted: {error} Give them "
                "a small positive factor."
            ) from None
        x = np.zeros(len(self.null.x))
        x[variables] = fit.x
        return Point(np.inf, x, self.loss.gradients_at(fit.loss, fit.x[None])[0], fit.value)

    def is_forced(self) -> Mask:
        """Flag the variables that are in every model."""
        return self.penalty.of_variables(self.penalty.unpenalized())

    def aliased(self, among: Mask) -> Indices:
        """Return those of some variables that add nothing to the rest that the loss can see.

        Unpenalized columns come first. Bounds and groups make any column matter, so none is named.
        """
        nothing = np.zeros(0, dtype=np.intp)
        penalty = self.penalty
        sets = self.family.compared_sets(self.outcome)
        if (sets is None and not self.fixed_df) or self.groups is not None:
            return nothing
        is_unbounded = (penalty.lower == -np.inf) & (penalty.upper == np.inf)
        variables = np.flatnonzero(among & is_unbounded)
        if not 2 <= len(variables) <= min(aliasing.MOST_VARIABLES, self.rows_used() - 1):
            return nothing
        order = np.argsort(penalty.lasso[variables] > 0, kind="stable")
        rows = self.loss_on_rows(variables) if self.levels is None else self.levels.part(variables)
        is_aliased = np.zeros(len(variables), dtype=bool)
        if sets is not None:
            is_aliased[aliasing.aliased_within(sets, rows, order)] = True
        if self.fixed is not None and self.fixed_df:
            is_aliased[aliasing.aliased_by_levels(self.fixed, rows, order)] = True
        return variables[is_aliased]

    def _exclude(self, variables: Indices) -> None:
        self.penalty.lower[variables] = 0
        self.penalty.upper[variables] = 0
        self.is_unseen[variables - 1] = True

    def fit_unpenalized(
        self,
        is_used: Mask,
        start: Floats,
        earlier: Loss | None = None,
        is_known_finite: Callable[[], bool] = lambda: False,
    ) -> UnpenalizedFit:
        """Fit these variables within their bounds, or raise `NoOptimum`."""
        variables = np.flatnonzero(is_used)
        penalty = self.penalty.without_norm().part(is_used)
        loss = self.loss if is_used.all() else self.loss.part(variables, earlier)
        # Rare columns often separate, and a search would take dozens of steps to show it.
        is_sparse = self.matrix.is_sparse
        if is_sparse and isinstance(loss, RowLoss) and separation.is_plainly_separated(self, loss):
            raise NoOptimum(_SEPARATION)
        wants_hessian = not is_sparse or len(variables) <= costs.LARGEST_SPARSE_HESSIAN
        newton = Newton(loss, penalty, self.noise, Experience(needs_hessian=wants_hessian))
        rough = newton.trials_at(start[None, variables])
        if not loss.is_quadratic:
            rough = self._roughly_minimized(newton, rough)
        share = _EXACT if loss.is_quadratic and wants_hessian else _FINE
        tolerance = min(self.least_tolerance, share * self.gradient_scale)
        search = self._minimized(newton, rough, tolerance)
        fit = UnpenalizedFit(loss, search.points[0], search.losses[0], search.violations[0])
        if isinstance(loss, RowLoss | ProfiledLoss) and not loss.is_quadratic:
            largest_gradient = fit.violation / penalty.units.min() + _ROUNDING * self.gradient_scale
            ending = separation.Ending(loss, rough.points[0], fit.x, largest_gradient)
            if separation.shows_separation(self, ending, is_known_finite):
                raise NoOptimum(_SEPARATION)
        if not fit.violation <= self.least_tolerance:
            raise NoOptimum("the fit does not converge.")
        return fit

    def _roughly_minimized(self, newton: Newton, start: Trials) -> Trials:
        tolerance = _ROUGH * self.gradient_scale
        search = newton.minimize(_no_strength(tolerance), start)
        if not search.violations[0] <= tolerance:
            search = self._along_ridges(newton, tolerance) or search
        if search.n_steps[0] == NO_POINT:
            return start
        return Trials(search.points, search.losses, search.gradients)

    def _along_ridges(self, newton: Newton, tolerance: float) -> Search | None:
        """Follow ever weaker ridges from the null model to no penalty; None if one fails.

        Where a loss has straight tails, one long step can throw a rare level so far out that no
        Hessian brings it back.
        """
        newton.forget_model()
        loss = newton.loss
        points = self.null.x[None, loss.variables]
        is_slope = loss.variables >= self.outputs
        penalty = newton.penalty.with_weights(ridge=is_slope * loss.diagonal(points[0]))
        ridge = Newton(loss, penalty, self.noise, newton.experience)
        for l2 in _RIDGE_SHARES:
            search = ridge.minimize(Strengths.of_one(0.0, l2, tolerance), points)
            if not search.violations[0] <= tolerance:
                return None
            points = search.points
        return search

    def _minimized(self, newton: Newton, start: Trials, tolerance: float) -> Search:
        """Search without a penalty, and with more damping if squared error has no minimum.

        Rounding can bend it downwards along dependent columns.
        """
        loss = newton.loss
        with np.errstate(over="ignore", invalid="ignore"):
            search = newton.minimize(_no_strength(tolerance), start)
            if not loss.is_quadratic:
                return search
            for error in _LARGER_HESSIAN_ERRORS:
                if search.violations[0] <= self.least_tolerance:
                    break
                newton.forget_model()
                newton.loss = copy.copy(loss)
                newton.loss.hessian_error = error
                search = newton.minimize(_no_strength(self.least_tolerance), start)
        return search

    def point_at(self, lam: float, x: Floats) -> Point:
        losses, gradients = self.loss.evaluate(x[None])
        return Point(lam, x, gradients[0], losses[0])

    def rows_used(self) -> int:
        """Return the number of rows with weight. A person's imputed copies count as one."""
        outcome = self.outcome
        return int(self.products.rows // outcome.n_frames) if self.products else outcome.n_rows

    @property
    def _glmnet_rate(self) -> float:
        """Lambda 1, on glmnet's scale."""
        return self.rates.l1 + self.rates.l2 * self.ridge_divisor

    def strengths(self, lambdas: Floats) -> Strengths:
        tol = self.settings.tol
        tolerances = np.maximum(tol * self._glmnet_rate * lambdas, self.least_tolerance)
        np.minimum(tolerances, tol * self.gradient_scale, out=tolerances)
        return Strengths(self.rates.l1 * lambdas, self.rates.l2 * lambdas, tolerances)

    @property
    def least_tolerance(self) -> float:
        """The violation allowed at lambda 0."""
        return self.settings.tol * (SMALLEST_LAMBDA_SHARE * self.gradient_scale)

    def largest_lambda(self) -> float:
        """Return the lambda at which a penalized column first enters; for ridge, glmnet's start."""
        l1 = self.penalty.first_entry(self.base.gradient)
        if not l1 > _EXACT * self.gradient_scale:
            l1 = self.gradient_scale
        if self.settings.alpha >= _LEAST_ALPHA:
            return float(l1 / self.rates.l1)
        return float(l1 / _LEAST_ALPHA / self._glmnet_rate)

    def default_lambdas(self, count: int, least_ratio: float | None) -> Floats:
        n = self.matrix.shape[0] // self.outcome.n_frames
        p = self.matrix.shape[1]
        ratio = least_ratio or (_END_IF_WIDE if n < p + self.fixed_df else _END_IF_TALL)
        return self.largest_lambda() * ratio ** (np.arange(count) / max(1, count - 1))

    def explained(self, losses: Floats) -> Floats:
        """Return the share of the null deviance that fits with these losses explain."""
        shares = (self.null_loss - losses) / (self.null_loss - self.least_loss or 1.0)
        shares[np.abs(shares) < _LEAST_EXPLAINED] = 0
        return np.minimum(shares, 1.0)

    def excess_losses(self, explained: Floats) -> Floats:
        """Return half the deviance per unit of weight, given the shares explained."""
        return (self.null_loss - self.least_loss) * (1 - explained)

    def with_deviances(self, solutions: Solutions) -> Solutions:
        """Return coefficients that were not solved for, with their share of deviance explained."""
        points = self.as_points(solutions)
        batches = np.array_split(points, 1 + len(points) // _POINTS_AT_ONCE)
        losses = np.concatenate([self.loss.evaluate(batch)[0] for batch in batches])
        return replace(solutions, explained=self.explained(losses))
