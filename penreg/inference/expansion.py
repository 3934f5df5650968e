"""The loss to second order around one fit, for any family of one output.

A *line* is a direction in which the linear predictor can move: a value for each row. Whatever the
loss profiles out, such as a baseline hazard or fixed effects, follows the move. So a method needs
no more than lines, and the products of the Hessian with them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask, reciprocal
from penreg.errors import PenregError, listing
from penreg.families.dispersion import dispersion_at
from penreg.matrices.standardized import Standardized
from penreg.solver import LevelSystem, Problem

#: A residual with less than this share of its column's variance is rounding error.
LEAST_VARIANCE = 1e-10
# The farthest that a row's predictor moves in a first and in a second central difference.
_FIRST_STEP = 1e-4
_SECOND_STEP = 1e-2
# Lines are made in batches of so many entries, or of so many lines.
_ENTRIES_PER_BATCH = 2**22
_FEWEST_PER_BATCH = 16
_SETTLED = 1e-7
_MOST_SWEEPS = 1000


def inverse_root(cosines: Floats) -> tuple[Floats, Floats]:
    """Return R, of full column rank, with `R @ R.T` the pseudo-inverse; and the null space."""
    variances, axes = np.linalg.eigh(cosines)
    is_real = variances > LEAST_VARIANCE
    return axes[:, is_real] / np.sqrt(variances[is_real]), axes[:, ~is_real]


def is_aliased(null_space: Floats) -> Mask:
    """Flag the columns that the others explain completely."""
    return np.asarray((null_space**2).sum(axis=1) > 1e-8)


def _step_lengths(lines: Floats, farthest: float) -> Floats:
    sizes = np.abs(lines).max(axis=1, keepdims=True)
    return farthest / np.where(sizes > 0, sizes, 1)


class Expansion:
    """The derivatives at the predictor `eta`, (1, rows). Stacks of lines are (count, rows)."""

    def __init__(self, problem: Problem, eta: Floats) -> None:
        self.problem = problem
        self.family = problem.family
        #: Rows that fixed effects predict perfectly have no weight in it.
        self.outcome = problem.outcome if problem.fixed is None else problem.fixed.outcome
        self.eta = eta
        #: Whether the predictor is a log or the like, and so not in the response's units.
        self.is_on_link = self.family.has_log_link or not self.family.has_dispersion

    def moved(self, line: Floats) -> "Expansion":
        return Expansion(self.problem, self.eta + line)

    def loss(self) -> float:
        return float(self.family.evaluate(self.eta[None].copy(), self.outcome)[0])

    @cached_property
    def slopes(self) -> Floats:
        return self.family.gradient(self.eta, self.outcome)

    @cached_property
    def information(self) -> Floats:
        """Each row's weighted curvature, if all that the loss profiles out stood still."""
        family = self.family
        if not family.is_sum_over_rows:
            return family.row_curvatures(self.eta, self.outcome)
        # A small level follows its rows' noise. That takes more from a gamma's observed curvature
        # than from its expected one, however many levels there are.
        if self.problem.fixed_df and family.has_dispersion and not family.has_corner:
            return family.observed_information(self.eta, self.outcome)
        return family.information(self.eta, self.outcome)

    @cached_property
    def _roots(self) -> Floats:
        return np.sqrt(self.information.clip(0))

    def scale(self, rank: int, weights_are_counts: bool = False) -> float:
        """Return the model's variance of a slope per unit of information, after so many columns.

        Sampling weights are taken at a mean of 1, unless all are to be counts, as they are in R.
        """
        total = max(self.outcome.total_weight, self.outcome.n_rows)
        if self.outcome.has_sampling_weights and not weights_are_counts:
            total = self.outcome.n_rows
        counted = replace(self.outcome, total_weight=total)
        levels = self.problem.levels
        df = rank + self.problem.fixed_df + (0 if levels is None else levels.variances.df)
        has_intercept = self.problem.fixed_df > 0
        return dispersion_at(self.family, self.eta, counted, df, has_intercept) / total

    def _slopes_after(self, moves: Floats) -> Floats:
        etas = (self.eta + moves)[:, None]
        self.family.evaluate(etas, self.outcome)
        return etas[:, 0]

    def times(self, lines: Floats) -> Floats:
        """Return the Hessian times each line, in memory linear in the rows."""
        if self.family.is_sum_over_rows:
            return lines * self.information
        lengths = _step_lengths(lines, _FIRST_STEP)
        moves = lengths * lines
        return (self._slopes_after(moves) - self._slopes_after(-moves)) / (2 * lengths)

    def _unshrunk(self, lines: Floats, power: float) -> Floats:
        """Give lines back the part of their means by level that a random intercept has taken.

        A power of 1 gives back all, and one of 0.5 decorrelates the rows (Fuller and Battese 1973).
        """
        levels = self.problem.levels
        if levels is None or not levels.ridge.any():
            return lines
        totals = levels.indicators.totals(self.information)
        gains = ((1 + totals / levels.ridge) ** power - 1) * reciprocal(totals)
        restored = lines.copy()
        sums = levels.indicators.sums(lines * self.information)
        levels.indicators.add_times(gains[:, None] * sums, restored)
        return restored

    def along(self, line: Floats) -> float:
        """Return the information along one line."""
        return float(self._unshrunk(line[None], 1)[0] @ self.times(line[None])[0])

    def whitened(self, lines: Floats) -> Floats:
        """Return values whose squares share out each line's information among the rows."""
        if self.family.is_sum_over_rows:
            return self._unshrunk(lines, 0.5) * self._roots
        return self.times(lines) * reciprocal(self._roots)

    def scores(self, lines: Floats) -> Floats:
        """Return each row's own part in the loss's slope along each line."""
        if self.family.is_sum_over_rows:
            return self._unshrunk(lines, 1) * self.slopes
        return self.family.score_residuals(self.eta, self.outcome, lines)

    def log_determinant_slopes(self, axes: Iterable[Floats]) -> Floats:
        """Return the gradient in `eta` of the log determinant of the information.

        `axes` are batches of lines that span the model, each with an information of 1.
        """
        total = np.zeros(len(self.slopes))
        if not self.family.is_sum_over_rows:
            for lines in axes:
                lengths = _step_lengths(lines, _SECOND_STEP)
                moves = lengths * lines
                bends = self._slopes_after(moves) + self._slopes_after(-moves) - 2 * self.slopes
                total += (bends / lengths**2).sum(axis=0)
            return total
        for lines in axes:
            total += np.einsum("ki,ki->i", lines, lines)
        total += sum(reach for _, reach in self.level_reaches())
        step = np.full(len(total), _SECOND_STEP / 10)
        return total * (self.moved(step).information - self.moved(-step).information) / (2 * step)

    def level_reaches(self) -> Iterator[tuple[Indices, Floats]]:
        """Yield each fixed factor's codes, and its leverage on a row per unit of information."""
        for grouping in self.outcome.groupings:
            if not grouping.is_random:
                totals = np.bincount(grouping.codes, self.information).astype(float)
                yield grouping.codes, reciprocal(totals)[grouping.codes]

    @cached_property
    def _system(self) -> LevelSystem:
        levels = self.problem.levels
        assert levels is not None
        return LevelSystem(levels.indicators, self.information, levels.ridge, is_used_often=True)

    def within(self, lines: Floats) -> Floats:
        """Return the lines after the levels' effects have followed them. It may change `lines`."""
        levels = self.problem.levels
        if levels is None:
            return lines
        sizes = np.abs(lines).max(axis=1)
        for _ in range(_MOST_SWEEPS):
            effects = self._system.solve(levels.indicators.sums(self.times(lines)))
            levels.indicators.add_times(-effects, lines)
            # Otherwise the rows' information only bounds the Hessian, so the step falls short.
            if self.family.is_sum_over_rows or (np.abs(effects) <= _SETTLED * sizes).all():
                return lines
        names = listing(grouping.name for grouping in self.outcome.groupings)
        raise PenregError(f"The effects of {names} cannot be told apart. Merge rare levels.")


