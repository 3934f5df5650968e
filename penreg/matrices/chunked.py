"""A Dask array. Each product is a pass over its chunks, which do the work as in-memory matrices."""

import copy
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix, Sums
from penreg.matrices.chunked_lockstep import Lockstep, current_lockstep
from penreg.matrices.chunked_passes import Chunks, Job, Placements, Slots, Work
from penreg.matrices.dense import Dense
from penreg.parallel import Result, Task

#: With up to this many columns, and at least as many rows, the work is split by rows.
NARROW = 1000
#: With more rows than this, whole columns are too long to fetch.
LONGEST_COLUMN = 500_000
_MOST_FITS_AT_ONCE = 32
# The solver holds several arrays the size of all the products that one pass returns.
_PRODUCTS_PER_PASS = 2**24
_ENTRIES_PER_FETCH = 2**23


def _slices(lengths: Any) -> list[slice]:
    edges = [0, *np.cumsum(lengths).tolist()]
    return [slice(begin, end) for begin, end in itertools.pairwise(edges)]


def _split(index: Indices, slices: list[slice]) -> list[Indices]:
    """Return the part of a sorted index within each slice, counted from the slice's start."""
    parts = np.split(index, np.searchsorted(index, [at.start for at in slices[1:]]))
    return [part - at.start for part, at in zip(parts, slices, strict=True)]


class Chunked(Matrix):
    """Some rows and columns of a Dask array, whose chunks lie in bands (across) and strips."""

    passes_are_costly = True

    def __init__(self, array: Any, near_zero: bool = True) -> None:
        self._chunks = Chunks(array, near_zero)
        n, p = map(int, array.shape)
        self.shape = (n, p)
        self.split_by_rows = p <= n and (p <= NARROW or n > LONGEST_COLUMN)
        self._bands = _slices(self._chunks.heights)
        self._strips = _slices(self._chunks.widths)
        # For each band, which of its rows are in this matrix, a bit each; None for all.
        self._row_bits: list[Any] = [None] * len(self._bands)
        self._columns: Indices | None = None
        self._placements = Placements()

    @property
    def origin(self) -> Floats | None:  # type: ignore[override]
        return self._chunks.origin if self._columns is None else None

    @property
    def vectors_per_pass(self) -> int:  # type: ignore[override]
        lockstep = current_lockstep()
        return _PRODUCTS_PER_PASS // (self.shape[1] * (lockstep.n_threads if lockstep else 1))

    def _pieces(self) -> list[tuple[range, slice]]:
        """Return the strips that are worked on together, and the columns that they are here."""
        if self.split_by_rows:
            return [(range(len(self._strips)), slice(0, self.shape[1]))]
        return [(range(j, j + 1), at) for j, at in enumerate(self._strips)]

    def _jobs(
        self,
        works: dict[range, Work],
        per_row: Any = None,
        by_band: bool = False,
        by_strip: bool = False,
    ) -> list[Job]:
        """Return jobs that add up `work(tile, per_row[rows])`, in slots of (band, strips)."""
        bands = {i: rows for i, rows in enumerate(self._bands) if rows.stop > rows.start}
        parts = (None if per_row is None else per_row[rows] for rows in bands.values())
        placed = dict(zip(bands, self._placements.of(per_row, parts), strict=True))
        return [
            Job(
                i,
                strips,
                (i if by_band else None, strips if by_strip else None),
                partial(_on_part, self._row_bits[i], self._columns, work),
                placed[i],
            )
            for strips, work in works.items()
            for i in bands
        ]

    def _pass(self, jobs: list[Job]) -> Slots:
        lockstep = current_lockstep()
        if lockstep and lockstep.matrix._chunks is self._chunks:
            return lockstep.ask(jobs)
        return self._chunks.run([jobs])[0]

    def _shared_pass(self, questions: list[Any]) -> list[Slots]:
        """Answer lists of jobs, and arrays of vectors, which are stacked for one large product."""
        stacks = [question for question in questions if isinstance(question, np.ndarray)]
        jobs = self._column_jobs(_transpose_times, np.vstack(stacks).T) if stacks else []
        others = [question for question in questions if isinstance(question, list)]
        products, *answers = self._chunks.run([jobs, *others])
        shares = [
            {slot: (sums[0][rows],) for slot, sums in products.items()}
            for rows in _slices(list(map(len, stacks)))
        ]
        return [(answers if isinstance(one, list) else shares).pop(0) for one in questions]

    def _column_jobs(self, work: Work, per_row: Floats) -> list[Job]:
        return self._jobs({strips: work for strips, _ in self._pieces()}, per_row, by_strip=True)

    def _side_by_side(self, sums: Slots, count: int) -> Floats:
        out = np.empty((count, self.shape[1]))
        for strips, columns in self._pieces():
            out[:, columns] = sums.pop((None, strips))[0]
        return out

    def times(self, coefficients: Floats) -> Floats:
        works: dict[range, Any] = {
            strips: partial(_times, coefficients[:, columns])
            for strips, columns in self._pieces()
            if coefficients[:, columns].any()
        }
        sums = self._pass(self._jobs(works, by_band=True))
        out = np.zeros((len(coefficients), self.shape[0]))
        for i, rows in enumerate(self._bands):
            out[:, rows] = sums.pop((i, None), (0.0,))[0]
        return out

    def transpose_times(self, vectors: Floats) -> Floats:
        lockstep = current_lockstep()
        if lockstep and lockstep.matrix is self and not self.split_by_rows:
            sums = lockstep.ask(vectors)
        else:
            sums = self._pass(self._column_jobs(_transpose_times, vectors.T))
        return self._side_by_side(sums, len(vectors))

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        sums, squares = self._side_by_side(self._pass(self._column_jobs(_moments, weights)), 2)
        return sums, squares

    def _sum(self, work: Work, per_row: Any) -> Sums:
        return self._pass(self._jobs({range(len(self._strips)): work}, per_row))[None, None]

    def cross(
        self, weights: Floats, centre: Floats, scale: Floats, Y: Floats, rough: bool = False
    ) -> Floats:
        return self._sum(partial(_cross, centre, scale, rough), np.vstack([weights, Y]).T)[0]

    def crosses(self, sets: Indices, weights: Floats, centre: Floats) -> Floats:
        if self.split_by_rows:
            return self._sum(partial(_crosses, sets, centre), weights)[0]
        crosses = []
        step = max(1, _ENTRIES_PER_FETCH // (self.shape[0] * sets.shape[1]))
        for some in np.split(sets, range(step, len(sets), step)):
            index = some.ravel()
            within = np.arange(some.size).reshape(some.shape)
            crosses.append(self.columns(index).crosses(within, weights, centre[index]))
        return np.concatenate(crosses)

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, in_tiles: bool = True
    ) -> Sums:
        if not self.split_by_rows:
            return function(self, per_row, *args)
        return self._sum(partial(_sum_over_rows, function, args, in_tiles), per_row)

    def columns(self, index: Indices) -> Matrix:
        if not self.split_by_rows:
            return Dense(self._fetch(index))
        view = copy.copy(self)
        view._columns = index if self._columns is None else self._columns[index]
        view.shape = (self.shape[0], len(index))
        return view

    def _fetch(self, index: Indices) -> Floats:
        """Return these columns, reading only the chunks that hold them."""
        pieces = self._pieces()
        order = np.argsort(index)
        held = _split(index[order], [columns for _, columns in pieces])
        places = _slices(list(map(len, held)))
        # For each piece that holds any: its strips, those columns, and where in `order` they go.
        wanted = [
            (strips, at, to)
            for (strips, _), at, to in zip(pieces, held, places, strict=True)
            if len(at)
        ]
        works: dict[range, Any] = {strips: partial(_entries, at) for strips, at, _ in wanted}
        tiles = self._pass(self._jobs(works, by_band=True, by_strip=True))
        out = np.empty((self.shape[0], len(index)), order="F")
        for (i, rows), (strips, _, to) in itertools.product(enumerate(self._bands), wanted):
            if rows.stop > rows.start:
                out[rows, order[to]] = tiles.pop((i, strips))[0]
        return out

    def to_array(self) -> Floats:
        return self._fetch(np.arange(self.shape[1]))

    def rows(self, index: Indices) -> "Chunked":
        view = copy.copy(self)
        parts = _split(index, self._bands)
        view._row_bits = []
        for height, bits, part in zip(self._chunks.heights, self._row_bits, parts, strict=True):
            mask = np.zeros(height, dtype=bool)
            mask[part if bits is None else _rows_in(bits)[part]] = True
            view._row_bits.append(np.packbits(mask))
        view._bands = _slices(list(map(len, parts)))
        view._placements = Placements()
        view.shape = (len(index), self.shape[1])
        return view

    def fingerprint(self) -> None:
        """Return nothing: every pass compares each chunk's checksum with the first one."""

    def in_parallel(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None
    ) -> list[Result]:
        if current_lockstep() or n_threads == 1:
            return list(map(function, tasks))
        n_threads = min(n_threads or _MOST_FITS_AT_ONCE, len(tasks))
        return Lockstep(self, self._shared_pass, n_threads).map(function, tasks)


