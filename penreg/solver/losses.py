"""The loss as a function of the solver's variables: column j for output k is `j * outputs + k`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel
from penreg.families import Family, Outcome
from penreg.lanes.vectors import LANES
from penreg.matrices.base import Sums
from penreg.matrices.dense import Dense
from penreg.matrices.gram import square_of
from penreg.matrices.products import product
from penreg.matrices.sparse import Sparse
from penreg.matrices.standardized import Standardized, positions_in
from penreg.solver.passes import PanelGradients, evaluate_in_one_pass
from penreg.solver.rounded_hessian import RoundedHessian

# Rough seconds for a call from Python, and for an operation in a matrix product. Only their ratios
# matter: they decide when a Hessian is worth making.
CALL = 3e-5
FLOP = 1e-11
_SMALL_COPY = 2**19


class Loss(ABC):
    """Points and gradients are rows, over `variables`, a sorted subset of the whole problem's."""

    variables: Indices
    is_quadratic: bool

    @abstractmethod
    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the loss and the gradient at each point."""

    @abstractmethod
    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        """Return the Hessian, or a close upper bound. `rough` allows single precision."""

    @abstractmethod
    def diagonal(self, point: Floats) -> Floats:
        """Return about the Hessian's diagonal."""

    def rounded_hessian(self, point: Floats) -> RoundedHessian | None:
        """Return quick and rough products with the Hessian, if this loss has them."""
        return None

    def panel_gradients(self) -> Callable[[Floats, Floats, Floats], None]:
        """Return a function that does what `PanelGradients.less` does."""

        def less(points: Floats, known: Floats, out: Floats) -> None:
            m = len(self.variables)
            np.subtract(self.evaluate(points[:m].T.copy())[1].T, known[:m], out=out[:m])

        return less

    @abstractmethod
    def part(self, variables: Indices, earlier: "Loss | None" = None) -> "Loss":
        """Return the whole loss with all other variables at 0. `earlier` may save work."""

    def is_worth_restricting(self, count: int) -> bool:
        """Say whether a part with this many variables would save enough to pay for its checks."""
        return 2 * count <= len(self.variables)

    @abstractmethod
    def gradients_at(self, part: "Loss", points: Floats) -> Floats:
        """Return the whole loss's gradients at points of a part."""

    @abstractmethod
    def evaluation_cost(self, count: int) -> float: ...

    @abstractmethod
    def hessian_cost(self) -> float: ...


@kernel
def _add_by_output(
    gram: Floats, mixing: Floats, used: Indices, columns: Indices, outputs: Indices, out: Floats
) -> None:
    """Add kron(gram, mixing) to `out` at the variables `used`, of these columns and outputs."""
    for i in range(len(used)):
        row, products, shares = out[used[i]], gram[columns[i]], mixing[outputs[i]]
        for j in range(len(used)):
            row[np.uintp(used[j])] += products[np.uintp(columns[j])] * shares[np.uintp(outputs[j])]


class GramLoss(Loss):
    """Squared error from cross-products: `constant - targets @ b + b @ gram @ b / 2`."""

    is_quadratic = True

    def __init__(self, gram: Floats, targets: Floats, constant: float) -> None:
        self.gram, self.targets, self.constant = gram, targets, constant
        self.outputs = len(targets) // len(gram)
        self.variables = np.arange(len(targets))

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        if self.outputs == 1:
            gradients = product(points, self.gram.T)
        else:
            stacked = _swapped(points, len(self.gram), self.outputs).reshape(-1, len(self.gram))
            gradients = _swapped(product(stacked, self.gram.T), self.outputs, len(self.gram))
        gradients -= self.targets
        losses = (points[:, None] @ (gradients - self.targets)[:, :, None])[
            :, 0, 0
        ] / 2 + self.constant
        return losses, gradients

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        return (
            self.gram
            if self.outputs == 1
            else np.kron(self.gram, np.eye(self.outputs)).astype(float, copy=False)
        )

    def diagonal(self, point: Floats) -> Floats:
        return np.repeat(self.gram.diagonal(), self.outputs)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "GramLoss":
        columns = variables[:: self.outputs] // self.outputs
        gram = square_of(self.gram, columns)
        part = GramLoss(gram, self.targets[variables], self.constant)
        part.variables = variables
        return part

    def gradients_at(self, part: Loss, points: Floats) -> Floats:
        whole = np.zeros((len(points), len(self.variables)))
        whole[:, part.variables] = points
        return self.evaluate(whole)[1]

    def evaluation_cost(self, count: int) -> float:
        return CALL + 2 * FLOP * self.gram.size * max(6, count * self.outputs)

    def hessian_cost(self) -> float:
        return 0.0