class Variables:
    """The standardized columns that can have an effect, the ones first, around one fit.

    Its methods number them by position, and yield lines in batches.
    """

    def __init__(self, fit: Expansion) -> None:
        problem = fit.problem
        self.fit = fit
        self._matrix = Standardized(problem.matrix, problem.scaling)
        is_usable = problem.penalty.lower < problem.penalty.upper
        is_usable[0] &= all(grouping.is_random for grouping in problem.outcome.groupings)
        #: Which of the solver's variables they are. Variable j + 1 is column j of X.
        self.index = np.flatnonzero(is_usable)
        self._has_gram = fit.family.is_sum_over_rows and not fit.outcome.groupings

    def _batches(self, count: int) -> list[slice]:
        size = max(_ENTRIES_PER_BATCH // max(self._matrix.shape), _FEWEST_PER_BATCH)
        return [slice(begin, begin + size) for begin in range(0, count, size)]

    def _as_lines(self, values: Floats) -> Floats:
        lines = self.fit.within(values)
        lines[:, self.fit.outcome.weights == 0] = 0
        return lines

    def lines(self, combinations: Any, among: Indices | slice = slice(None)) -> Iterator[Floats]:
        """Yield the lines of rows of coefficients, which may be sparse."""
        for rows in self._batches(combinations.shape[0]):
            batch = combinations[rows]
            coefficients = np.zeros((batch.shape[0], self._matrix.shape[1]))
            is_dense = isinstance(batch, np.ndarray)
            coefficients[:, self.index[among]] = batch if is_dense else batch.toarray()
            yield self._as_lines(self._matrix.times(coefficients))

    def line(self, combination: Floats) -> Floats:
        return np.asarray(next(self.lines(combination[None]))[0])

    def _own_lines(self, positions: Indices) -> Iterator[Floats]:
        """Yield the lines of single variables, given in order, which takes no product."""
        for batch in self._batches(len(positions)):
            yield self._as_lines(self._matrix.vectors(self.index[positions[batch]]))

    def products(self, vectors: Floats) -> Floats:
        return self._matrix.transpose_times(vectors)[:, self.index]

    def squares(self, weights: Floats) -> Floats:
        return self._matrix.squares(weights)[self.index]

    def information(self) -> Floats:
        if self._has_gram:
            gram = self._matrix.gram(self.fit.information)
            return gram if len(gram) == len(self.index) else gram[np.ix_(self.index, self.index)]
        rows = self.information_rows(np.arange(len(self.index)))
        return (rows + rows.T) / 2

    def diagonal(self) -> Floats:
        if self._has_gram:
            return self.squares(self.fit.information)
        batches = self._own_lines(np.arange(len(self.index)))
        return np.array([self.fit.along(line) for lines in batches for line in lines])

    def information_rows(self, positions: Indices) -> Floats:
        rows = [self.products(self.fit.times(lines)) for lines in self._own_lines(positions)]
        return np.concatenate([np.zeros((0, len(self.index))), *rows])

    def information_among(self, positions: Indices) -> Floats:
        """Return a block of the information, without a pass over the other columns."""
        index = self.index[positions]
        used = np.union1d(0, index)
        part = self._matrix.columns(used)
        rows = [part.transpose_times(self.fit.times(lines)) for lines in self._own_lines(positions)]
        block = np.concatenate([np.zeros((0, len(used))), *rows])[:, used.searchsorted(index)]
        return (block + block.T) / 2
