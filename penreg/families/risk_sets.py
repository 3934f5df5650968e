"""Sums over the rows at risk at each event time, made by addition alone.

Subtracting the rows that have left from a running total loses every digit once risks differ by
1e16. So each row's span of times is cut into at most two pieces that begin at shared anchors: the
start of its stratum, or the roundest binary position inside the span. Running sums outwards from
each anchor then serve every row.
"""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.simd.compiled import kernel


class RiskSets:
    """Event times, ordered by stratum and then time. Row i is at risk at `first[i]:last[i]`."""

    def __init__(self, start: Floats | None, stop: Floats, strata: Indices, is_event: Mask) -> None:
        moments = np.unique(stop[is_event])
        # Count the moments up to each end of a row's span.
        last = np.searchsorted(moments, stop, side="right")
        opening = np.zeros(len(stop), dtype=np.intp)
        first = opening if start is None else np.searchsorted(moments, start, side="right")
        self.times = moments
        self.strata = np.zeros(len(moments), dtype=np.intp)
        if strata.any():
            width = len(moments) + 1
            bases = strata * width
            # `np.unique` hashes integers, which takes ten times as long.
            keys = np.sort((bases + last)[is_event])
            keys = keys[np.diff(keys, prepend=-1) > 0]
            self.times = moments[keys % width - 1]
            self.strata = keys // width
            opening = np.searchsorted(keys, bases, side="right")
            first = opening if start is None else np.searchsorted(keys, bases + first, side="right")
            last = np.searchsorted(keys, bases + last, side="right")
        self.first = first
        self.last = last
        self._lay_out_cells(opening)

    def _lay_out_cells(self, opening: Indices) -> None:
        first, last = self.first, self.last
        is_late = (first > opening) & (last > first)
        if is_late.any():
            # The bits below the highest in which the two ends differ.
            low_bits = np.maximum(np.frexp(first ^ (last - 1))[1] - 1, 0)
            anchor = np.where(is_late, (last - 1) >> low_bits << low_bits, first)
            # Even run numbers go forward in time from their anchor, odd ones back.
            runs = np.array([2 * anchor, 2 * anchor + 1])
            lengths = np.array([last - anchor, anchor - first])
        else:
            runs, lengths = 2 * first[None], (last - first)[None]
        sizes = np.zeros(2 * len(self.times) + 2, dtype=np.intp)
        np.maximum.at(sizes, runs.ravel(), lengths.ravel())
        begins = np.cumsum(sizes) - sizes
        run = np.repeat(np.arange(len(sizes)), sizes)
        step = np.arange(len(run)) - begins[run]
        time_of_cell = np.where(run % 2 == 0, run // 2 + step, run // 2 - 1 - step)
        cell_of_row = np.where(lengths > 0, begins[runs] + lengths - 1, len(run))
        self._cells = (cell_of_row, step == 0, time_of_cell)

    def total_at_risk(self, per_row: Floats) -> Floats:
        """Return, for each vector of row values, the sum over each time's risk set."""
        totals = np.zeros((len(per_row), len(self.times)))
        spread(per_row, *self._cells, True, totals)
        return totals

    def exposure(self, per_time: Floats) -> Floats:
        """Return, for each vector of time values, the sum over each row's time at risk."""
        totals = np.zeros((len(per_time), len(self.last)))
        spread(per_time, *self._cells, False, totals)
        return totals

    def highest_at_risk(self, values: Floats) -> Indices:
        """Return the row with the highest value in each time's risk set."""
        cell_of_row, is_first_of_run, time_of_cell = self._cells
        order = np.argsort(values)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        cells = np.zeros(len(time_of_cell) + 1, dtype=np.intp)
        for piece in cell_of_row:
            np.maximum.at(cells, piece, ranks)
        # Lowering each run below the one before lets one running maximum serve them all.
        drops = np.cumsum(is_first_of_run) * len(order)
        running = np.maximum.accumulate((cells[:-1] - drops)[::-1])[::-1] + drops
        highest = np.zeros(len(self.times), dtype=np.intp)
        np.maximum.at(highest, time_of_cell, running)
        return order[highest]

    def linked_sets(self, is_counted: Mask) -> Indices:
        """Number the sets of rows that chains of shared risk sets link; -1 for a row in none."""
        is_at_risk = is_counted & (self.last > self.first)
        first, final = self.first[is_at_risk], self.last[is_at_risk] - 1
        size = len(self.times)
        staying = np.cumsum(np.bincount(first, minlength=size) - np.bincount(final, minlength=size))
        set_of_time = np.append(0, np.cumsum(staying == 0))
        return np.where(is_at_risk, set_of_time[self.first], -1)


@kernel
def spread(
    values: Floats,
    sources: Indices,
    first_of_run: Mask,
    targets: Indices,
    forward: bool,
    out: Floats,
) -> None:
    """Sum each row of `values` between data rows and event times, through runs of cells.

    Data row i enters the cells `sources[:, i]`, and cell c stands for time `targets[c]`. Forward,
    a time gets every data row that enters its run at or after its cell. Otherwise, the transpose.
    """
    cells = np.empty(len(targets) + 1)
    for row in range(len(values)):
        given, result, running = values[row], out[row], 0.0
        for cell in range(len(cells)):
            cells[cell] = 0.0
        if forward:
            for piece in range(len(sources)):
                for i in range(len(given)):
                    cells[np.uintp(sources[piece, i])] += given[i]
            for cell in range(len(targets) - 1, -1, -1):
                running += cells[cell]
                result[np.uintp(targets[cell])] += running
                if first_of_run[cell]:
                    running = 0.0
        else:
            for cell in range(len(targets)):
                if first_of_run[cell]:
                    running = 0.0
                running += given[np.uintp(targets[cell])]
                cells[cell] = running
            for piece in range(len(sources)):
                for i in range(len(result)):
                    result[i] += cells[np.uintp(sources[piece, i])]