class Coordinates:
    """Where each variable lies among the (outputs, columns) coefficients of a matrix."""

    def __init__(self, variables: Indices, shape: tuple[int, int]) -> None:
        """The matrix has all columns, or only the ones and those of `variables`."""
        self.shape, self.is_whole = shape, len(variables) == shape[0] * shape[1]
        if not self.is_whole:
            columns, outputs = np.divmod(variables, shape[0])
            if columns[-1] >= shape[1]:
                columns = np.cumsum(_is_first(columns)) - (columns[0] == 0)
            self._flat = outputs * shape[1] + columns

    def columns_and_outputs(self) -> tuple[Indices, Indices]:
        if self.is_whole:
            return np.divmod(np.arange(self.shape[0] * self.shape[1]), self.shape[0])
        return np.divmod(self._flat, self.shape[1])[::-1]

    def coefficients(self, points: Floats) -> Floats:
        """Return a row of coefficients per point and output."""
        outputs, width = self.shape
        if self.is_whole:
            return points if outputs == 1 else _swapped(points, width, outputs).reshape(-1, width)
        coefficients = np.zeros((len(points), outputs * width))
        coefficients[:, self._flat] = points
        return coefficients.reshape(-1, width)

    def of_variables(self, rows: Floats) -> Floats:
        """Undo `coefficients`."""
        outputs, width = self.shape
        if self.is_whole:
            return rows if outputs == 1 else _swapped(rows, outputs, width)
        return rows.reshape(-1, outputs * width).take(self._flat, axis=1)


def _is_first(values: Indices) -> Mask:
    return np.concatenate([[True], values[1:] > values[:-1]])


def _swapped(values: Floats, outer: int, inner: int) -> Floats:
    """Return each run of `outer * inner` values, transposed, as a row."""
    given = np.ascontiguousarray(values).reshape(-1, outer, inner)
    _swap(given, out := np.empty((len(given), inner, outer)))
    return out.reshape(len(given), -1)


@kernel
def _swap(given: Floats, out: Floats) -> None:
    # NumPy would make the short axis its inner loop.
    for row in range(len(given)):
        source, target = given[row], out[row]
        if len(source) < len(target):
            for i in range(len(source)):
                for j in range(len(target)):
                    target[j, i] = source[i, j]
        else:
            for j in range(len(target)):
                for i in range(len(source)):
                    target[j, i] = source[i, j]


def _predictors(matrix: Standardized, outcome: Outcome, coefficients: Floats) -> Floats:
    eta = np.ascontiguousarray(matrix.times(coefficients)).reshape(-1, *outcome.y.shape)
    if outcome.offset is not None:
        eta += outcome.offset
    return eta


def _evaluate(matrix: Standardized, outcome: Outcome, family: Family, coefficients: Floats) -> Sums:
    if family.compiled_loss and not matrix.matrix.passes_are_costly:
        return evaluate_in_one_pass(matrix, outcome, family.compiled_loss(), coefficients)
    eta = _predictors(matrix, outcome, coefficients)
    # A trial may overflow; the safeguard then rejects it.
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        losses = family.evaluate(eta, outcome)
        return losses, matrix.transpose_times(eta.reshape(len(coefficients), -1))


