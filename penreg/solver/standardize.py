"""Restate data and options in the solver's standardized variables."""

from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.gram import standardize_gram
from penreg.matrices.scaling import Scaling
from penreg.matrices.standardized import Standardized
from penreg.penalty import Penalty
from penreg.solver.aliasing import constant_within
from penreg.solver.cross_products import CrossProducts, are_worth_forming, shifted_response
from penreg.solver.losses import GramLoss, Loss
from penreg.solver.row_loss import RowLoss
from penreg.solver.settings import Settings
from penreg.solver.solutions import Solutions

# A variance below this share of the mean square is rounding error.
_LEAST_VARIANCE_SHARE = 1e-13
_ENTRIES_WORTH_COPYING = 2**17
# A column's part in each field of a `Penalty`, unless an option says otherwise.
_PLAIN_PENALTY = np.array([[1], [1], [-np.inf], [np.inf], [1]])


class NotFinite(PenregError):
    """Some columns hold NaN, infinity, or numbers whose squares overflow or underflow."""

    def __init__(self, columns: Indices) -> None:
        super().__init__(columns)
        self.columns = columns


@dataclass(frozen=True)
class Moments:
    """Weighted means and standard deviations of the columns; a constant column has exactly 0."""

    means: Floats
    spreads: Floats

    @classmethod
    def of(cls, means: Floats, squares: Floats) -> "Moments":
        is_usable = (squares < np.inf) & ((squares > 1e-290) | (means == 0))
        if np.count_nonzero(is_usable) < len(means):
            raise NotFinite(np.flatnonzero(~is_usable))
        variances = squares - means * means
        return cls(means, np.sqrt(variances * (variances > _LEAST_VARIANCE_SHARE * squares)))


def response_origin(outcome: Outcome, has_intercept: bool) -> Floats:
    """Return what to subtract from a numeric response, so that its squares keep their digits."""
    means = shifted_response(outcome, np.zeros(len(outcome.y))) @ outcome.weights
    return means * has_intercept


