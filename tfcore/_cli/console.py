"""Writes the command's output as text or as one JSON document, and collects its errors."""

import io
import json
import os
import signal
import sys
from collections.abc import Iterable
from typing import Any

from tfcore._cli.formatting import escape_unprintable
from tfcore.errors import Error

__all__ = ["Console", "format_error", "format_json"]


class Console:
    """The command's standard output and standard error.

    With `use_json`, text output is suppressed and `print_document` prints `document` instead.
    Errors always go to standard error, one line each.
    """

    def __init__(self, *, use_json: bool) -> None:
        self.use_json = use_json
        self.document: dict[str, Any] = {}
        self.errors: list[str] = []
        self._has_output = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def print_lines(self, lines: Iterable[str]) -> None:
        """Print text, unless the output is JSON."""
        if not self.use_json:
            self._write_lines(lines)

    def print_section(self, lines: Iterable[str]) -> None:
        """Print text, separated from any earlier output by a blank line."""
        self.print_lines([""] * self._has_output + list(lines))

    def print_document(self) -> None:
        """Print `document` with the errors, if the output is JSON."""
        if self.use_json:
            text = format_json({"ok": not self.errors, **self.document, "errors": self.errors})
            try:
                self._write_lines([text])
            except OSError as error:
                self.report_error(error)

    def print_warning(self, message: str) -> None:
        """Print a message that does not affect the exit status."""
        print(f"tfcore: warning: {escape_unprintable(message)}", file=sys.stderr)

    def report_error(self, error: Exception) -> None:
        """Print and record an error, or each error of a group. Duplicates are ignored."""
        if isinstance(error, ExceptionGroup):
            for member in error.exceptions:
                self.report_error(member)
        elif (message := format_error(error)) not in self.errors:
            self.errors.append(message)
            print(f"tfcore: {escape_unprintable(message)}", file=sys.stderr)

    def _write_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._has_output = True
            try:
                print(escape_unprintable(line), flush=True)
            except OSError as error:
                # Discard the buffer; otherwise the interpreter's final flush would fail again.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                if isinstance(error, BrokenPipeError):
                    sys.exit(128 + signal.SIGPIPE)
                raise


def format_error(error: Exception) -> str:
    """Return a one-line message, with the exception's type only if it is unexpected."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, Error | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def format_json(value: Any) -> str:
    """Return one line of JSON that has only printable characters in standard output's encoding.

    >>> print(format_json({"a": "\\x9b"}))
    {"a": "\\u009b"}
    """
    is_utf8 = getattr(sys.stdout, "encoding", None) == "utf-8"
    text = json.dumps(value, ensure_ascii=not is_utf8, allow_nan=False)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