def _hessian(
    matrix: Standardized,
    outcome: Outcome,
    family: Family,
    coordinates: Coordinates,
    point: Floats,
    rough: bool,
) -> Sums:
    n, size, coefficients = matrix.shape[0], len(point), coordinates.coefficients(point[None])
    rank = max(8, min(size, max(2**16, matrix.matrix.stored // 8) // n))
    terms, averages = family.curvature(_predictors(matrix, outcome, coefficients)[0], outcome, rank)
    if coordinates.shape == (1, size):
        hessian = matrix.gram(next(iter(terms))[0], rough)
    else:
        hessian, (columns, outputs) = np.zeros((size, size)), coordinates.columns_and_outputs()
        for weights, mixing in terms:
            used = np.flatnonzero(mixing.diagonal()[outputs])
            at, part = columns[used], matrix
            if 1.5 * len(used) < matrix.shape[1]:
                needed = np.union1d(0, at)
                at, part = np.searchsorted(needed, at), matrix.columns(needed)
            _add_by_output(part.gram(weights, rough), mixing, used, at, outputs[used], hessian)
    if averages is not None:
        means = coordinates.of_variables(matrix.transpose_times(averages))
        hessian -= means.T @ means
    return (hessian,)


def _diagonal(matrix: Standardized, outcome: Outcome, family: Family, coefficients: Floats) -> Sums:
    eta = _predictors(matrix, outcome, coefficients)[0]
    terms = family.curvature(eta, outcome, 1).terms
    weights = sum(np.outer(mixing.diagonal(), weights) for weights, mixing in terms)
    return (np.array([matrix.squares(row) for row in np.asarray(weights)]),)


class RowLoss(Loss):
    """A family's loss on a matrix with all columns, or only the ones and those of `variables`."""

    def __init__(
        self, matrix: Standardized, outcome: Outcome, family: Family, variables: Indices
    ) -> None:
        self.matrix, self.outcome, self.family, self.variables = matrix, outcome, family, variables
        self.is_quadratic = family.is_quadratic
        self.coordinates = Coordinates(variables, (len(outcome.y), matrix.shape[1]))
        self._earlier_gram: tuple[Indices, Floats] | None = None
        # Not a cached_property, which on Python 3.11 makes all folds wait for one lock.
        self._gram: Floats | None = None

    def _sum(self, function: Callable[..., Sums], *args: object, in_tiles: bool = False) -> Sums:
        if not self.family.is_sum_over_rows:
            return function(self.matrix, self.outcome, self.family, *args)
        return self.matrix.sum_over_rows(
            function, self.outcome, self.family, *args, in_tiles=in_tiles
        )

    def predictors(self, points: Floats) -> Floats:
        return _predictors(self.matrix, self.outcome, self.coordinates.coefficients(points))

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        coefficients, in_tiles = (
            self.coordinates.coefficients(points),
            not self.family.compiled_loss,
        )
        losses, gradients = self._sum(_evaluate, coefficients, in_tiles=in_tiles)
        return losses, self.coordinates.of_variables(gradients)

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        if self.is_quadratic and self.coordinates.shape == (1, len(point)):
            self._gram = self._new_gram() if self._gram is None else self._gram
            return self._gram
        return self._sum(_hessian, self.coordinates, point, rough)[0]

    def _new_gram(self) -> Floats:
        """The Hessian of squared error, of which an earlier working set may know the most."""
        earlier, self._earlier_gram = self._earlier_gram, None
        if earlier is None or self.matrix.copied is None:
            return self.matrix.gram(self.outcome.weights)
        positions, is_known = positions_in(earlier[0], self.variables)
        new = np.flatnonzero(~is_known)
        if 2 * len(new) > len(is_known):
            return self.matrix.gram(self.outcome.weights)
        gram = square_of(earlier[1], positions)
        products = self.matrix.transpose_times(self.matrix.vectors(new) * self.outcome.weights)
        gram[new], gram[:, new] = products, products.T
        return gram

    def diagonal(self, point: Floats) -> Floats:
        (squares,) = self._sum(_diagonal, self.coordinates.coefficients(point[None]))
        return self.coordinates.of_variables(squares)[0]

    def rounded_hessian(self, point: Floats) -> RoundedHessian | None:
        outputs, family, storage = len(self.outcome.y), self.family, self.matrix.matrix
        has_weights = family.is_sum_over_rows and (self.is_quadratic or outputs == 1)
        if not (has_weights and isinstance(storage, Dense) and self.matrix.copied is not None):
            return None
        weights = self.outcome.weights
        if not self.is_quadratic:
            terms = family.curvature(self.predictors(point[None])[0], self.outcome, 1).terms
            weights = next(iter(terms))[0]
        return RoundedHessian(storage, weights, outputs)

    def panel_gradients(self) -> Callable[[Floats, Floats, Floats], None]:
        loss, storage = self.family.compiled_loss, self.matrix.matrix
        is_plain = self.coordinates.is_whole and self.matrix.scaling.basis is None
        if loss and is_plain and isinstance(storage, Sparse) and storage.is_short:
            return PanelGradients(self.matrix, self.outcome, loss()).less
        return super().panel_gradients()

    def _may_copy(self, columns: int) -> bool:
        (n, width), storage = self.matrix.shape, self.matrix.matrix
        is_small = 2 * columns <= width or n * columns <= _SMALL_COPY
        return is_small or storage.is_sparse or storage.passes_are_costly

    def is_worth_restricting(self, count: int) -> bool:
        is_square = self.matrix.shape[0] < 4 * self.matrix.shape[1]
        if is_square and self._may_copy(count):
            return count <= 0.8 * len(self.variables)
        if not self.matrix.matrix.is_sparse and self.matrix.matrix.stored > 2 * _SMALL_COPY:
            # Folds hold a copy each, and two while it grows.
            return 3 * count <= len(self.variables)
        return super().is_worth_restricting(count)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "RowLoss":
        columns = variables
        if len(self.outcome.y) > 1 or variables[0] > 0:
            columns = np.append(0, variables // len(self.outcome.y))
            columns = columns[_is_first(columns)]
        known = earlier if isinstance(earlier, RowLoss) and earlier is not self else None
        matrix = self.matrix
        if self._may_copy(len(columns)):
            is_copy = known is not None and known.matrix is not matrix
            matrix = matrix.columns(columns, known.matrix if known and is_copy else None)
        part = RowLoss(matrix, self.outcome, self.family, variables)
        if known and known._gram is not None:
            part._earlier_gram = (known.variables, known._gram)
        return part

    def gradients_at(self, part: Loss, points: Floats) -> Floats:
        products = self.matrix.transpose_times(self._residuals(part, points))
        return self.coordinates.of_variables(products)

    def rounded_gradients_at(self, part: Loss, points: Floats) -> tuple[Floats, Floats]:
        """Return about those gradients, and each one's largest error in `rounding_units`."""
        products, errors = self.matrix.rounded_transpose_times(self._residuals(part, points))
        return self.coordinates.of_variables(products), errors.reshape(len(points), -1).max(axis=1)

    def rounding_units(self) -> Floats:
        return np.repeat(self.matrix.rounding_units(), len(self.outcome.y))

    def _residuals(self, part: Loss, points: Floats) -> Floats:
        assert isinstance(part, RowLoss)
        eta = part.predictors(points)
        self.family.evaluate(eta, self.outcome)
        return eta.reshape(-1, eta.shape[2])

    def evaluation_cost(self, count: int) -> float:
        storage, vectors = self.matrix.matrix, -(-count // LANES) * LANES * len(self.outcome.y)
        if storage.passes_are_costly:
            return 750 * FLOP * storage.stored
        per_entry, per_row = (
            22 if storage.is_sparse else 4.5,
            110 if self.family.compiled_loss else 400,
        )
        return CALL + FLOP * vectors * (per_entry * storage.stored + per_row * storage.shape[0])

    def hessian_cost(self) -> float:
        storage, size, outputs = self.matrix.matrix, len(self.variables), len(self.outcome.y)
        n, terms = (
            storage.shape[0],
            1 if self.is_quadratic else max(1, outputs * (outputs - 1) // 2),
        )
        if storage.is_sparse:
            products, copies = 0.0, storage.stored * (200 + 40 * storage.stored / n)
        else:
            products, copies = 0.75 * n * size**2, 50 * storage.stored
        if not self.family.is_sum_over_rows:
            products *= 4
        per_term = CALL + FLOP * (copies + 80 * size**2)
        return self.evaluation_cost(1) / 2 + terms * per_term + FLOP * products