class StandardForm:
    """The loss and penalty in standardized variables, and the way back to the data's units.

    `products`, if given, stand for the rows that are used, and may be only a part of `outcome`.
    """

    def __init__(
        self,
        matrix: Matrix,
        outcome: Outcome,
        family: Family,
        settings: Settings,
        products: CrossProducts | None = None,
    ) -> None:
        self.matrix, self.outcome, self.family, self.settings = matrix, outcome, family, settings
        self.outputs = len(outcome.y)
        self.y_origin, self.y_scales = np.zeros(self.outputs), np.ones(self.outputs)
        self.ridge_divisor = 1.0
        if family.is_quadratic:
            self.y_origin = (
                products.origin if products else response_origin(outcome, settings.intercept)
            )
            if products is None and are_worth_forming(matrix):
                products = CrossProducts.of(matrix, outcome, self.y_origin)
        self.products = products
        self.total_weight = outcome.total_weight * (products.weight if products else 1.0)
        sums = products.moments(products.of_x) if products else matrix.moments(outcome.weights)
        self.moments = Moments.of(*sums)
        #: The columns that vary, yet only between rows that the loss never compares.
        self.is_unseen = np.zeros(matrix.shape[1], dtype=bool)
        if (sets := family.compared_sets(outcome)) is not None:
            self.is_unseen = constant_within(sets, matrix, outcome.weights, self.moments.spreads)
        self.scaling, self.groups = self._scaling()
        self.loss = self._gram_loss(products) if products else self._row_loss()
        self.penalty = self._penalty()

    def _scaling(self) -> tuple[Scaling, Indices | None]:
        settings, scales, centre = self.settings, self.moments.spreads, self.moments.means
        # Cox has no intercept because no shift changes its loss, so it may be centred too.
        if self.family.has_intercept and not settings.intercept:
            origin = 0 * centre if self.matrix.origin is None else self.matrix.origin
            if not settings.standardize:
                scales = np.hypot(scales, centre + origin)
            centre = -origin
        is_used = (scales > 0) & ~self.is_unseen
        if settings.factors is not None:
            is_used &= settings.factors < np.inf
        scaling = Scaling(centre, 1 / np.where(is_used, scales, np.inf))
        if settings.groups is None:
            return scaling, None
        return scaling.orthonormalized(settings.groups, self._covariances)

    def _covariances(self, sets: Indices) -> Floats:
        means, products = self.moments.means, self.products
        if not products:
            return self.matrix.crosses(sets, self.outcome.weights, means)
        rows, columns = sets[:, :, None], sets[:, None, :]
        return products.sums[rows + 1, columns + 1] / products.weight - means[rows] * means[columns]

    def _set_response_scales(self, means: Floats, squares: Floats) -> None:
        if not (largest := squares.max()) < np.inf or 0 < largest < 1e-280:
            raise PenregError(
                f"The response {listing(self.outcome.names)} is too large or too small to square "
                "in floating point. Give it in other units."
            )
        spreads = np.sqrt(np.maximum(squares - means**2, 0))
        self.y_scales = self.family.response_scales(spreads)
        about_fit = spreads if self.settings.intercept else np.sqrt(squares)
        self.ridge_divisor = self.family.ridge_divisor(about_fit)

    def _gram_loss(self, products: CrossProducts) -> Loss:
        (means, squares), scaling = products.moments(products.of_y), self.scaling
        self._set_response_scales(means, squares)
        gram = np.empty((1 + len(scaling.centre),) * 2)
        sums, weight = products.sums, products.weight
        standardize_gram(sums, weight, scaling.centre, scaling.inverse_scale, gram)
        targets = scaling.products(means, sums[products.of_y, products.of_x] / weight)
        constant = float(squares @ self.y_scales**-2) / 2
        return GramLoss(scaling.rotated_gram(gram), (targets.T / self.y_scales).ravel(), constant)

    def _row_loss(self) -> Loss:
        outcome = self.outcome
        if self.family.is_quadratic:
            y = shifted_response(outcome, self.y_origin)
            with np.errstate(over="ignore"):
                self._set_response_scales(y @ outcome.weights, y**2 @ outcome.weights)
            outcome = replace(outcome, y=y / self.y_scales[:, None], offset=None)
        columns, matrix = Standardized(self.matrix, self.scaling), self.matrix
        is_awkward = isinstance(matrix, Dense) and not (matrix.is_plain and self.groups is None)
        if is_awkward and matrix.stored <= _ENTRIES_WORTH_COPYING:
            columns = columns.columns(np.arange(self.scaling.width))
        loss = RowLoss(columns, outcome, self.family, np.arange(self.scaling.width * self.outputs))
        if self.family.is_quadratic and self.settings.intercept:
            loss.known_diagonal = np.ones(len(loss.variables))
        return loss

    def _penalty(self) -> Penalty:
        settings, inverse_scale = self.settings, self.scaling.inverse_scale
        table, is_used = np.empty((5, 1 + len(inverse_scale))), inverse_scale > 0
        room = np.inf if settings.intercept else 0.0
        table[:, :1], table[:, 1:] = ((0,), (0,), (-room,), (room,), (1,)), _PLAIN_PENALTY
        columns = table[:, 1:]
        if settings.factors is not None:
            columns[:2] = np.where(is_used, settings.factors, 1.0)
        if not settings.standardize or settings.bounds is not None:
            scales = 1 / np.where(is_used, inverse_scale, 1)
            if not settings.standardize:
                columns[:2] /= scales, scales**2
                columns[4] = scales
            if settings.bounds is not None:
                columns[2:4] = settings.bounds * scales
        if np.count_nonzero(is_used) < len(is_used):
            columns[2:4, ~is_used] = 0
        if self.family.has_many_outputs:
            table = table.repeat(self.outputs, axis=1)
            table[2:4] /= np.tile(self.y_scales, self.scaling.width)
        if self.groups is None or self.scaling.basis is None:
            size = self.outputs if self.family.groups_outputs else 1
            return Penalty(np.arange(0, table.shape[1] + 1, size), *table)
        lines = self.scaling.basis.lines
        table = table.take(lines.places[lines.begins[:-1]], axis=1)
        table[:2, 1:] *= np.sqrt(np.bincount(self.groups)[self.groups])
        starts = np.append(0, 1 + np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1)))
        return Penalty(starts, *table)

    def loss_on_rows(self, variables: Indices) -> RowLoss:
        """Return the loss in these variables alone, for a family that is not quadratic."""
        assert isinstance(self.loss, RowLoss)
        is_whole = len(variables) == len(self.loss.variables)
        return self.loss if is_whole else self.loss.part(variables)

    def features_in(self, is_nonzero: Mask, variables: Indices) -> Indices:
        """Count the columns, or groups, that each row of flags on `variables` uses."""
        first = variables.searchsorted(self.outputs)
        flags = is_nonzero[:, first:]
        if (self.outputs > 1 or self.groups is not None) and flags.size:
            features = variables[first:] // self.outputs - 1
            features = features if self.groups is None else self.groups[features]
            flags = np.logical_or.reduceat(flags, np.flatnonzero(np.diff(features, prepend=-1)), 1)
        return flags.sum(axis=1)

    def in_data_units(self, points: Floats, variables: Indices) -> tuple[Indices, Floats, Floats]:
        """Return the columns of X, the slopes and the intercepts of points on `variables`."""
        if self.outputs == 1 and len(variables) and variables[0] == 0:
            columns, coefficients = variables[1:], points[:, None]
        else:
            columns, outputs = np.divmod(variables, self.outputs)
            is_first = np.diff(columns, prepend=0) > 0
            columns, slots = columns[is_first], np.cumsum(is_first)
            coefficients = np.zeros((len(points), self.outputs, 1 + len(columns)))
            coefficients[:, outputs, slots] = points
        used, scaling = self.scaling.part(columns)
        intercepts, slopes = scaling.unscaled(coefficients.reshape(-1, coefficients.shape[2]))
        slopes = slopes.reshape(len(points), self.outputs, len(used))
        slopes *= self.y_scales[:, None]
        if self.settings.bounds is not None:
            slopes = _snapped(slopes, *self.settings.bounds[:, used])
        return used, slopes, intercepts.reshape(-1, self.outputs) * self.y_scales + self.y_origin

    def as_compact_points(self, solutions: Solutions) -> tuple[Indices, Floats]:
        """Undo `in_data_units`: return some variables, and the points on them."""
        index = 1 + solutions.columns
        if self.groups is not None and self.settings.groups is not None:
            used = self.settings.groups[solutions.columns]
            index = 1 + np.flatnonzero(np.isin(self.groups, used))
        columns, scaling = self.scaling.part(index)
        slopes = solutions.on_columns(columns).reshape(solutions.intercepts.size, len(columns))
        scaled = scaling.scaled(np.nan_to_num(solutions.intercepts - self.y_origin).ravel(), slopes)
        stacked = scaled.reshape(len(solutions), self.outputs, -1) / self.y_scales[:, None]
        points = stacked.transpose(0, 2, 1).reshape(len(solutions), -1)
        variables = (np.append(0, index)[:, None] * self.outputs + np.arange(self.outputs)).ravel()
        lower, upper = self.penalty.lower[variables], self.penalty.upper[variables]
        return variables, _snapped(points, lower, upper)

    def as_points(self, solutions: Solutions) -> Floats:
        """Do the same, on all variables."""
        variables, compact = self.as_compact_points(solutions)
        points = np.zeros((len(solutions), len(self.loss.variables)))
        points[:, variables] = compact
        return points


def _snapped(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """Put values that a change of units has moved off their bounds exactly back on them."""
    values = np.where(values >= upper * (1 - 1e-14), upper, values)
    return np.where(values <= lower * (1 - 1e-14), lower + 0.0, values)
