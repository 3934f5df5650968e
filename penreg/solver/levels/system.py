"""Solve the levels' own normal equations, `(Z.T @ diag(weights) @ Z + diag(ridge)) @ u = r`.

Source: Henderson's (1975) absorption. The block of the largest factor is diagonal, so it is
eliminated. What is left for the other levels, the Schur complement, is solved by conjugate
gradients, until their steps would have paid for half of an inverse.

Fixed effects of several factors are not unique, and a solution is any one of them.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, reciprocal
from penreg.errors import PenregError
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.indicators import Indicators, UnstoredTable
from penreg.matrices.pivoted import generalized_inverse
from penreg.matrices.sparse import Sparse
from penreg.parallel import check_cancelled
from penreg.simd.vectors import LANES
from penreg.solver import costs

# A level that keeps less than this share of its curvature is determined by the others.
_LEAST_PIVOT = 1e-10
# Conjugate gradients add this share of the diagonal, which outweighs the rounding error.
_DAMPING = 1e-12
_LEAST_PRECONDITIONER = 1e-3
_EXACT = 1e-11
_MOST_STEPS = 20_000
# Of all solves with one system, if the levels are well linked.
_USUAL_STEPS = 120
# Where there is no inverse, so many random vectors estimate a trace (Hutchinson 1989).
_PROBES = 32


def column_dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("lk,lk->k", left, right)


def _as_array(values: Any) -> Floats:
    return values if isinstance(values, np.ndarray) else values.toarray()


def _weighted_square(values: Any, weights: Floats) -> Floats:
    """Return `values.T @ diag(weights) @ values`, without a copy of a dense array."""
    matrix = Dense(values) if isinstance(values, np.ndarray) else Sparse.of(values.tocsr())
    width = matrix.shape[1]
    nothing = np.zeros((0, len(weights)))
    return matrix.cross(weights, np.zeros(width), np.ones(width), nothing)[1:, 1:]


class _Inverted:
    """A generalized inverse of the Schur complement."""

    def __init__(self, complement: Floats, diagonal: Floats) -> None:
        roots = np.sqrt(reciprocal(diagonal))
        scales = np.outer(roots, roots)
        self.inverse, self.rank = generalized_inverse(complement * scales, _LEAST_PIVOT)
        self.inverse *= scales


class _Iterated:
    """Conjugate gradients on the Schur complement, `among - across.T @ diag(inverse) @ across`."""

    def __init__(
        self, among: Any, ridge: Floats, across: Any, inverse: Floats, n_rows: int
    ) -> None:
        self._n_rows = n_rows
        #: What the steps of all further solves may cost. Weak links spend it on every system.
        self._budget = costs.level_inverse(len(ridge)) / 2
        self._among = among
        self._across = across
        self._inverse = inverse[:, None]
        diagonal = among.diagonal() + ridge
        self._added = (ridge + _DAMPING * diagonal)[:, None]
        left = np.maximum(diagonal - inverse @ across.power(2), _LEAST_PRECONDITIONER * diagonal)
        self._preconditioner = reciprocal(left)[:, None]

    def _times(self, vectors: Floats) -> Floats:
        eliminated = self._across.T @ (self._inverse * (self._across @ vectors))
        return self._among @ vectors + self._added * vectors - eliminated

    def solve(self, sides: Floats, precision: float) -> Floats | None:
        """Return None once the budget is spent."""
        solution = np.zeros(sides.shape)
        residuals = sides.copy()
        directions = self._preconditioner * residuals
        sizes = column_dots(residuals, directions)
        goals = precision**2 * sizes
        for _ in range(_MOST_STEPS):
            is_open = sizes > goals
            if not is_open.any():
                return solution
            self._budget -= costs.level_step(self._n_rows, sides.shape[1])
            if self._budget < 0:
                return None
            check_cancelled()
            changes = self._times(directions)
            lengths = is_open * sizes * reciprocal(column_dots(directions, changes))
            solution += lengths * directions
            residuals -= lengths * changes
            scaled = self._preconditioner * residuals
            earlier = sizes
            sizes = column_dots(residuals, scaled)
            directions = scaled + sizes * reciprocal(earlier) * directions
        raise PenregError(
            "The effects of the levels cannot be solved for: too few rows link the levels of one "
            "factor with those of another. Leave a factor out, or merge its rare levels."
        )


class LevelSystem:
    def __init__(
        self,
        indicators: Indicators,
        weights: Floats,
        ridge: Floats,
        is_used_often: bool,
    ) -> None:
        self._weights = weights
        self._indicators = indicators
        self._split = split = indicators.n_in_largest
        n_others = indicators.n_levels - split
        self.diagonal = indicators.totals(weights) + ridge
        self._inverse = reciprocal(self.diagonal[:split])
        is_dense = costs.dense_table_pays(split, n_others, len(weights))
        self._across: Any = UnstoredTable(indicators, weights)
        if is_used_often or not is_dense:
            self._across = indicators.table(weights, slice(0, split), is_dense)
        self._others = slice(split, indicators.n_levels)
        self._ridge = ridge[split:]
        self._may_invert = n_others <= costs.MOST_LEVELS_INVERTED
        self._known_inverse: _Inverted | None = None
        self._iterated = None
        n_rows = len(weights)
        iterating = _USUAL_STEPS * costs.level_step(n_rows, LANES)
        if not is_dense and iterating < costs.level_inverse(n_others):
            among = indicators.table(weights, self._others, False)
            self._iterated = _Iterated(among, self._ridge, self._across, self._inverse, n_rows)

    def _inverted(self) -> _Inverted:
        if self._known_inverse is None:
            among = self._indicators.table(self._weights, self._others, True)
            among -= self._square_of_table(self._inverse)
            among[np.diag_indices_from(among)] += self._ridge
            self._known_inverse = _Inverted(among, self.diagonal[self._others])
        return self._known_inverse

    def _solve_rest(self, sides: Floats, precision: float) -> Floats:
        solution = None
        if self._iterated is not None and self._known_inverse is None:
            solution = self._iterated.solve(sides, precision)
        return self._inverted().inverse @ sides if solution is None else solution

    @property
    def rank(self) -> int:
        """Exact, but for three or more large factors, where it may be a little too high."""
        if self._may_invert:
            return int(np.count_nonzero(self._inverse)) + self._inverted().rank
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        # Each connected set of the levels of two factors can shift between them.
        rank = np.count_nonzero(self.diagonal)
        for levels in self._indicators.slices:
            if levels.start:
                links = self._across[:, levels.start - self._split : levels.stop - self._split] > 0
                graph = sparse.bmat([[None, links], [links.T, None]])
                rank -= connected_components(graph)[0] - np.count_nonzero(graph.sum(axis=0) == 0)
        return int(rank)

    def _of_rest(self, sides: Floats, precision: float) -> Floats:
        """Return the part of the solution that passes through the Schur complement."""
        split = self._split
        solution = np.zeros(sides.shape)
        if split < len(sides):
            inverse = self._inverse[:, None]
            reduced = sides[split:] - self._across.T @ (inverse * sides[:split])
            solution[split:] = self._solve_rest(reduced, precision)
            np.multiply(self._across @ solution[split:], -inverse, out=solution[:split])
        return solution

    def solve(
        self, sides: Floats, diagonals: Floats | None = None, precision: float = _EXACT
    ) -> Floats:
        """Return a solution for each column.

        With `diagonals`, each column has its own curvatures for the largest factor. The rest of
        the system is scaled to match, so the solution is that of a close system.
        """
        split = self._split
        solution = self._of_rest(sides, precision)
        inverses = self._inverse[:, None]
        if diagonals is not None:
            solution *= self.diagonal[:split].sum() / diagonals.sum(axis=0)
            inverses = reciprocal(diagonals)
        solution[:split] += inverses * sides[:split]
        return solution

    def _blocks(self, width: int) -> list[slice]:
        """Cut up the largest factor, for sums by level that have so many columns."""
        count = costs.blocks_of_levels(self._split, width, self._indicators.codes.shape[1])
        return [
            slice(self._split * k // count, self._split * (k + 1) // count) for k in range(count)
        ]

    def _square_of_table(self, weights: Floats) -> Floats:
        n_others = len(self.diagonal) - self._split
        square = np.zeros((n_others, n_others))
        is_unstored = isinstance(self._across, UnstoredTable)
        for levels in self._blocks(n_others if is_unstored else 0):
            square += _weighted_square(self._across[levels], weights[levels])
        return square

    def absorbed_products(self, matrix: Matrix) -> Floats:
        """Return the part of the weighted products of `[1, X]` that the levels account for.

        That is `B.T @ solve(B)` for the sums by level B, which are never all held at once.
        """
        width = 1 + matrix.shape[1]
        others = self._others
        has_others = others.start < others.stop
        products = np.zeros((width, width))
        reduced = np.zeros((others.stop - others.start, width))
        can_skip_rows = isinstance(matrix, Dense) and matrix.is_plain
        for levels in self._blocks(width if can_skip_rows else 0) + [others] * has_others:
            sums = self._indicators.column_sums(matrix, self._weights, levels)
            if levels is others:
                reduced += _as_array(sums)
                break
            inverse = self._inverse[levels]
            products += _weighted_square(sums, inverse)
            if has_others:
                reduced -= _as_array((self._across[levels].T * inverse) @ sums)
            del sums
        products += reduced.T @ self._solve_rest(reduced, _EXACT)
        return (products + products.T) / 2

    def trace(self, levels: slice, rough: bool = False) -> float:
        """Return the sum of the inverse's diagonal over the levels of one factor.

        `rough` allows an estimate wherever an inverse is dear.
        """
        if not self._may_invert or (rough and self._iterated is not None):
            trace = self._probed_trace(levels)
        elif levels.start:
            within = slice(levels.start - self._split, levels.stop - self._split)
            trace = self._inverted().inverse.diagonal()[within].sum()
        else:
            coupling = self._square_of_table(self._inverse**2)
            trace = self._inverse.sum() + np.vdot(self._inverted().inverse, coupling)
        return float(trace)

    def _probed_trace(self, levels: slice) -> float:
        """Each probe covers its own share of the levels, so a small factor's trace is exact."""
        members = np.arange(levels.start, levels.stop)
        probes = np.zeros((len(self.diagonal), min(_PROBES, len(members))))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(members))
        probes[members, members % probes.shape[1]] = signs
        return float(np.vdot(probes, self.solve(probes)))
