"""Intercepts the file system calls that Python code makes, on all threads, to log or fail them."""

import contextlib
import errno
import io
import itertools
import os
import shutil
import sys
import threading

import tfcore

_TOOL_ID = 4
_FUNCTION_NAMES = {
    *("open", "close", "stat", "lstat", "fstat", "access", "scandir", "listdir", "mkdir"),
    *("fsync", "flock", "fchown", "fchmod", "ftruncate", "link", "replace", "unlink"),
}


def get_system_call_name(function):
    if getattr(function, "__module__", None) in ("posix", "fcntl"):
        return function.__name__ if function.__name__ in _FUNCTION_NAMES else None
    owner = getattr(function, "__objclass__", None) or type(getattr(function, "__self__", None))
    if owner is io.FileIO and function.__name__ in ("write", "close"):
        return function.__name__
    return None


@contextlib.contextmanager
def intercept_system_calls(callback):
    """Call `callback(name, first_argument)` before each system call of tfcore. It may raise."""
    state = threading.local()

    def on_call(code, _offset, function, first_argument):
        if not code.co_filename.startswith(tfcore.__path__[0]):
            return sys.monitoring.DISABLE
        name = get_system_call_name(function)
        if name and not getattr(state, "is_in_callback", False) and code.co_name != "__del__":
            state.is_in_callback = True
            try:
                callback(name, first_argument)
            finally:
                state.is_in_callback = False
        return None

    sys.monitoring.use_tool_id(_TOOL_ID, "system calls")
    sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.CALL, on_call)
    sys.monitoring.set_events(_TOOL_ID, sys.monitoring.events.CALL)
    try:
        yield
    finally:
        sys.monitoring.free_tool_id(_TOOL_ID)


def log_durability_calls(function):
    """Return each `fsync` with its file's type, and each `replace` with its source's name."""
    calls = []

    def log_call(name, argument):
        if name == "fsync":
            calls.append("sync directory" if os.path.isdir(argument) else "sync file")
        elif name == "replace":
            calls.append(f"rename {os.path.basename(argument)[1:].rsplit('.', 2)[0]}")

    with intercept_system_calls(log_call):
        function()
    return [call for call, _ in itertools.groupby(calls)]


def iter_failed_runs(source, function):
    """Run `function(copy_of_source)` once for each system call that can fail, then normally.

    Yield the directory and the `OSError` that was raised, or None.
    """
    for failing_index in itertools.count():
        directory = copy_directory(source, f"failure{failing_index}")
        counter, error = itertools.count(), None

        def fail_call(name, argument, counter=counter, failing_index=failing_index):
            if next(counter) == failing_index:
                if name == "close" and isinstance(argument, int):
                    os.close(argument)  # Linux releases the descriptor even if `close` fails.
                raise OSError(errno.EIO, f"injected into {name}")

        try:
            with intercept_system_calls(fail_call):
                function(directory)
        except OSError as caught:
            error = caught
        yield directory, error
        if next(counter) <= failing_index:
            return


def collect_killed_states(source, function):
    """Run `function(copy_of_source)`, and return a copy of each distinct state it passes through.

    The copies are made before each system call, so they are what a kill at that point leaves.
    """
    directory, states = copy_directory(source, "running"), {}

    def copy_state(*_):
        key = tuple(read_files(directory).items())
        if key not in states:
            states[key] = copy_directory(directory, f"killed{len(states)}")

    with intercept_system_calls(copy_state):
        function(directory)
    copy_state()
    return list(states.values())


def copy_directory(directory, suffix):
    return shutil.copytree(directory, directory.with_name(f"{directory.name}-{suffix}"), True)


def read_files(directory, *, include_hidden=True):
    paths = sorted(directory.glob("*" if include_hidden else "[!.]*"))
    return {path.name: path.read_bytes() for path in paths}
