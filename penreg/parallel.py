"""Run tasks on threads that do not fight BLAS for the cores, and stop them on Ctrl-C."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

from penreg.errors import require_count

Given = ParamSpec("Given")
Task = TypeVar("Task")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

#: 1 while some thread is at work in Python, as far as `lanes.turns` knows.
TURN = ctypes.c_int64(0)

_this_thread = threading.local()
_blas_lock = threading.Lock()
_blas_holders = 0
_blas_threads: list[int] = []


class Cancelled(BaseException):
    """Ends a task whose sibling has failed or been interrupted."""


def check_cancelled() -> None:
    """Give a long task the chance to stop."""
    cancelled = getattr(_this_thread, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise Cancelled


def thread_count(n_jobs: Any) -> int | None:
    """Check a user's `n_jobs`. None and -1 mean every core."""
    if n_jobs is None or n_jobs == -1:
        return None
    require_count("n_jobs", n_jobs, 1)
    return int(n_jobs)


def free_threads() -> int:
    """Return how many threads a task started from here may use."""
    return CORES if getattr(_this_thread, "cancelled", None) is None else 1


@contextmanager
def as_worker(cancelled: threading.Event) -> Iterator[None]:
    """Mark this thread as one of several at work: it starts no threads of its own."""
    before = getattr(_this_thread, "cancelled", None)
    _this_thread.cancelled = cancelled
    try:
        yield
    finally:
        _this_thread.cancelled, TURN.value = before, 0


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(max_workers=4 * CORES, thread_name_prefix="penreg")


class single_threaded_blas:
    """Hold BLAS to one thread, as its idle ones spin on the cores that ours need.

    The limit is process-wide, so the last holder out restores it.
    """

    def __call__(self, function: Callable[Given, Result]) -> Callable[Given, Result]:
        # With a frame of contextlib in between, warnings would point there and not to the user.
        @functools.wraps(function)
        def held(*arguments: Given.args, **options: Given.kwargs) -> Result:
            with self:
                return function(*arguments, **options)

        return held

    def __enter__(self) -> None:
        global _blas_holders
        with _blas_lock:
            if _blas_holders == 0:
                _blas_threads[:] = [library.num_threads for library in _blas_libraries()]
                for library in _blas_libraries():
                    library.set_num_threads(1)
            _blas_holders += 1

    def __exit__(self, *exception: object) -> None:
        global _blas_holders
        with _blas_lock:
            _blas_holders -= 1
            if _blas_holders == 0:
                for library, threads in zip(_blas_libraries(), _blas_threads, strict=True):
                    library.set_num_threads(threads)


def thread_map(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None = None
) -> list[Result]:
    """Return `function` of each task, in order. The calling thread does its share."""
    if n_threads == 1 and free_threads() > 1:
        # One thread was asked for, so the tasks may start none of their own.
        with as_worker(threading.Event()):
            return [function(task) for task in tasks]
    n_threads = min(n_threads or CORES, free_threads(), len(tasks))
    if n_threads <= 1:
        return [function(task) for task in tasks]

    results: list[Any] = [None] * len(tasks)
    positions = iter(range(len(tasks)))
    cancelled = threading.Event()

    def work() -> None:
        with as_worker(cancelled):
            try:
                for position in positions:
                    check_cancelled()
                    results[position] = function(tasks[position])
            except Cancelled:
                pass
            except BaseException:
                cancelled.set()
                raise

    with single_threaded_blas():
        others = [_pool(os.getpid()).submit(work) for _ in range(n_threads - 1)]
        try:
            work()
            for other in others:
                # One that has not yet woken would find nothing left to do.
                if not other.cancel():
                    other.result()
        except BaseException:
            cancelled.set()
            wait([other for other in others if not other.cancel()])
            raise
    return results
