"""What the solver may ask of a design matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.parallel import Result, Task, check_cancelled, free_threads, thread_map

Sums = tuple[Any, ...]

#: Linear predictors on this many rows stay in cache.
TILE_ROWS = 4096
# Products are corrected for the means afterwards, which loses (mean / spread)^2 in accuracy.
_LARGEST_MEAN_TO_SPREAD = 30.0
_FAR_IN_ANY_SAMPLE = 300.0
_COLUMNS_PER_PRODUCT = 48


class DataChanged(PenregError):
    """A second read of data on disk gave other values than the first."""

    @classmethod
    def at(cls, place: str) -> "DataChanged":
        return cls(
            f"The data has changed since it was first read, in {place}, and this call needs it. "
            "Fit again. If Dask gives other values or another order each time, as after a "
            "shuffle, write the data to disk first."
        )


class Stored(NamedTuple):
    """Some rows as kernels read them: `dense`, or else compressed lines as in CSR or CSC.

    `begins` and `places` are SciPy's `indptr` and `indices`.
    """

    dense: Floats = np.zeros((0, 0))
    begins: Indices = np.zeros(0, dtype=np.intp)
    places: Any = np.zeros(0, dtype=np.int32)
    data: Floats = np.zeros(0)
    lines_are_rows: bool = True


class Matrix(ABC):
    """An n x p matrix of numbers, less `origin` in each row.

    Stacks of vectors are rows: `times` takes (q, p) and returns (q, n).
    """

    shape: tuple[int, int]
    #: Subtracted from columns whose mean dwarfs their spread; None if no column needs it.
    origin: Floats | None = None
    is_sparse = False
    #: A pass reads from disk or a cluster, so the solver makes as few as it can.
    passes_are_costly = False
    #: Whole columns are too long to fetch, so every column is worked on where it lies.
    split_by_rows = False
    #: Where passes are costly, how many products with every column one fit has memory for.
    vectors_per_pass = 0

    @property
    def stored(self) -> int:
        """The number of entries that one pass reads."""
        return self.shape[0] * self.shape[1]

    @abstractmethod
    def times(self, coefficients: Floats) -> Floats:
        """Return `coefficients @ X.T`, as a new C-ordered array."""

    @abstractmethod
    def transpose_times(self, vectors: Floats) -> Floats:
        """Return `vectors @ X`."""

    @abstractmethod
    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the weighted sums of each column and of its square."""

    @abstractmethod
    def cross(
        self, weights: Floats, centre: Floats, scale: Floats, Y: Floats, rough: bool = False
    ) -> Floats:
        """Return `Z.T @ diag(weights) @ Z`, for `Z = [1, (X - centre) * scale, Y.T]`.

        `rough` allows single precision.
        """

    def crosses(self, sets: Indices, weights: Floats, centre: Floats) -> Floats:
        """Return the products of `X - centre` within each row of `sets`, which lists columns."""
        size = sets.shape[1]
        nothing = np.zeros((0, len(weights)))

        def within(some: Indices) -> Floats:
            at = some.ravel()
            whole = self.columns(at).cross(weights, centre[at], np.ones(len(at)), nothing)[1:, 1:]
            return np.einsum("gigj->gij", whole.reshape(len(some), size, len(some), size))

        step = max(1, _COLUMNS_PER_PRODUCT // size)
        return np.concatenate(thread_map(within, np.split(sets, range(step, len(sets), step))))

    @abstractmethod
    def columns(self, index: Indices) -> "Matrix":
        """Return these columns, in memory unless the matrix is split by rows."""

    @abstractmethod
    def rows(self, index: Indices) -> "Matrix":
        """Return these rows, given in increasing order."""

    def to_array(self) -> Floats:
        """Return the entries. Only for a few columns or rows at a time."""
        raise NotImplementedError

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, in_tiles: bool = True
    ) -> Sums:
        """Return the sum of `function(X[rows], per_row[rows], *args)` over slices of the rows.

        `function` gets an in-memory matrix and returns a tuple of arrays. It runs where the rows
        are, so only the sums travel. `in_tiles` keeps the slices small enough for the cache.
        """
        return function(self, per_row, *args)

    def in_one_piece(self) -> Stored | None:
        """Return a matrix in memory as it lies, if `sum_over_stored` would not cut it."""
        return None

    def sum_over_stored(self, function: Callable[[Stored, slice], Sums]) -> Sums:
        """Return the sum of `function(X[rows], rows)` over long slices of a matrix in memory."""
        raise NotImplementedError

    def fingerprint(self) -> Floats | None:
        """Return a number per column that changes if an entry does; None if none can change."""
        return self.transpose_times(np.random.default_rng(0).random((1, self.shape[0])) + 0.5)[0]

    def in_parallel(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None
    ) -> list[Result]:
        """Run several fits that all read this matrix."""
        return thread_map(function, tasks, n_threads)


def add_sums(total: Sums | None, part: Sums) -> Sums:
    return part if total is None else tuple(a + b for a, b in zip(total, part, strict=True))


def sum_in_threads(function: Callable[[Task], Sums], tasks: Sequence[Task]) -> Sums:
    """Return the sum of `function` over the tasks, holding one running total a thread."""

    def sum_share(share: Sequence[Task]) -> Any:
        total = None
        for task in share:
            check_cancelled()
            total = add_sums(total, function(task))
        return total

    if len(tasks) == 1:
        return function(tasks[0])
    threads = min(free_threads(), len(tasks))
    shares = thread_map(sum_share, [tasks[k::threads] for k in range(threads)])
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True))


def even_slices(length: int, step: int) -> list[slice]:
    """Cut `length` into near-equal slices of at most `step`, as many for each thread."""
    if length <= step:
        return [slice(None)]
    threads = free_threads()
    count = min(length, -(-length // (step * threads)) * threads)
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def origin_from_sample(rows: Any) -> Floats | None:
    """Return a value from each column that lies far from zero, and 0 for the others.

    Taking a real entry turns a constant column into exact zeros.
    """
    # NumPy takes the least of short columns several times quicker if rows are contiguous.
    rows = np.ascontiguousarray(rows)
    # Each half is also judged alone, since one stray value may be held out or have no weight.
    halves = rows[: (len(rows) + 1) // 2], rows[len(rows) // 2 :]
    with np.errstate(invalid="ignore"):
        lows = np.array([half.min(axis=0) for half in halves], dtype=float)
        highs = np.array([half.max(axis=0) for half in halves], dtype=float)
        first_is_far, last_is_far = (highs > lows) & (
            np.abs(lows) > _FAR_IN_ANY_SAMPLE * (highs - lows)
        )
        low = lows.min(axis=0)
        high = highs.max(axis=0)
        # Most of a sample's range is about four standard deviations.
        first_is_far |= np.abs(low + high) / 2 > _LARGEST_MEAN_TO_SPREAD * (high - low) / 4
    if not (first_is_far | last_is_far).any():
        return None
    return np.where(first_is_far, rows[0], np.where(last_is_far, rows[-1], 0.0)).astype(float)
