"""The information between the variables, scaled to a unit diagonal: whole, or a row at a time."""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, reciprocal
from penreg.inference.expansion import LEAST_VARIANCE, Variables


class Combinations(NamedTuple):
    """Combinations of the variables, each with an information of 1."""

    #: A sparse row for each.
    coefficients: Any
    #: Their cosines with the variables, and with each other.
    rows: Floats
    among: Floats


class Cosines:
    """Unless it `is_whole`, a row is computed when first needed, by one pass over the data."""

    def __init__(self, variables: Variables, is_whole: bool) -> None:
        self._variables = variables
        self._known: dict[int, Floats] = {}
        self.whole = variables.information() if is_whole else None
        diagonal = variables.diagonal() if self.whole is None else self.whole.diagonal()
        #: What takes each variable to an information of 1.
        self.scales = np.sqrt(reciprocal(diagonal))
        if self.whole is not None:
            self.whole *= self.scales
            self.whole *= self.scales[:, None]

    def __len__(self) -> int:
        return len(self.scales)

    def _learn(self, positions: Indices) -> None:
        new = np.array([j for j in positions.tolist() if j not in self._known], dtype=np.intp)
        rows = self._variables.information_rows(new) * self.scales * self.scales[new, None]
        self._known.update(zip(new.tolist(), rows, strict=True))

    def rows(self, positions: Indices) -> Floats:
        if self.whole is not None:
            return self.whole[positions]
        self._learn(positions)
        return np.array([self._known[j] for j in positions.tolist()]).reshape(-1, len(self))

    def of_combinations(self, coefficients: Any) -> Combinations:
        """Take sparse rows of coefficients on the scaled variables, but for any that vanish."""
        variables = self._variables
        batches = variables.lines(coefficients.multiply(self.scales).tocsr())
        products = [variables.products(variables.fit.times(lines)) for lines in batches]
        rows = np.concatenate([np.zeros((0, len(self))), *products]) * self.scales
        among = coefficients @ rows.T
        real = np.flatnonzero(among.diagonal() > LEAST_VARIANCE * coefficients.power(2).sum(axis=1))
        scales = among.diagonal()[real, None] ** -0.5
        scaled = coefficients[real].multiply(scales).tocsr()
        among = among[np.ix_(real, real)] * scales * scales.T
        return Combinations(scaled, rows[real] * scales, among)

    def among(self, positions: Indices) -> Floats:
        if self.whole is not None:
            return self.whole[positions[:, None], positions]
        scales = self.scales[positions]
        return self._variables.information_among(positions) * np.outer(scales, scales)
