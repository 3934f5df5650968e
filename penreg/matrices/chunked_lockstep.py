"""Run several fits side by side, so that one pass over the data answers all of them."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from penreg.parallel import (
    Cancelled,
    Result,
    Task,
    as_worker,
    free_threads,
    handed_out,
    single_threaded_blas,
)

_this_thread = threading.local()


def current_lockstep() -> "Lockstep | None":
    return getattr(_this_thread, "lockstep", None)


class Lockstep:
    """Tasks wait in `ask` until every thread does; `serve` then gets their questions together.

    `serve` runs on the thread that called `map`, which has the user's choice of Dask scheduler
    and receives Ctrl-C. A task must hold no lock while it asks, or the others never get there.
    """

    def __init__(self, matrix: Any, serve: Callable[[list[Any]], list[Any]], n_threads: int):
        self.matrix = matrix
        self.n_threads = n_threads
        self._serve = serve
        self._running = 0
        self._waiting: list[tuple[Any, Future[Any]]] = []
        # A question with the place for its answer, or a thread's last word: an error or None.
        self._messages: SimpleQueue[tuple[Any, Future[Any]] | BaseException | None] = SimpleQueue()
        self._cancelled = threading.Event()
        # More threads at work than cores would only add up their temporary arrays.
        self._cores = threading.Semaphore(free_threads())

    def ask(self, question: Any) -> Any:
        answer: Future[Any] = Future()
        self._messages.put((question, answer))
        self._cores.release()
        try:
            return answer.result()
        finally:
            self._cores.acquire()

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        results: list[Any] = [None] * len(tasks)
        positions = deque(range(len(tasks)))

        def work() -> None:
            _this_thread.lockstep = self
            failure = None
            try:
                with self._cores, as_worker(self._cancelled), suppress(Cancelled):
                    for position in handed_out(positions):
                        results[position] = function(tasks[position])
            except BaseException as error:
                failure = error
            self._messages.put(failure)

        with single_threaded_blas():
            try:
                for _ in range(self.n_threads):
                    threading.Thread(target=work, name="penreg-lockstep", daemon=True).start()
                    self._running += 1
                while self._running:
                    if failure := self._receive():
                        raise failure
                    if self._waiting and len(self._waiting) == self._running:
                        self._answer()
            finally:
                self._cancel()
        return results

    def _receive(self) -> BaseException | None:
        message = self._messages.get()
        if isinstance(message, tuple):
            self._waiting.append(message)
            return None
        self._running -= 1
        return message

    def _answer(self) -> None:
        for value in reversed(self._serve([question for question, _ in self._waiting])):
            self._waiting.pop()[1].set_result(value)

    def _cancel(self) -> None:
        """End the threads that are still running."""
        self._cancelled.set()
        while self._running:
            while self._waiting:
                self._waiting.pop()[1].set_exception(Cancelled())
            self._receive()
