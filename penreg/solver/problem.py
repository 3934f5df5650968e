"""A standardized problem with its null model, its largest lambda and its scale of accuracy."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.matrices.standardized import Standardized
from penreg.solver import aliasing, separation
from penreg.solver.checks import entry_strengths, pulls
from penreg.solver.cross_products import CrossProducts
from penreg.solver.losses import GramLoss, Loss
from penreg.solver.newton import Newton
from penreg.solver.row_loss import RowLoss
from penreg.solver.screening import Point
from penreg.solver.settings import Settings
from penreg.solver.solutions import Solutions
from penreg.solver.standardize import StandardForm

#: The tolerance stops shrinking with lambda below this share of the null model's gradient.
SMALLEST_LAMBDA_SHARE = 1e-4
# glmnet starts a ridge path where this alpha would.
_LEAST_ALPHA = 1e-3
# A family's start is the null model if the intercepts have under this share of the top gradient.
_EXACT_START = 1e-10
# The rounding error of a gradient, as a share of its scale.
_GRADIENT_ROUNDING = 1e-14


class NoOptimum(PenregError):
    """An unpenalized fit has no finite solution, or none that can be reached."""


def _no_strengths(tolerance: float) -> Floats:
    return np.array([[0.0], [0.0], [tolerance]])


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
    ) -> None:
        super().__init__(matrix, outcome, family, settings, products)
        #: The (l1, l2) of lambda 1.
        self.rates = self._rates()
        self.least_loss = family.least_loss(outcome)
        self.null = self._fit_null()
        self.null_loss = self.null.loss
        self.noise = 1e-14 * (abs(self.null_loss) + self.null_loss - self.least_loss)
        self._set_gradient_scale()
        self.base = self._fit_base()

    def _rates(self) -> tuple[float, float]:
        alpha, weight = self.settings.alpha, self.total_weight
        return {
            "glmnet": (alpha, (1 - alpha) / self.ridge_divisor),
            "mean": (alpha, 1 - alpha),
            "rss": (alpha / (2 * weight), (1 - alpha) / weight),
        }[self.settings.lambda_scale]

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

    def _fit_null(self) -> Point:
        x, intercepts = np.zeros(len(self.loss.variables)), np.arange(self.outputs)
        if isinstance(self.loss, GramLoss):
            x[intercepts] = self.loss.targets[intercepts] * self.settings.intercept
            losses, gradients = self.loss.evaluate(x[None])
            return Point(np.inf, x, gradients[0], losses[0])
        assert isinstance(self.loss, RowLoss)
        outcome = self.loss.outcome
        ones = Standardized.as_it_is(np.zeros((len(outcome.weights), 0)))
        loss = RowLoss(ones, outcome, self.family, intercepts)
        with np.errstate(divide="ignore", invalid="ignore"):
            start = (self.family.start(outcome) if self.settings.intercept else x[intercepts])[None]
        value = loss.evaluate(start)[0][0]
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
                x[intercepts] = start[0]
                return Point(np.inf, x, gradient, value)
        blocks = np.arange(len(x)) < self.outputs
        newton = Newton(loss, self.penalty.ungrouped().part(blocks), 1e-14 * abs(value))
        for share in (1e-6, 1e-12):
            scale = np.sqrt(abs(value - self.least_loss) * loss.diagonal(start[0]).max())
            search = newton.minimize(_no_strengths(share * scale), start)
            start, value = search.points, search.losses[0]
        x[intercepts] = start[0]
        return Point(np.inf, x, self.loss.gradients_at(loss, start)[0], value)

    def _set_gradient_scale(self) -> None:
        """Set `gradient_scale`, the largest gradient at the null model, in the penalty's units."""
        penalty, gradient = self.penalty, self.null.gradient
        standardized = pulls(penalty, gradient).max()
        # Columns unrelated to the response leave only rounding error, which sets no scale.
        typical = np.sqrt(max(self.null_loss - self.least_loss, 0.0)) or 1.0
        is_flat = standardized < (1e-12 if self.loss.is_quadratic else 1e-14) * typical
        self.gradient_scale = 1e-3 * typical if is_flat else standardized
        if not self.settings.standardize and not is_flat:
            self.gradient_scale = pulls(penalty, gradient * penalty.units).max()
            # A column in tiny units has a tiny gradient, yet must be solved as well as the rest.
            floor = self.gradient_scale / standardized
            units = np.maximum(penalty.units, floor)
            units[: self.outputs] = np.clip(1, floor, 1e3 * floor)
            self.penalty = penalty._replace(units=units)

    def _fit_base(self) -> Point:
        """Fit the unpenalized columns alone."""
        if np.count_nonzero(self.penalty.lasso) == len(self.penalty.lasso) - self.outputs:
            return self.null
        self._exclude(self.aliased(self.penalty.unpenalized()))
        blocks = self.penalty.unpenalized()
        variables = self.penalty.variables_of(blocks)
        if not len(variables) or variables[-1] < self.outputs:
            return self.null
        try:
            part, x, value, _ = self.fit_unpenalized(blocks, self.null.x)
        except NoOptimum as error:
            used = self.in_data_units(np.ones((1, len(variables))), variables)[0]
            names = listing(self.settings.names[j] for j in used)
            raise PenregError(
                f"The columns with penalty_factor 0 ({names}) cannot be fitted: {error} Give them "
                "a small positive factor."
            ) from None
        whole = np.zeros(len(self.null.x))
        whole[variables] = x
        return Point(np.inf, whole, self.loss.gradients_at(part, x[None])[0], value)

    def aliased(self, blocks: Mask) -> Indices:
        """Return the variables of these blocks that add nothing to the rest that the loss can see.

        Unpenalized columns come first. Bounds and groups make any column matter, so none is named.
        """
        nothing, penalty = np.zeros(0, dtype=np.intp), self.penalty
        sets = self.family.compared_sets(self.outcome)
        if sets is None or self.groups is not None:
            return nothing
        is_free = (penalty.lower == -np.inf) & (penalty.upper == np.inf)
        variables = np.flatnonzero(blocks & is_free)
        if not 2 <= len(variables) <= min(aliasing.MOST_VARIABLES, self.rows_used() - 1):
            return nothing
        order = np.argsort(penalty.lasso[variables] > 0, kind="stable")
        return variables[aliasing.aliased_within(sets, self.loss_on_rows(variables), order)]

    def _exclude(self, variables: Indices) -> None:
        self.penalty.lower[variables] = 0
        self.penalty.upper[variables] = 0
        self.is_unseen[variables - 1] = True

    def fit_unpenalized(
        self,
        blocks: Mask,
        start: Floats,
        earlier: Loss | None = None,
        is_known_finite: Callable[[], bool] = lambda: False,
    ) -> tuple[Loss, Floats, float, float]:
        """Fit these blocks within bounds; return their loss, the point, its value and violation."""
        variables = self.penalty.variables_of(blocks)
        penalty = self.penalty.part(blocks).ungrouped()
        is_whole = len(variables) == len(start)
        loss = self.loss if is_whole else self.loss.part(variables, earlier)
        wants_hessian = not self.matrix.is_sparse or len(variables) <= 1000
        newton = Newton(loss, penalty, self.noise, wants_hessian)
        allowed = self.least_tolerance
        points, evaluated = start[variables][None], None
        if not loss.is_quadratic:
            rough = newton.minimize(_no_strengths(1e-6 * self.gradient_scale), points)
            if rough.counts[0] >= 0:
                points, evaluated = rough.points, (rough.losses, rough.gradients)
        share = 1e-12 if loss.is_quadratic and newton.wants_hessian else 1e-10
        strengths = _no_strengths(min(allowed, share * self.gradient_scale))
        search = newton.minimize(strengths, points, None, evaluated)
        if isinstance(loss, RowLoss) and not loss.is_quadratic:
            largest_gradient = search.violations[0] / penalty.units.min()
            largest_gradient += _GRADIENT_ROUNDING * self.gradient_scale
            ending = separation.Ending(loss, points[0], search.points[0], largest_gradient)
            if separation.shows_separation(self, ending, is_known_finite):
                raise NoOptimum(
                    "the data show separation: some rows can be predicted perfectly, so the "
                    "coefficients grow without bound."
                )
        if not search.violations[0] <= allowed:
            raise NoOptimum("the fit does not converge.")
        return loss, search.points[0], search.losses[0], search.violations[0]

    def point_at(self, lam: float, x: Floats) -> Point:
        losses, gradients = self.loss.evaluate(x[None])
        return Point(lam, x, gradients[0], losses[0])

    def rows_used(self) -> int:
        """Return the number of rows with weight."""
        return int(self.products.rows if self.products else np.count_nonzero(self.outcome.weights))

    def strengths(self, lambdas: Floats) -> Floats:
        """Return rows of the penalty's two parts, l1 and l2, and of the violations allowed."""
        (l1, l2), tol = self.rates, self.settings.tol
        strengths = np.array([[l1], [l2], [tol * (l1 + l2 * self.ridge_divisor)]]) * lambdas
        allowed = np.maximum(strengths[2], self.least_tolerance)
        np.minimum(allowed, tol * self.gradient_scale, out=strengths[2])
        return strengths

    @property
    def least_tolerance(self) -> float:
        """The violation allowed at lambda 0."""
        return self.settings.tol * (SMALLEST_LAMBDA_SHARE * self.gradient_scale)

    def largest_lambda(self) -> float:
        """Return the lambda at which a penalized column first enters; for ridge, glmnet's start."""
        l1 = entry_strengths(self.penalty, self.base.gradient).max()
        if not l1 > 1e-12 * self.gradient_scale:
            l1 = self.gradient_scale
        if self.settings.alpha >= _LEAST_ALPHA:
            return float(l1 / self.rates[0])
        return float(l1 / _LEAST_ALPHA / (self.rates[0] + self.rates[1] * self.ridge_divisor))

    def default_lambdas(self, count: int, least_ratio: float | None) -> Floats:
        n, p = self.matrix.shape
        ratio = least_ratio or (0.01 if n < p else 1e-4)
        return self.largest_lambda() * ratio ** (np.arange(count) / max(1, count - 1))

    def explained(self, losses: Floats) -> Floats:
        """Return the share of the null deviance that fits with these losses explain."""
        shares = (self.null_loss - losses) / (self.null_loss - self.least_loss or 1.0)
        shares[np.abs(shares) < 1e-13] = 0
        return np.minimum(shares, 1.0)

    def excess_losses(self, explained: Floats) -> Floats:
        """Return half the deviance per unit of weight, given the shares explained."""
        return (self.null_loss - self.least_loss) * (1 - explained)

    def with_deviances(self, solutions: Solutions) -> Solutions:
        """Return coefficients that were not solved for, with their share of deviance explained."""
        points = self.as_points(solutions)
        batches = np.array_split(points, 1 + len(points) // 16)
        losses = np.concatenate([self.loss.evaluate(batch)[0] for batch in batches])
        return replace(solutions, explained=self.explained(losses))

    def identify(self, points: Floats, variables: Indices, is_unpenalized: Any) -> None:
        """Fix in place the shift that softmax cannot see, where the penalty leaves it open.

        `variables` has every output of its columns, and `is_unpenalized` a flag for each point.
        """
        values = points.reshape(len(points), len(variables) // self.outputs, self.outputs)
        lasso, _, lower, upper, _ = (
            v[variables].reshape(-1, self.outputs) for v in self.penalty[1:]
        )
        is_lasso = self.settings.alpha == 1 and not self.settings.adaptive
        is_lasso = is_lasso and not self.family.groups_outputs
        is_forced = lasso[:, 0] == 0
        is_open = is_unpenalized.any() or is_lasso and self.outputs % 2 == 0
        at: Any = slice(None) if is_open else is_forced
        some, lower, upper = values[:, at], lower[at], upper[at]
        means = some.mean(axis=2)
        others = (
            np.median(some, axis=2) if is_lasso and is_open else means * is_unpenalized[:, None]
        )
        shifts = np.where(is_forced[at], means, others)
        shifts = np.clip(shifts, (some - upper).max(axis=2), (some - lower).min(axis=2))
        values[:, at] = np.clip(some - shifts[:, :, None], lower, upper)
