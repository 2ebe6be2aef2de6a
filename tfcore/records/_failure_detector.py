"""Detects that an uncaught exception is ending the process, without installing any hook."""

import sys
import threading
from collections.abc import Callable
from types import FrameType

__all__ = ["make_failure_detector"]


def make_failure_detector() -> Callable[[], bool]:
    """Return a function that reports whether the program has failed since this call."""
    exception_id, worker_frame = _get_last_exception_id(), _find_worker_frame()

    def has_failed() -> bool:
        # `multiprocessing` catches a worker's exception, and keeps its exit code only in a local.
        has_worker_failed = worker_frame is not None and worker_frame.f_locals.get("exitcode")
        return bool(has_worker_failed) or _get_last_exception_id() != exception_id

    return has_failed


def _get_last_exception_id() -> int:
    # In an interactive session, an uncaught exception does not end the program.
    return 0 if hasattr(sys, "ps1") else id(getattr(sys, "last_exc", None))


def _find_worker_frame() -> FrameType | None:
    """Return the frame that runs the target of this `multiprocessing` worker, if it is one."""
    module = sys.modules.get("multiprocessing.process")
    if module is None or module.parent_process() is None:
        return None
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_code.co_qualname != "BaseProcess._bootstrap":
        frame = frame.f_back
    return frame
