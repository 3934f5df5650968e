"""Run tasks on threads, within the user's limits, and stop them on Ctrl-C."""

import contextvars
import ctypes
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

import numpy as np

from penreg import blas
from penreg.errors import PenregError

Given = ParamSpec("Given")
Task = TypeVar("Task")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


#: 1 while some thread is at work in Python, as far as `simd.turns` knows.
TURN = ctypes.c_int64(0)
_SECONDS_BETWEEN_CHECKS = 0.1


class _ThisThread(threading.local):
    #: Set while this thread is one of several at work.
    cancelled: threading.Event | None = None
    #: Set once nobody waits for what this thread works on.
    abandoned: threading.Event | None = None
    #: How many threads the call that this thread is in may use.
    limit: int | None = None


_this_thread = _ThisThread()


class Cancelled(BaseException):
    """Ends a task whose sibling has failed or been interrupted."""


def check_cancelled() -> None:
    """Give a long task the chance to stop."""
    for event in (_this_thread.cancelled, _this_thread.abandoned):
        if event is not None and event.is_set():
            raise Cancelled


def interruptibly(is_long: bool, work: Callable[[], Result]) -> Result:
    """Return `work()`. If one kernel of it may be long, wait for it from outside.

    Ctrl-C cannot reach a thread within a kernel. The work then ends by itself, at its next check.
    """
    if not is_long or _this_thread.abandoned is not None:
        return work()
    cancelled = _this_thread.cancelled
    limit = _this_thread.limit
    abandoned = threading.Event()
    future: Future[Result] = Future()

    def work_aside() -> Result:
        _this_thread.cancelled = cancelled
        _this_thread.abandoned = abandoned
        # Some BLAS libraries have a setting for each thread.
        with limited_threads(limit):
            return work()

    # A daemon does not hold up the end of the program.
    in_context = contextvars.copy_context().run
    try:
        threading.Thread(target=in_context, args=(_settle, future, work_aside), daemon=True).start()
    except RuntimeError:  # The system has no thread to give.
        return work()
    try:
        while not wait([future], _SECONDS_BETWEEN_CHECKS).done:
            check_cancelled()
    finally:
        abandoned.set()
    return future.result()


def thread_count(n_jobs: Any) -> int | None:
    """Check a user's `n_jobs`. As in scikit-learn, -1 is every core and -2 is all but one.

    None stands for as many threads as are free and worth starting.
    """
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, int | np.integer) or isinstance(n_jobs, bool) or n_jobs == 0:
        raise PenregError(
            f"n_jobs must be a number of threads, -1 for every core, -2 for all but one, or None, "
            f"not {n_jobs!r}."
        )
    return int(n_jobs) if n_jobs > 0 else None


def free_threads() -> int:
    """Return how many threads a task started from here may use."""
    if _this_thread.cancelled is not None:
        return 1
    return _this_thread.limit or _default_limit()


def _default_limit() -> int:
    """Follow the limits that users and joblib set for numerical libraries."""
    limits = [CORES, *blas.users_limits()]
    # The variable may list a count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        limits.append(int(outermost))
    return min(limits)


@contextmanager
def as_worker(cancelled: threading.Event) -> Iterator[None]:
    """Mark this thread as one of several at work: it starts no threads of its own."""
    before = _this_thread.cancelled
    _this_thread.cancelled = cancelled
    try:
        # Some BLAS libraries have a setting for each thread.
        with limited_threads(1):
            yield
    finally:
        _this_thread.cancelled = before
        TURN.value = 0


class limited_threads:
    """Use at most `n_jobs` threads from here on, and hold BLAS to one.

    Without `n_jobs`, the limit is that of the enclosing call, or else the user's general one.
    """

    def __init__(self, n_jobs: Any = None) -> None:
        self._wanted = thread_count(n_jobs)
        if n_jobs is not None and n_jobs < 0:
            self._wanted = max(1, CORES + 1 + int(n_jobs))

    def __enter__(self) -> None:
        self._enclosing = _this_thread.limit
        limit = min(self._wanted or self._enclosing or _default_limit(), CORES)
        if self._enclosing is None:
            blas.hold_to_one_thread()
        _this_thread.limit = limit

    def __exit__(self, *exception: object) -> None:
        _this_thread.limit = self._enclosing
        if self._enclosing is None:
            blas.release()


class single_threaded_blas(limited_threads):
    """`limited_threads` for work that has no `n_jobs` of its own. It is also a decorator."""

    def __call__(self, function: Callable[Given, Result]) -> Callable[Given, Result]:
        # With a frame of contextlib in between, warnings would point there and not to the user.
        @functools.wraps(function)
        def held(*arguments: Given.args, **options: Given.kwargs) -> Result:
            with limited_threads():
                return function(*arguments, **options)

        return held


def handed_out(tasks: deque[Task]) -> Iterator[Task]:
    """Yield tasks until none is left. Threads may share a deque, but not an iterator."""
    with suppress(IndexError):
        while True:
            yield tasks.popleft()


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(max_workers=4 * CORES, thread_name_prefix="penreg")


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def _offer(work: Callable[[], None]) -> Future[None]:
    """Offer work to the pool. If no thread takes it up, the future can still be cancelled."""
    future: Future[None] = Future()

    # The pool refuses once the main thread has ended, or if the system has no thread to give.
    with suppress(RuntimeError):
        _pool(os.getpid()).submit(_settle, future, work)
    return future


def thread_map(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None = None
) -> list[Result]:
    """Return `function` of each task, in order. The calling thread does its share."""
    free = free_threads()
    if n_threads == 1 and free > 1:
        # One thread was asked for, so the tasks may start none of their own.
        with as_worker(threading.Event()):
            return [function(task) for task in tasks]
    n_threads = min(n_threads or free, free, len(tasks))
    if n_threads <= 1:
        return [function(task) for task in tasks]

    results: list[Any] = [None] * len(tasks)
    positions = deque(range(len(tasks)))
    cancelled = threading.Event()

    def work() -> None:
        with as_worker(cancelled):
            try:
                for position in handed_out(positions):
                    check_cancelled()
                    results[position] = function(tasks[position])
            except Cancelled:
                cancelled.set()
            except BaseException:
                cancelled.set()
                raise

    with limited_threads():
        others = [_offer(work) for _ in range(n_threads - 1)]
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
    check_cancelled()
    return results


def _unlock_cached_properties() -> None:
    """Give each `cached_property` a new lock: a forked child may inherit one that is held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("penreg.")]
    classes = [
        kind for module in modules for kind in vars(module).values() if isinstance(kind, type)
    ]
    for kind in classes:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


# From Python 3.12 on, they have no lock.
if hasattr(os, "register_at_fork") and sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_unlock_cached_properties)
