"""One pass over the chunks of a Dask array: read each once, check it, and do every job on it."""

import functools
import threading
import uuid
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import dask.base
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef
from scipy import sparse

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.matrices.base import DataChanged, Matrix, Sums, add_sums, origin_from_sample
from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse
from penreg.parallel import as_worker, single_threaded_blas

#: The most bytes of chunks that are ever joined side by side.
LARGEST_BAND = 2**31
_SAMPLED_ROWS = 32
_ENTRIES_PER_SLAB = 2**16
_MERGED_AT_ONCE = 4

Work = Callable[[Matrix, Any], Sums]
Slots = dict[Hashable, Sums]


class Held:
    """A value that Dask must not look into."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def itself(self) -> "Held":
        return self


class Graph:
    """Tasks on top of a Dask graph. `dask.delayed` would walk that whole graph for each of them."""

    def __init__(self, base: Mapping[Any, Any]) -> None:
        self.tasks = dict(base)
        self._token = uuid.uuid4().hex

    def add(self, name: str, function: Callable[..., Any], *args: Any) -> TaskRef:
        key = (f"penreg_{name}-{self._token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *(List(*a) if type(a) is list else a for a in args))
        return TaskRef(key)

    def compute(self, results: list[TaskRef]) -> list[Any]:
        return Delayed(self.add("results", list, results).key, self.tasks).compute()


class Job(NamedTuple):
    """`work(tile, per_row)` on the chunks of one band of rows in some strips of columns.

    The results of jobs with the same `slot` are added up before they come back.
    """

    band: int
    strips: range
    slot: Hashable
    work: Work
    #: A `Held`, or the cluster's future of one.
    per_row: Any


class _Findings(NamedTuple):
    sums: dict[tuple[int, Hashable], Sums]
    checksums: dict[tuple[int, int], int]


class Chunks:
    """The chunks of a Dask array that hold any entry, and what the first pass learned of them."""

    def __init__(self, array: Any, near_zero: bool) -> None:
        heights, widths = map(np.array, array.chunks)
        chunks = array.to_delayed()[np.ix_(heights > 0, widths > 0)]
        self._tasks = dict(chunks.flat[0].dask) if chunks.size else {}
        self._keys = [[TaskRef(chunk.key) for chunk in band] for band in chunks]
        self.heights = heights[heights > 0]
        self.widths = widths[widths > 0]
        # A cluster keeps persisted chunks only while their array lives.
        self._array = array
        self._checksums: dict[tuple[int, int], int] = {}
        self._origins: dict[int, Floats | None] = (
            {} if near_zero else dict.fromkeys(range(len(self.widths)))
        )

    @functools.cached_property
    def origin(self) -> Floats | None:
        if len(self._origins) < len(self.widths):
            strips = (range(j, j + 1) for j in range(len(self.widths)))
            self.run([[Job(0, strip, None, lambda *_: (), Held(None)) for strip in strips]])
        return _side_by_side([self._origins[j] for j in range(len(self.widths))], self.widths)

    def run(self, questions: list[list[Job]]) -> list[Slots]:
        """Return, for each list of jobs, the sums in its slots."""
        jobs_at = defaultdict(list)
        for number, jobs in enumerate(questions):
            for job in jobs:
                jobs_at[job.band, job.strips].append(job._replace(slot=(number, job.slot)))
        answers: list[Slots] = [{} for _ in questions]
        if not jobs_at:
            return answers
        # A strip's origin comes from its first chunk, in the same pass that first needs it.
        unsampled = {j for _, strips in jobs_at for j in strips} - self._origins.keys()
        graph = Graph(self._tasks)
        sampled = {j: graph.add("origin", _sample_origin, self._keys[0][j]) for j in unsampled}
        keys = [graph.add("visit", *self._task(jobs, sampled)) for jobs in jobs_at.values()]
        while len(keys) > 1:
            starts = range(0, len(keys), _MERGED_AT_ONCE)
            keys = [graph.add("merge", _merged, keys[at : at + _MERGED_AT_ONCE]) for at in starts]
        with single_threaded_blas():
            findings, *origins = graph.compute([*keys, *sampled.values()])
        self._require_unchanged(findings.value.checksums)
        self._origins |= {j: origin.value for j, origin in zip(sampled, origins, strict=True)}
        for (number, slot), sums in findings.value.sums.items():
            answers[number][slot] = sums
        return answers

    def _task(self, jobs: list[Job], sampled: dict[int, Any]) -> tuple[Any, ...]:
        band = jobs[0].band
        strips = jobs[0].strips
        height = int(self.heights[band])
        widths = self.widths[strips]
        size = height * int(widths.sum()) * self._array.itemsize
        if len(strips) > 1 and size > LARGEST_BAND:
            raise PenregError(
                f"This fit needs whole rows, but a chunk of X is {height:,} rows high, so the "
                f"chunks side by side take {size / 1e9:,.1f} GB. Store X in chunks of fewer rows, "
                "or open it so, as with chunks=(100_000, -1)."
            )
        works = [(job.slot, job.work) for job in jobs]
        visit = functools.partial(_visit, works, band, strips, height, widths)
        origins = [sampled[j] if j in sampled else Held(self._origins[j]) for j in strips]
        chunks = [self._keys[band][j] for j in strips]
        return visit, chunks, origins, [job.per_row for job in jobs]

    def _require_unchanged(self, checksums: dict[tuple[int, int], int]) -> None:
        for (band, strip), checksum in sorted(checksums.items()):
            if self._checksums.setdefault((band, strip), checksum) != checksum:
                top = self.heights[:band].sum()
                left = self.widths[:strip].sum()
                raise DataChanged.at(f"the chunk from row {top:,} and column {left:,}")


class Placements:
    """Sends values that have an entry per row to the cluster, if there is one.

    A frozen record, such as the response, is sent once and stays there for as long as it lives.
    """

    def __init__(self) -> None:
        self._futures: dict[tuple[int, str], list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Placements, ()

    def of(self, whole: Any, parts: Iterable[Any]) -> list[Any]:
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if client is None or whole is None:
            return list(map(Held, parts))
        key = (id(whole), client.id)
        if key in self._futures:
            return self._futures[key]
        from distributed import wait

        # Unlike scattered data, a task's result is made again if its worker is lost.
        futures = [client.submit(Held.itself, Held(part), pure=False) for part in parts]
        # Otherwise a pass could reach the scheduler before the tasks that it depends on.
        wait(futures)
        if is_dataclass(whole):
            self._futures[key] = futures
            weakref.finalize(whole, self._futures.pop, key, None)
        return futures


def _plain(chunk: Any) -> Any:
    if np.ma.isMA(chunk):
        return np.ma.filled(chunk.astype(float), np.nan)
    return chunk if sparse.issparse(chunk) else np.asarray(chunk)


def _sample_origin(chunk: Any) -> Held:
    rows = _plain(chunk)[:: max(1, chunk.shape[0] // _SAMPLED_ROWS)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return Held(origin_from_sample(rows) if len(rows) else None)


def _side_by_side(origins: list[Floats | None], widths: Iterable[int]) -> Floats | None:
    if all(origin is None for origin in origins):
        return None
    pairs = zip(origins, widths, strict=True)
    return np.concatenate([np.zeros(width) if at is None else at for at, width in pairs])


def _checksum(chunk: Any) -> int:
    """Return a number that changes if an entry does, whatever the chunk's order in memory."""
    if sparse.issparse(chunk):
        slabs = [chunk.data, chunk.indices, chunk.indptr]
    else:
        slabs = np.array_split(chunk, min(len(chunk), 1 + chunk.size // _ENTRIES_PER_SLAB))
    checksum = 0
    for slab in slabs:
        checksum = zlib.crc32(np.ascontiguousarray(slab).data, checksum)
    return checksum


def _tile(chunks: list[Any], origin: Floats | None) -> Matrix:
    values = chunks[0] if len(chunks) == 1 else np.hstack(chunks)
    if not sparse.issparse(values):
        return Dense(values, origin)
    if origin is not None:
        ones = sparse.csc_array(np.ones((values.shape[0], 1)))
        values = values - ones @ sparse.csc_array(origin[None])
    return Sparse.of(values, origin)


def _visit(
    works: list[tuple[Any, Work]],
    band: int,
    strips: range,
    height: int,
    widths: Indices,
    chunks: list[Any],
    origins: list[Held],
    per_row: list[Held],
) -> Held:
    chunks = list(map(_plain, chunks))
    if [chunk.shape for chunk in chunks] != [(height, width) for width in widths]:
        raise DataChanged.at("the size of a chunk")
    checksums = {(band, j): _checksum(chunk) for j, chunk in zip(strips, chunks, strict=True)}
    tile = _tile(chunks, _side_by_side([origin.value for origin in origins], widths))
    # Dask has a thread on every core already. Values that are not finite show in the sums.
    with as_worker(threading.Event()), np.errstate(all="ignore"):
        pairs = zip(works, per_row, strict=True)
        sums = {slot: work(tile, part.value) for (slot, work), part in pairs}
    return Held(_Findings(sums, checksums))


def _merged(parts: list[Held]) -> Held:
    merged = _Findings({}, {})
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts:
            merged.checksums.update(part.value.checksums)
            for slot, sums in part.value.sums.items():
                merged.sums[slot] = add_sums(merged.sums.get(slot), sums)
    return Held(merged)