def _rows_in(bits: Any) -> Indices:
    return np.flatnonzero(np.unpackbits(bits))


def _on_part(
    row_bits: Any, columns: Indices | None, work: Work, tile: Matrix, per_row: Any
) -> Sums:
    tile = tile if row_bits is None else tile.rows(_rows_in(row_bits))
    return work(tile if columns is None else tile.columns(columns), per_row)


def _times(coefficients: Floats, tile: Matrix, _: None) -> Sums:
    return (tile.times(coefficients),)


def _transpose_times(tile: Matrix, vectors: Floats) -> Sums:
    return (tile.transpose_times(vectors.T),)


def _moments(tile: Matrix, weights: Floats) -> Sums:
    return (np.array(tile.moments(weights)),)


def _cross(centre: Floats, scale: Floats, rough: bool, tile: Matrix, per_row: Floats) -> Sums:
    vectors = np.ascontiguousarray(per_row.T)
    return (tile.cross(vectors[0], centre, scale, vectors[1:], rough),)


def _crosses(sets: Indices, centre: Floats, tile: Matrix, weights: Floats) -> Sums:
    return (tile.crosses(sets, weights, centre),)


def _entries(index: Indices, tile: Matrix, _: None) -> Sums:
    return (tile.columns(index).to_array(),)


def _sum_over_rows(
    function: Callable[..., Sums],
    args: tuple[Any, ...],
    in_tiles: bool,
    tile: Matrix,
    per_row: Any,
) -> Sums:
    return tile.sum_over_rows(function, per_row, *args, in_tiles=in_tiles)
