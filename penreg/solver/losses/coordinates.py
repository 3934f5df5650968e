"""Move between the solver's variables and a row of coefficients for each output."""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.products import product
from penreg.simd.compiled import in_place_kernel


class Coordinates:
    """Where each variable lies among the (outputs, columns) coefficients of a matrix."""

    def __init__(self, variables: Indices, shape: tuple[int, int]) -> None:
        """The matrix has all columns, or only the ones and those of `variables`."""
        n_outputs, width = shape
        self.shape = shape
        self.is_whole = len(variables) == n_outputs * width
        if not self.is_whole:
            columns, outputs = np.divmod(variables, n_outputs)
            if columns[-1] >= width:
                # The matrix is a part, with the ones first even if no variable is an intercept.
                has_intercept = columns[0] == 0
                columns = np.cumsum(is_first_of_run(columns)) - int(has_intercept)
            self._flat = outputs * width + columns

    def columns_and_outputs(self) -> tuple[Indices, Indices]:
        n_outputs, width = self.shape
        if self.is_whole:
            return np.divmod(np.arange(n_outputs * width), n_outputs)
        outputs, columns = np.divmod(self._flat, width)
        return columns, outputs

    def coefficients(self, points: Floats) -> Floats:
        """Return a row of coefficients per point and output."""
        outputs, width = self.shape
        if self.is_whole:
            return points if outputs == 1 else swapped(points, width, outputs).reshape(-1, width)
        coefficients = np.zeros((len(points), outputs * width))
        coefficients[:, self._flat] = points
        return coefficients.reshape(-1, width)

    def of_variables(self, rows: Floats) -> Floats:
        """Undo `coefficients`."""
        outputs, width = self.shape
        if self.is_whole:
            return rows if outputs == 1 else swapped(rows, outputs, width)
        return rows.reshape(-1, outputs * width).take(self._flat, axis=1)


def is_first_of_run(values: Indices) -> Mask:
    return np.concatenate([[True], values[1:] > values[:-1]])


def swapped(values: Floats, outer: int, inner: int) -> Floats:
    """Return each run of `outer * inner` values, transposed, as a row."""
    given = np.ascontiguousarray(values).reshape(-1, outer, inner)
    out = np.empty((len(given), inner, outer))
    _swap(given, out)
    return out.reshape(len(given), -1)


def for_each_output(gram: Floats, outputs: int) -> Floats:
    """Return the Hessian of outputs that each have `gram`, and do not interact."""
    return gram if outputs == 1 else np.asarray(np.kron(gram, np.eye(outputs)), dtype=float)


def times_by_output(points: Floats, gram: Floats) -> Floats:
    """Return each point times `for_each_output(gram)`, without forming that."""
    width = len(gram)
    outputs = points.shape[1] // width
    if outputs == 1:
        return product(points, gram.T)
    by_output = swapped(points, width, outputs).reshape(-1, width)
    return swapped(product(by_output, gram.T), outputs, width)


@in_place_kernel
def _swap(given: Floats, out: Floats) -> None:
    # NumPy would make the short axis its inner loop.
    for row in range(len(given)):
        source = given[row]
        target = out[row]
        if len(source) < len(target):
            for i in range(len(source)):
                for j in range(len(target)):
                    target[j, i] = source[i, j]
        else:
            for j in range(len(target)):
                for i in range(len(source)):
                    target[j, i] = source[i, j]


@in_place_kernel
def add_by_output(
    gram: Floats, mixing: Floats, used: Indices, columns: Indices, outputs: Indices, out: Floats
) -> None:
    """Add kron(gram, mixing) to `out` at the variables `used`, of these columns and outputs."""
    for i in range(len(used)):
        row = out[used[i]]
        products = gram[columns[i]]
        shares = mixing[outputs[i]]
        for j in range(len(used)):
            row[np.uintp(used[j])] += products[np.uintp(columns[j])] * shares[np.uintp(outputs[j])]
