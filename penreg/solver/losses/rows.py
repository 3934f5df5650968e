"""A family's loss on the rows of a matrix, and its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.families.averages import Averages
from penreg.matrices.base import Sums
from penreg.matrices.dense import Dense
from penreg.matrices.gram import square_of
from penreg.matrices.standardized import Standardized, positions_in
from penreg.matrices.within_sets import gram_within
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.coordinates import Coordinates, add_by_output, is_first_of_run
from penreg.solver.losses.passes import OnePass
from penreg.solver.losses.rounded_hessian import rounded_source, set_row_weights
from penreg.solver.losses.sources import Source

_ENTRIES_AT_ONCE = 2**15


def _predictors(
    matrix: Standardized, outcome: Outcome, coefficients: Floats, one_pass: OnePass | None = None
) -> Floats:
    if one_pass:
        return one_pass.predictors(coefficients)
    eta = np.ascontiguousarray(matrix.times(coefficients)).reshape(-1, *outcome.y.shape)
    if outcome.offset is not None:
        eta += outcome.offset
    return eta


def _one_pass(matrix: Standardized, outcome: Outcome, family: Family) -> OnePass | None:
    can_fuse = family.compiled_loss and not matrix.matrix.passes_are_costly
    return OnePass(matrix, outcome, family) if can_fuse else None


def _evaluate(matrix: Standardized, outcome: Outcome, family: Family, coefficients: Floats) -> Sums:
    one_pass = _one_pass(matrix, outcome, family)
    if one_pass:
        return one_pass.evaluate(coefficients)
    # A trial may overflow; the safeguard then rejects it.
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        eta = _predictors(matrix, outcome, coefficients)
        losses = family.evaluate(eta, outcome)
        return losses, matrix.transpose_times(eta.reshape(len(coefficients), -1))


def _hessian(
    matrix: Standardized,
    outcome: Outcome,
    family: Family,
    coordinates: Coordinates,
    point: Floats,
    rough: bool,
    one_pass: OnePass | None,
) -> Sums:
    size = len(point)
    coefficients = coordinates.coefficients(point[None])
    rank = costs.curvature_rank(matrix.matrix, size, rough, outcome.n_strata)
    (eta,) = _predictors(matrix, outcome, coefficients, one_pass)
    terms, averages = family.curvature(eta, outcome, rank)
    if family.has_intercept_per_set:
        weights, _ = next(iter(terms))
        gram = gram_within(matrix, family.compared_sets(outcome), weights, rough)
        hessian = square_of(gram, coordinates.columns_and_outputs()[0])
    elif coordinates.shape == (1, size):
        weights, _ = next(iter(terms))
        hessian = matrix.gram(weights, rough)
    else:
        hessian = np.zeros((size, size))
        columns, outputs = coordinates.columns_and_outputs()
        for weights, mixing in terms:
            used = np.flatnonzero(mixing.diagonal()[outputs])
            positions = columns[used]
            part = matrix
            if costs.copy_for_hessian_pays(len(used), matrix.shape[1]):
                needed = np.union1d(0, positions)
                positions = np.searchsorted(needed, positions)
                part = matrix.columns(needed)
            gram = part.gram(weights, rough)
            add_by_output(gram, mixing, used, positions, outputs[used], hessian)
            # It would otherwise be held while the next is made.
            del gram
    if averages is not None:
        means = _means(matrix, coordinates, averages)
        # This is `means.T @ means`, in single precision if that is allowed.
        hessian -= Standardized.as_it_is(means).gram(np.ones(len(means)), rough)[1:, 1:]
    return (hessian,)


def _means(matrix: Standardized, coordinates: Coordinates, averages: Averages) -> Floats:
    """Return each average of each variable's column, in whichever order costs less."""
    columns, _ = coordinates.columns_and_outputs()
    if not costs.averaging_by_column_pays(matrix.matrix, len(columns), averages.count):
        return coordinates.of_variables(matrix.transpose_times(averages.as_rows()))
    means = np.empty((len(columns), averages.count))
    at_once = max(LANES, _ENTRIES_AT_ONCE // matrix.shape[0])
    for first in range(0, len(columns), at_once):
        some = slice(first, first + at_once)
        means[some] = averages.of(matrix.vectors(columns[some]))
    return means.T


def _diagonal(matrix: Standardized, outcome: Outcome, family: Family, coefficients: Floats) -> Sums:
    eta = _predictors(matrix, outcome, coefficients)[0]
    terms = family.curvature(eta, outcome, 1).terms
    weights = sum(np.outer(mixing.diagonal(), weights) for weights, mixing in terms)
    return (np.array([matrix.squares(row) for row in np.asarray(weights)]),)


@dataclass(frozen=True)
class _Rows:
    """Some rows' outcome, and where they are among all."""

    outcome: Outcome
    numbers: range

    def __getitem__(self, rows: slice) -> "_Rows":
        return _Rows(self.outcome[rows], self.numbers[rows])


class RowLoss(Loss):
    """A family's loss on a matrix with all columns, or only the ones and those of `variables`."""

    def __init__(
        self, matrix: Standardized, outcome: Outcome, family: Family, variables: Indices
    ) -> None:
        self.matrix = matrix
        self.outcome = outcome
        self.family = family
        self.variables = variables
        self.outputs = len(outcome.y)
        self.is_quadratic = family.is_quadratic
        self.coordinates = Coordinates(variables, (self.outputs, matrix.shape[1]))
        self._pass = _one_pass(matrix, outcome, family)
        #: The Hessian's diagonal, where standardizing has made it 1 for every column in use.
        self.known_diagonal: Floats | None = None
        self._earlier_gram: tuple[Indices, Floats] | None = None
        # Not a cached_property, which on Python 3.11 makes all folds wait for one lock.
        self._gram: Floats | None = None

    def _sum(self, function: Callable[..., Sums], *args: object, in_tiles: bool = False) -> Sums:
        if self._pass or not self.family.is_sum_over_rows:
            return function(self.matrix, self.outcome, self.family, *args)
        return self.matrix.sum_over_rows(
            function, self.outcome, self.family, *args, in_tiles=in_tiles
        )

    def predictors(self, points: Floats) -> Floats:
        coefficients = self.coordinates.coefficients(points)
        return _predictors(self.matrix, self.outcome, coefficients, self._pass)

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        coefficients = self.coordinates.coefficients(points)
        if self._pass:
            losses, gradients = self._pass.evaluate(coefficients)
        else:
            in_tiles = not self.family.compiled_loss
            losses, gradients = self._sum(_evaluate, coefficients, in_tiles=in_tiles)
        return losses, self.coordinates.of_variables(gradients)

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        if self.is_quadratic and self.coordinates.shape == (1, len(point)):
            if self._gram is None:
                self._gram = self._new_gram()
            return self._gram
        return self._sum(_hessian, self.coordinates, point, rough, self._pass)[0]

    def shared_hessian(self, point: Floats, rough: bool = False) -> Floats:
        if self.outputs == 1 or not self.is_quadratic:
            return self.hessian(point, rough)
        columns = self.coordinates.columns_and_outputs()[0][:: self.outputs]
        return square_of(self.matrix.gram(self.outcome.weights), columns)

    def _new_gram(self) -> Floats:
        """The Hessian of squared error, of which an earlier working set may know the most."""
        earlier = self._earlier_gram
        self._earlier_gram = None
        if earlier is None:
            return self.matrix.gram(self.outcome.weights)
        earlier_variables, earlier_gram = earlier
        positions, is_known = positions_in(earlier_variables, self.variables)
        new = np.flatnonzero(~is_known)
        gram = square_of(earlier_gram, positions)
        products = self.matrix.transpose_times(self.matrix.vectors(new) * self.outcome.weights)
        gram[new] = products
        gram[:, new] = products.T
        return gram

    def diagonal(self, point: Floats) -> Floats:
        if self.known_diagonal is not None:
            return self.known_diagonal
        (squares,) = self._sum(_diagonal, self.coordinates.coefficients(point[None]))
        return self.coordinates.of_variables(squares)[0]

    def random_products(self, rng: np.random.Generator, count: int) -> Floats:
        residuals = rng.uniform(-1, 1, (count * self.outputs, self.matrix.shape[0]))
        residuals *= self.outcome.weights > 0
        return self.gradients(residuals)

    def can_be_rounded(self) -> bool:
        storage = self.matrix.matrix
        if not (isinstance(storage, Dense) and self.coordinates.is_whole):
            return False
        has_known_mixing = self.is_quadratic or self.family.ignores_common_shift
        has_weights = self.family.is_sum_over_rows and (self.outputs == 1 or has_known_mixing)
        return has_weights and (self.matrix.copied is not None or costs.may_round_whole(storage))

    def rounded_source(self) -> Source:
        is_softmax = self.outputs > 1 and not self.is_quadratic
        return rounded_source(self.matrix, self.outcome.weights, self.outputs, is_softmax)

    def curve_at(self, source: Source, points: Floats) -> None:
        if not self.is_quadratic:
            set_row_weights(source, self.row_weights(points))

    def row_curvatures(self, point: Floats) -> Floats:
        """Return the weight of each row in the Hessian, for a family that has only one a row."""
        assert self.is_quadratic or self.outputs == 1
        return self.outcome.weights if self.is_quadratic else self.row_weights(point[None])[0, 0]

    def row_weights(self, points: Floats) -> Floats:
        return self.family.row_weights(self.predictors(points), self.outcome)

    def hand_row_weights(self, points: Floats, take: Callable[[int, Floats], None]) -> None:
        """Call `take` with the number of a row, and `Family.row_weights` of some rows from it."""
        n = self.matrix.shape[0]
        if n <= costs.MANY_ROWS or not self.family.is_sum_over_rows:
            take(0, self.row_weights(points))
            return
        coefficients = self.coordinates.coefficients(points)

        def of_rows(matrix: Standardized, rows: _Rows) -> Sums:
            one_pass = _one_pass(matrix, rows.outcome, self.family)
            eta = _predictors(matrix, rows.outcome, coefficients, one_pass)
            take(rows.numbers.start, self.family.row_weights(eta, rows.outcome))
            return ()

        self.matrix.sum_over_rows(of_rows, _Rows(self.outcome, range(n)))

    def true_source(self) -> Source | None:
        return self._pass.source() if self._pass and self.coordinates.is_whole else None

    def _may_copy(self, n_columns: int) -> bool:
        return costs.working_copy_pays(self.matrix.matrix, self.matrix.shape[1], n_columns)

    def _columns_of(self, variables: Indices) -> Indices:
        if self.outputs == 1 and variables[0] == 0:
            return variables
        columns = np.append(0, variables // self.outputs)
        return columns[is_first_of_run(columns)]

    def is_worth_restricting(self, variables: Indices) -> bool:
        may_copy = self._may_copy(len(self._columns_of(variables)))
        share = costs.largest_working_share(self.matrix.matrix, self.matrix.shape[1], may_copy)
        return len(variables) <= share * len(self.variables)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "RowLoss":
        columns = self._columns_of(variables)
        known = earlier if isinstance(earlier, RowLoss) and earlier is not self else None
        matrix = self.matrix
        if self._may_copy(len(columns)):
            is_copy = known is not None and known.matrix is not matrix
            matrix = matrix.columns(columns, known.matrix if known and is_copy else None)
        part = RowLoss(matrix, self.outcome, self.family, variables)
        if self.known_diagonal is not None:
            part.known_diagonal = self.known_diagonal[variables]
        if known and known._gram is not None and matrix.copied is not None:
            part._earlier_gram = (known.variables, known._gram)
        return part

    def widened(self, factor: float) -> "RowLoss | None":
        if not self.family.has_corner:
            return None
        family, gain = self.family.widened(factor)
        outcome = replace(self.outcome, weights=self.outcome.weights / gain)
        return RowLoss(self.matrix, outcome, family, self.variables)

    def gradients_at(self, part: Loss, points: Floats) -> Floats:
        if self._pass and self.matrix.matrix.is_sparse and not self.matrix.matrix.in_one_piece():
            # Here a pass costs mostly by the row, so the other columns add little.
            return super().gradients_at(part, points)
        return self.gradients(self.residuals_at(part, points))

    def residuals_at(self, part: Loss, points: Floats) -> Floats:
        """Return the gradient in the predictor, with a row for each point and output."""
        assert isinstance(part, RowLoss)
        if part._pass:
            eta = part._pass.residuals(part.coordinates.coefficients(points))
        else:
            eta = part.predictors(points)
            self.family.evaluate(eta, self.outcome)
        return eta.reshape(-1, eta.shape[2])

    def gradients(self, residuals: Floats) -> Floats:
        return self.coordinates.of_variables(self.matrix.transpose_times(residuals))

    def rounded_gradients(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return about `gradients`, and each one's largest error in `rounding_units`."""
        products, errors = self.matrix.rounded_transpose_times(residuals)
        return self.coordinates.of_variables(products), errors.reshape(-1, self.outputs).max(axis=1)

    def rounding_units(self) -> Floats:
        return self.matrix.rounding_units().repeat(self.outputs)

    def evaluation_cost(self, count: int) -> float:
        is_compiled = self.family.compiled_loss is not None
        return costs.row_evaluation(self.matrix.matrix, count, self.outputs, is_compiled)

    def hessian_cost(self) -> float:
        pairs_of_outputs = self.outputs * (self.outputs - 1) // 2
        n_terms = 1 if self.is_quadratic else max(1, pairs_of_outputs)
        size = len(self.variables)
        products = costs.row_hessian(self.matrix.matrix, size, n_terms)
        if (basis := self.matrix.scaling.basis) is not None:
            # The groups' axes are applied from each side.
            products += 2 * n_terms * costs.row_evaluation(basis, basis.shape[1], 1, True)
        if not self.family.is_sum_over_rows:
            products += costs.averages_in_hessian(self.matrix.matrix, size, self.outcome.n_strata)
        return self.evaluation_cost(1) / 2 + products
