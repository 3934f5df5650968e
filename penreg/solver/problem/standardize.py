"""Restate data and options in the solver's standardized variables."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.disjoint import disjoint_groups, on_principal_axes
from penreg.matrices.gram import standardize_gram
from penreg.matrices.scaling import Scaling
from penreg.matrices.standardized import Standardized
from penreg.penalties import PosedPenalty
from penreg.penalties.posed import PLAIN_WEIGHTS
from penreg.solver import costs
from penreg.solver.levels.fixed import FixedLevels
from penreg.solver.losses.base import Loss
from penreg.solver.losses.gram import GramLoss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.aliasing import constant_within
from penreg.solver.problem.cross_products import CrossProducts, shifted_response
from penreg.solver.problem.hierarchy import norms_of_pairs, weights_of_pairs, with_parents
from penreg.solver.problem.settings import Settings
from penreg.solver.problem.solutions import Solutions

# A variance below this share of the mean square is rounding error.
_LEAST_VARIANCE_SHARE = 1e-13
# Mean squares below these have lost digits to underflow.
_LEAST_SQUARE_OF_X = 1e-290
_LEAST_SQUARE_OF_Y = 1e-280
_ROUNDING = 1e-14

# A combination of standardized columns with less variance than this is constant.
_NO_VARIANCE = 1e-9
#: The most columns that are made orthonormal by a factorization.
LARGEST_GROUP = 2000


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
        is_usable = (squares < np.inf) & ((squares > _LEAST_SQUARE_OF_X) | (means == 0))
        if np.count_nonzero(is_usable) < len(means):
            raise NotFinite(np.flatnonzero(~is_usable))
        variances = squares - means * means
        variances[variances <= _LEAST_VARIANCE_SHARE * squares] = 0
        return cls(means, np.sqrt(variances))


def response_origin(outcome: Outcome, has_intercept: bool) -> Floats:
    """Return what to subtract from a numeric response, so that its squares keep their digits."""
    zeros = np.zeros(len(outcome.y))
    return shifted_response(outcome, zeros) @ outcome.weights if has_intercept else zeros


class StandardForm:
    """The loss and penalty in standardized variables, and the way back to the data's units.

    `products`, if given, stand for the rows that are used, and may be only a part of `outcome`.
    `least_ratio` is a hint of how far down the path will go, as a share of its first lambda.
    """

    least_ratio = 0.0

    def __init__(
        self,
        matrix: Matrix,
        outcome: Outcome,
        family: Family,
        settings: Settings,
        products: CrossProducts | None = None,
        least_ratio: float = 0.0,
    ) -> None:
        self.matrix = matrix
        self.outcome = outcome
        self.family = family
        self.settings = settings
        self.least_ratio = least_ratio
        self.outputs = len(outcome.y)
        self.y_origin = np.zeros(self.outputs)
        self.y_scales = np.ones(self.outputs)
        self.ridge_divisor = 1.0
        if products is not None:
            self.y_origin = products.origin
        elif family.is_quadratic:
            self.y_origin = response_origin(outcome, settings.intercept)
            # The cross-products of sets of rows no longer add once levels are absorbed.
            do_pay = costs.cross_products_pay(
                matrix, settings.n_copies, least_ratio, outcome.n_frames
            )
            if do_pay and not outcome.groupings:
                products = CrossProducts.of(matrix, outcome, self.y_origin)
        self.products = products
        self.total_weight = outcome.total_weight * (products.weight if products else 1.0)
        sums = products.moments(products.of_x) if products else matrix.moments(outcome.weights)
        self.moments = Moments.of(*sums)
        #: The columns that vary, yet only between rows that the loss never compares.
        self.is_unseen = np.zeros(matrix.shape[1], dtype=bool)
        if (sets := family.compared_sets(outcome)) is not None:
            self.is_unseen = constant_within(sets, matrix, outcome.weights, self.moments.spreads)
        self.fixed: FixedLevels | None = None
        if outcome.groupings:
            self.fixed = FixedLevels(matrix, self.moments.spreads, outcome, family)
            self.is_unseen |= self.fixed.is_absorbed

        #: The map from the solver's columns to those of X, and that to their copies. The two differ
        #: only where groups overlap.
        self.scaling = self._copy_scaling = self._column_scaling()
        #: The group of each of the solver's columns, the ones apart.
        self.groups: Indices | None = None
        if settings.groups is not None:
            self._arrange_groups(settings.groups)
        self.loss = self._gram_loss(products) if products else self._row_loss()
        self.penalty = self._posed_penalty()

    def _column_scaling(self) -> Scaling:
        settings = self.settings
        scales = self.moments.spreads
        centre = self.moments.means
        # Cox has no intercept because no shift changes its loss, so it may be centred too.
        if self.family.has_intercept and not settings.intercept:
            origin = np.zeros(len(centre)) if self.matrix.origin is None else self.matrix.origin
            if not settings.standardize:
                scales = np.hypot(scales, centre + origin)
            centre = -origin
        is_used = (scales > 0) & ~self.is_unseen
        if settings.factors is not None:
            is_used &= settings.factors < np.inf
        if settings.unscaled is not None:
            scales = np.where(settings.unscaled, 1.0, scales)
        return Scaling(centre, 1 / np.where(is_used, scales, np.inf))

    def _arrange_groups(self, groups: Indices) -> None:
        """Make the solver's columns of each group adjacent and, for most penalties, orthonormal."""
        columns = self.settings.column_of_copy
        if self.settings.penalty.orthonormalizes:
            copies, self.groups = self._orthonormalized(groups)
        else:
            copies, self.groups = self._scaling_of_copies().sorted_by(groups)
        self._copy_scaling = copies
        has_overlap = self.settings.repeated is not None
        self.scaling = self.scaling.with_basis_of(copies, columns) if has_overlap else copies

    def _scaling_of_copies(self) -> Scaling:
        settings = self.settings
        columns = settings.column_of_copy
        inverse_scale = self.scaling.inverse_scale[columns]
        if settings.crossed is not None:
            # A combination of levels that no row has gets the effect that the penalty favours.
            is_empty = (self.moments.spreads[columns] == 0) & (settings.crossed[0] >= 0)
            inverse_scale[is_empty] = inverse_scale[settings.crossed[:, is_empty]].prod(axis=0)
        if settings.factors is not None and settings.groups is not None:
            inverse_scale[settings.factor_of_each_group()[settings.groups] == np.inf] = 0
        return Scaling(self.scaling.centre[columns], inverse_scale)

    def _orthonormalized(self, groups: Indices) -> tuple[Scaling, Indices]:
        settings = self.settings
        columns = settings.column_of_copy
        is_disjoint = disjoint_groups(self.matrix, columns, groups) & (settings.parents is None)
        is_left_as_is = is_disjoint
        if settings.unscaled is not None:
            is_shaped = np.bincount(groups, settings.unscaled[columns]) > 0
            is_left_as_is = is_disjoint | is_shaped
            is_disjoint = is_disjoint & ~is_shaped
        _require_small_enough(settings, np.bincount(groups) * ~is_left_as_is)
        means = self.moments.means
        inverse_scale = self.scaling.inverse_scale
        own = columns[is_disjoint[groups] & (inverse_scale[columns] > 0)]
        inverse_scale[own] = 1 / np.hypot(means[own], self.moments.spreads[own])
        copies = self._scaling_of_copies()
        norms = partial(self._norms, copies.inverse_scale)
        others = copies.orthonormalized(groups, norms, is_left_as_is)
        if not is_disjoint.any():
            return others
        keeps_constant = self.family.has_intercept and not settings.intercept
        return on_principal_axes(*others, is_disjoint, means[columns], keeps_constant)

    def _with_constant_direction(self, columns: Indices, covariances: Floats) -> Floats:
        """Measure a group that spans a constant about 0: its variance would not see that."""
        means = (self.moments.means - self.scaling.centre)[columns]
        squares = covariances + means[:, :, None] * means[:, None, :]
        scales = self.scaling.inverse_scale[columns]
        both = np.array([covariances, squares]) * scales[:, :, None] * scales[:, None, :]
        centred_rank, rank = np.linalg.matrix_rank(both, tol=_NO_VARIANCE, hermitian=True)
        return np.where((rank > centred_rank)[:, None, None], squares, covariances)

    def _norms(self, inverse_scales: Floats, copies: Indices) -> Floats:
        """Return the matrix of the squared norm of each row of copies, which is a group."""
        columns = self.settings.column_of_copy[copies]
        covariances = self._covariances(columns)
        if self.family.has_intercept and not self.settings.intercept:
            return self._with_constant_direction(columns, covariances)
        if self.settings.parents is None:
            return covariances
        return norms_of_pairs(self.settings, copies, covariances, inverse_scales)

    def _covariances(self, sets: Indices) -> Floats:
        means = self.moments.means
        if not self.products:
            return self.matrix.crosses(sets, self.outcome.weights, means)
        rows = sets[:, :, None]
        columns = sets[:, None, :]
        mean_products = self.products.sums[rows + 1, columns + 1] / self.products.weight
        return mean_products - means[rows] * means[columns]

    def _set_response_scales(self, means: Floats, squares: Floats) -> None:
        if not (largest := squares.max()) < np.inf or 0 < largest < _LEAST_SQUARE_OF_Y:
            raise PenregError(
                f"The response {listing(self.outcome.names)} is too large or too small to square "
                "in floating point. Give it in other units."
            )
        spreads = np.sqrt(np.maximum(squares - means**2, 0))
        self.y_scales = self.family.response_scales(spreads)
        about_fit = spreads if self.settings.intercept else np.sqrt(squares)
        self.ridge_divisor = self.family.ridge_divisor(about_fit)

    def _gram_loss(self, products: CrossProducts) -> Loss:
        scaling = self.scaling
        means, squares = products.moments(products.of_y)
        self._set_response_scales(means, squares)
        gram = np.empty((1 + len(scaling.centre),) * 2)
        standardize_gram(
            products.sums, products.weight, scaling.centre, scaling.inverse_scale, gram
        )
        with_y = products.sums[products.of_y, products.of_x] / products.weight
        targets = scaling.products(means, with_y).T / self.y_scales
        constant = float(squares @ self.y_scales**-2) / 2
        return GramLoss(scaling.rotated_gram(gram), targets.ravel(), constant)

    def _row_loss(self) -> Loss:
        outcome = self.outcome
        matrix = self.matrix
        if self.family.is_quadratic:
            y = shifted_response(outcome, self.y_origin)
            with np.errstate(over="ignore"):
                self._set_response_scales(y @ outcome.weights, y**2 @ outcome.weights)
            outcome = replace(outcome, y=y / self.y_scales[:, None], offset=None)
        elif (location_and_scale := self.family.location_and_scale(outcome)) is not None:
            location, self.ridge_divisor = location_and_scale
            if self.settings.intercept:
                self.y_origin = np.array([location])
            outcome = replace(outcome, y=shifted_response(outcome, self.y_origin), offset=None)
        columns = Standardized(matrix, self.scaling)
        is_awkward = isinstance(matrix, Dense) and not (matrix.is_plain and self.groups is None)
        if is_awkward and matrix.stored <= costs.ENTRIES_WORTH_COPYING:
            columns = columns.columns(np.arange(self.scaling.width))
        loss = RowLoss(columns, outcome, self.family, np.arange(self.scaling.width * self.outputs))
        if self.family.is_quadratic and self.settings.intercept and self.settings.unscaled is None:
            loss.known_diagonal = np.ones(len(loss.variables))
        return loss

    def _weights_by_column(self) -> Floats:
        """Return the table of `PosedPenalty.of`, for the ones and each column of X."""
        settings = self.settings
        inverse_scale = self.scaling.inverse_scale
        is_used = inverse_scale > 0
        table = np.empty((len(PLAIN_WEIGHTS), 1 + len(inverse_scale)))
        room = np.inf if settings.intercept else 0.0
        table[:, 0] = (0, 0, -room, room, 1)
        table[:, 1:] = PLAIN_WEIGHTS
        lasso, ridge, lower, upper, units = table[:, 1:]
        if settings.factors is not None:
            lasso[:] = ridge[:] = np.where(is_used, settings.factors, 1.0)
        if not settings.standardize or settings.bounds is not None:
            scales = 1 / np.where(is_used, inverse_scale, 1)
            if not settings.standardize:
                lasso /= scales
                ridge /= scales**2
                units[:] = scales
            if settings.bounds is not None:
                lower[:], upper[:] = settings.bounds * scales
        # Groups have no variables for the columns that are left out.
        if self.groups is None and np.count_nonzero(is_used) < len(is_used):
            lower[~is_used] = upper[~is_used] = 0
        return table

    def _posed_penalty(self) -> PosedPenalty:
        kind = self.settings.penalty
        table = self._weights_by_column()
        outputs = self.outputs
        if self.groups is None or self.scaling.basis is None:
            group_size = outputs if self.family.groups_outputs else 1
            starts = np.arange(0, table.shape[1] * outputs + 1, group_size, dtype=np.intp)
        else:
            # A group's columns share their weights, so the first behind a variable stands for it.
            lines = self.scaling.basis.lines
            table = table.take(lines.places[lines.begins[:-1]], axis=1)
            lasso, ridge = table[:2, 1:]
            group_weights = np.sqrt(np.bincount(self.groups)[self.groups])
            if self.settings.group_weights is not None:
                given = self.settings.group_weights[self.groups]
                group_weights = np.where(np.isnan(given), group_weights, given)
            if self.settings.group_factors is not None:
                lasso[:] = ridge[:] = self.settings.group_factors[self.groups]
            if self.settings.parents is not None:
                lasso[:] = ridge[:] = 1
                group_weights = weights_of_pairs(self.settings, self.groups, group_weights)
            lasso *= group_weights
            if kind.orthonormalizes:
                ridge *= group_weights
            ends = 1 + np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1))
            starts = outputs * np.append(0, ends)
        if self.family.has_many_outputs:
            table = table.repeat(outputs, axis=1)
            _, _, lower, upper, _ = table
            y_scales = np.tile(self.y_scales, self.scaling.width)
            lower /= y_scales
            upper /= y_scales
        return PosedPenalty.of(starts, table, kind)

    def loss_on_rows(self, variables: Indices) -> RowLoss:
        """Return the loss in these variables alone, for a family that is not quadratic."""
        assert isinstance(self.loss, RowLoss)
        is_whole = len(variables) == len(self.loss.variables)
        return self.loss if is_whole else self.loss.part(variables)

    def features_in(self, is_nonzero: Mask, variables: Indices) -> Indices:
        """Count the columns, groups or terms that each row of flags on `variables` uses."""
        first_slope = variables.searchsorted(self.outputs)
        flags = is_nonzero[:, first_slope:]
        merged = self.settings.features
        if (self.outputs > 1 or self.groups is not None or merged is not None) and flags.size:
            features = variables[first_slope:] // self.outputs - 1
            if self.groups is not None:
                features = self.groups[features]
            if self.settings.parents is not None:
                features, flags = with_parents(self.settings.parents, features, flags)
            if merged is not None:
                features = merged[features]
            begins = np.flatnonzero(np.diff(features, prepend=-1))
            flags = np.logical_or.reduceat(flags, begins, axis=1)
        return flags.sum(axis=1)

    def in_data_units(self, points: Floats, variables: Indices) -> tuple[Indices, Floats, Floats]:
        """Return the copies of columns, the slopes and the intercepts of points on `variables`."""
        if self.outputs == 1 and len(variables) and variables[0] == 0:
            columns = variables[1:]
            coefficients = points[:, None]
        else:
            columns, outputs = np.divmod(variables, self.outputs)
            is_first = np.diff(columns, prepend=0) > 0
            columns = columns[is_first]
            coefficients = np.zeros((len(points), self.outputs, 1 + len(columns)))
            coefficients[:, outputs, np.cumsum(is_first)] = points
        copies, scaling = self._copy_scaling.part(columns)
        intercepts, slopes = scaling.unscaled(coefficients.reshape(-1, coefficients.shape[2]))
        slopes = slopes.reshape(len(points), self.outputs, len(copies))
        slopes *= self.y_scales[:, None]
        if self.settings.bounds is not None:
            lower, upper = self.settings.bounds[:, self.settings.column_of_copy[copies]]
            slopes = _snapped(slopes, lower, upper)
        return copies, slopes, intercepts.reshape(-1, self.outputs) * self.y_scales + self.y_origin

    def as_compact_points(self, solutions: Solutions) -> tuple[Indices, Floats]:
        """Undo `in_data_units`: return some variables, and the points on them."""
        solutions = solutions.on_copies
        columns = 1 + solutions.columns
        if self.groups is not None and self.settings.groups is not None:
            used_groups = self.settings.groups[solutions.columns]
            columns = 1 + np.flatnonzero(np.isin(self.groups, used_groups))
        copies, scaling = self._copy_scaling.part(columns)
        if self.groups is not None:
            # The levels that these rows lack have slopes, but no variables.
            is_own = np.isin(solutions.columns, copies)
            slopes = solutions.slopes[:, :, is_own]
            solutions = replace(solutions, columns=solutions.columns[is_own], slopes=slopes)
        slopes = solutions.on_columns(copies).reshape(solutions.intercepts.size, len(copies))
        intercepts = np.nan_to_num(solutions.intercepts - self.y_origin).ravel()
        by_output = scaling.scaled(intercepts, slopes).reshape(len(solutions), self.outputs, -1)
        points = (by_output / self.y_scales[:, None]).transpose(0, 2, 1).reshape(len(solutions), -1)
        variables = (
            np.append(0, columns)[:, None] * self.outputs + np.arange(self.outputs)
        ).ravel()
        lower = self.penalty.lower[variables]
        upper = self.penalty.upper[variables]
        return variables, _snapped(points, lower, upper)

    def as_points(self, solutions: Solutions) -> Floats:
        """Do the same, on all variables."""
        variables, compact = self.as_compact_points(solutions)
        points = np.zeros((len(solutions), len(self.loss.variables)))
        points[:, variables] = compact
        return points


def _require_small_enough(settings: Settings, sizes: Indices) -> None:
    """Refuse to factorize too large a group."""
    if sizes.max(initial=0) > LARGEST_GROUP:
        columns = settings.column_of_copy[settings.groups == sizes.argmax()]
        raise PenregError(
            f"The group of {listing([settings.names[j] for j in columns])} has {sizes.max():,} "
            f"columns, and the limit is {LARGEST_GROUP:,}. Split it, or merge levels. "
            "A factor by itself may have more, but not on Dask data or under hierarchy."
        )


def _snapped(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """Put values that a change of units has moved off their bounds exactly back on them."""
    values = np.where(values >= upper * (1 - _ROUNDING), upper, values)
    # Adding 0 turns a bound of -0 into 0.
    return np.where(values <= lower * (1 - _ROUNDING), lower + 0.0, values)
