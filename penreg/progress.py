"""A progress bar for long work in a terminal or a notebook, and silence elsewhere."""

import sys
import threading
import time
from typing import Any

_SECONDS_BEFORE_SHOWING = 1.0


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts finished steps, from any thread. `show=None` draws a bar once the work proves long."""

    def __init__(self, label: str, total: int, show: bool | None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._enabled = _someone_is_watching() if show is None else show
        self._show_from = time.monotonic() + (0 if show else _SECONDS_BEFORE_SHOWING)
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, steps: int = 1) -> None:
        if not self._enabled:
            return
        with self._lock:
            self._done += steps
            if self._bar is not None:
                self._bar.update(steps)
            elif time.monotonic() >= self._show_from:
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._label, total=self._total, initial=self._done, leave=False
                )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
