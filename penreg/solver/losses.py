"""The loss as a function of the solver's variables: column j for output k is `j * outputs + k`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.matrices.base import Sums
from penreg.matrices.gram import square_of
from penreg.matrices.products import product
from penreg.matrices.standardized import Standardized, positions_in
from penreg.solver.passes import evaluate_in_one_pass

# Rough seconds for a call from Python, and for an operation in a matrix product. Only their ratios
# matter: they decide when a Hessian is worth making.
CALL = 6e-5
FLOP = 1.5e-11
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


def by_output(gram: Floats, columns: Indices, outputs: Indices, mixing: Floats) -> Floats:
    """Return the entries of kron(gram, mixing) for these variables."""
    return square_of(gram, columns) * mixing[outputs][:, outputs]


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
            stacked = points.reshape(len(points), -1, self.outputs).transpose(0, 2, 1)
            products = product(stacked.reshape(-1, len(self.gram)), self.gram.T)
            gradients = products.reshape(stacked.shape).transpose(0, 2, 1).reshape(points.shape)
        gradients -= self.targets
        losses = np.einsum("ij,ij->i", points, gradients - self.targets) / 2 + self.constant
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

    def __init__(self, columns: Indices, outputs: Indices, shape: tuple[int, int]) -> None:
        self.columns, self.outputs, self.shape = columns, outputs, shape
        is_plain = shape[0] == 1 and len(columns) == shape[1]
        self._flat = None if is_plain else outputs * shape[1] + columns

    def coefficients(self, points: Floats) -> Floats:
        """Return a row of coefficients per point and output."""
        if self._flat is None:
            return points
        coefficients = np.zeros((len(points), self.shape[0] * self.shape[1]))
        coefficients[:, self._flat] = points
        return coefficients.reshape(-1, self.shape[1])

    def of_variables(self, rows: Floats) -> Floats:
        """Undo `coefficients`."""
        if self._flat is None:
            return rows
        return rows.reshape(-1, self.shape[0] * self.shape[1]).take(self._flat, axis=1)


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
    coefficients: Floats,
    rough: bool,
) -> Sums:
    n, size = matrix.shape[0], len(coordinates.columns)
    rank = max(8, min(size, max(2**18, matrix.matrix.stored // 8) // n))
    terms, averages = family.curvature(_predictors(matrix, outcome, coefficients)[0], outcome, rank)
    if coordinates.shape == (1, size):
        hessian = matrix.gram(next(iter(terms))[0], rough)
    else:
        hessian = np.zeros((size, size))
        for weights, mixing in terms:
            used = np.flatnonzero(mixing.diagonal()[coordinates.outputs])
            columns, part = coordinates.columns[used], matrix
            if 1.5 * len(used) < matrix.shape[1]:
                needed = np.union1d(0, columns)
                columns, part = np.searchsorted(needed, columns), matrix.columns(needed)
            gram = part.gram(weights, rough)
            hessian[np.ix_(used, used)] += by_output(
                gram, columns, coordinates.outputs[used], mixing
            )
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
        columns, outputs = np.divmod(variables, len(outcome.y))
        if columns[-1] >= matrix.shape[1]:
            columns = np.cumsum(np.diff(columns, prepend=0) > 0)
        self.coordinates = Coordinates(columns, outputs, (len(outcome.y), matrix.shape[1]))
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
        coefficients = self.coordinates.coefficients(point[None])
        return self._sum(_hessian, self.coordinates, coefficients, rough)[0]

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

    def _may_copy(self, columns: int) -> bool:
        (n, width), storage = self.matrix.shape, self.matrix.matrix
        is_small = 2 * columns <= width or n * columns <= _SMALL_COPY
        return is_small or storage.is_sparse or storage.passes_are_costly

    def is_worth_restricting(self, count: int) -> bool:
        is_square = self.matrix.shape[0] < 4 * self.matrix.shape[1]
        if is_square and self._may_copy(count):
            return count <= 0.8 * len(self.variables)
        return super().is_worth_restricting(count)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "RowLoss":
        columns = np.append(0, variables // len(self.outcome.y))
        columns = columns[np.diff(columns, prepend=-1) > 0]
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
        assert isinstance(part, RowLoss)
        eta = part.predictors(points)
        self.family.evaluate(eta, self.outcome)
        products = self.matrix.transpose_times(eta.reshape(-1, eta.shape[2]))
        return self.coordinates.of_variables(products)

    def evaluation_cost(self, count: int) -> float:
        storage, vectors = self.matrix.matrix, count * len(self.outcome.y)
        if storage.passes_are_costly:
            return 500 * FLOP * storage.stored
        per_entry = (10 if storage.is_sparse else 4) * FLOP * max(8, vectors)
        return CALL + per_entry * storage.stored + 150 * FLOP * vectors * self.matrix.shape[0]

    def hessian_cost(self) -> float:
        storage, size, outputs = self.matrix.matrix, len(self.variables), len(self.outcome.y)
        terms = 1 if self.is_quadratic else max(1, outputs * (outputs - 1) // 2)
        if storage.is_sparse:
            per_term = 300 * storage.stored * (3 + storage.stored / storage.shape[0])
            return terms * (8 * CALL + FLOP * per_term) + 300 * FLOP * size**2
        products = 0.6 * self.matrix.shape[0] * size**2 * (1 if self.family.is_sum_over_rows else 4)
        copies = 60 * terms * storage.stored + 200 * size**2
        return self.evaluation_cost(1) + terms * CALL + FLOP * (products + copies)
