"""Hold BLAS to one thread, as its idle ones spin on the cores that ours need.

A library's setting belongs to the process or to each thread. Either way it comes back, because
the thread that lowers a setting is the one that restores it, and one that finds 1 does nothing.
"""

import functools
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from threadpoolctl import LibController, ThreadpoolController


class _Hold(NamedTuple):
    #: The settings that a thread found above 1.
    found: dict[LibController, int]
    ownership: ExitStack


_hold_by_thread: dict[int, _Hold] = {}
_lock = threading.RLock()


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _ownership() -> AbstractContextManager[object]:
    """Return a `limit` block on no library, which itself changes and restores nothing.

    From threadpoolctl 3.8 on, the first thread to change OpenBLAS shuts out all others until it
    leaves such a block.
    """
    return _controller().select(user_api=[]).limit()


def _is_threaded_by_default(library: LibController) -> bool:
    layer = getattr(library, "threading_layer", None)
    return library.internal_api != "blis" and layer not in ("disabled", "sequential")


def users_limits() -> list[int]:
    """Return the threads that each library may use, as they would be without penreg's holds."""
    limits = []
    with _lock:
        for library in filter(_is_threaded_by_default, _controller().lib_controllers):
            threads = library.num_threads
            if threads == 1:
                held = (hold.found.get(library, 1) for hold in _hold_by_thread.values())
                threads = max(held, default=1)
            if threads:
                limits.append(threads)
    return limits


def hold_to_one_thread() -> None:
    with _lock:
        settings = {library: library.num_threads for library in _controller().lib_controllers}
        found = {library: threads for library, threads in settings.items() if (threads or 1) > 1}
        if not found:
            return
        ownership = ExitStack()
        ownership.enter_context(_ownership())
        _hold_by_thread[threading.get_ident()] = _Hold(found, ownership)
        for library in found:
            library.set_num_threads(1)


def release() -> None:
    """Undo this thread's `hold_to_one_thread`."""
    with _lock:
        if hold := _hold_by_thread.pop(threading.get_ident(), None):
            with hold.ownership:
                _restore(hold.found)


def _restore(found: dict[LibController, int]) -> None:
    for library, threads in found.items():
        # Any other value is one that the user has set since.
        if library.num_threads == 1:
            library.set_num_threads(threads)


def _release_lost_threads() -> None:
    """Undo the holds of the threads that a fork has left behind."""
    for thread in _hold_by_thread.keys() - {threading.get_ident()}:
        with _ownership():
            _restore(_hold_by_thread.pop(thread).found)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_release_lost_threads
    )
