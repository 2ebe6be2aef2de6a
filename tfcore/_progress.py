"""A progress bar for passes over entire datasets."""

import sys
import threading
import time
from typing import Any, Self

__all__ = ["Progress"]

_DELAY_SECONDS = 2.0


class Progress:
    """A context manager that draws a bar once it has run for two seconds, if stderr is a terminal.

    Any thread may call `update`. tqdm is imported only when the bar appears.
    """

    def __init__(self, description: str, total: int | None = None, unit: str = "B") -> None:
        self._options = {"desc": description, "total": total, "unit": unit}
        self._start_time, self._count = time.monotonic(), 0
        self._lock = threading.RLock()
        self._bar: Any = None
        try:
            self._is_enabled = sys.stderr.isatty()
        except AttributeError, ValueError:  # stderr is None or closed
            self._is_enabled = False

    def update(self, count: int) -> None:
        """Add `count` units of completed work."""
        if not self._is_enabled:
            return
        with self._lock:
            self._count += count
            if self._bar is not None:
                self._bar.update(count)
            elif self._is_enabled and time.monotonic() - self._start_time >= _DELAY_SECONDS:
                self._bar = self._create_bar()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_enabled = False
        with self._lock:
            if self._bar is not None:
                self._bar.close()

    def _create_bar(self) -> Any:
        from tqdm import tqdm

        # By default tqdm starts a monitor thread and creates a multiprocessing lock, which fixes
        # the start method of the entire process.
        bar_class: Any = type("ProgressBar", (tqdm,), {"monitor_interval": 0})
        bar_class.set_lock(threading.RLock())
        return bar_class(initial=self._count, unit_scale=True, leave=False, **self._options)
