"""The error policy of remote requests: bounded retries, uniform error types, redacted secrets."""

import errno
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Iterator

__all__ = [
    "HttpStatusError",
    "call_with_retries",
    "get_http_status",
    "redact_secrets",
    "translate_error",
]

MAX_ATTEMPTS = 6
INITIAL_BACKOFF_SECONDS = 0.1
# s3fs and gcsfs retry internally, so one attempt can be long. No third one starts after this time.
_RETRY_DEADLINE_SECONDS = 20.0

_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
# The connection errors of aiohttp, botocore, requests and httpx, which are not imported here.
_TRANSIENT_CLASS_NAMES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
    "TransportError",
}
_PERMANENT_CLASS_NAMES = {"ClientSSLError", "SSLError"}
_ERRNO_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}

_QUERY = re.compile(r"""(https?://[^\s?]*)\?[^\s'"]+""")
_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/@\s]+@")


class HttpStatusError(OSError):
    """A response with an error status, and the delay that its Retry-After header requests."""

    def __init__(self, status: int, reason: str, retry_after_seconds: float = 0.0) -> None:
        super().__init__(reason)
        self.status, self.retry_after_seconds = status, retry_after_seconds


def redact_secrets(text: str) -> str:
    """Return `text` without the queries (signatures) and passwords of the URLs in it."""
    return _PASSWORD.sub(r"\1:***@", _QUERY.sub(r"\1", text))


def call_with_retries[T](function: Callable[[], T], name: str) -> T:
    """Return `function()`, repeating it with exponential backoff after a transient error.

    Args:
        function: An idempotent request.
        name: The redacted URL, for error messages.

    Raises:
        FileNotFoundError: The server reported that the object does not exist.
        PermissionError: The server responded with status 401 or 403.
        OSError: Any other status or connection error, after at most `MAX_ATTEMPTS` attempts.
    """
    deadline = time.monotonic() + _RETRY_DEADLINE_SECONDS
    for attempt_count in itertools.count(1):
        try:
            return function()
        except Exception as error:
            is_last = attempt_count >= MAX_ATTEMPTS or (
                attempt_count > 1 and time.monotonic() > deadline
            )
            if is_last or not _is_transient(error):
                final_error = translate_error(error, name, attempt_count) or error
                break
            # SystemRandom leaves the sequence of the caller's seeded `random` module unchanged.
            backoff = 2 ** (attempt_count - 1) * random.SystemRandom().uniform(0.5, 1.5)
            requested = min(getattr(error, "retry_after_seconds", 0.0), _RETRY_DEADLINE_SECONDS)
        time.sleep(max(INITIAL_BACKOFF_SECONDS * backoff, requested))
    raise final_error  # Outside the handler, so that `__context__` cannot expose a signature.


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status that caused an error of aiohttp, gcsfs, s3fs or a similar client."""
    for cause in _iter_causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        elif type(cause).__name__ == "HttpError":  # of gcsfs; aiohttp's `code` is a parser error
            status = getattr(cause, "code", None)
        else:
            status = getattr(cause, "status", None) or getattr(response, "status_code", None)
        if isinstance(status, int) and 400 <= status < 600:
            return status
        if type(cause) is OSError and str(cause).startswith("Forbidden"):  # as gcsfs reports it
            return 403
    return None


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain of causes can be cyclic.
        if error is None:
            return
        yield error
        error = error.__cause__


def _get_class_names(error: BaseException) -> set[str]:
    return {cls.__name__ for cause in _iter_causes(error) for cls in type(cause).__mro__}


def _is_transient(error: Exception) -> bool:
    if status := get_http_status(error):
        return status in _TRANSIENT_STATUSES
    if "after interpreter shutdown" in str(error):  # asyncio's executor rejects all later work.
        return False
    names = _get_class_names(error)
    return bool(names & _TRANSIENT_CLASS_NAMES) and not names & _PERMANENT_CLASS_NAMES


def translate_error(error: Exception, name: str, attempt_count: int) -> OSError | None:
    """Return the `OSError` to raise instead of `error`, or None to raise `error` itself."""
    status = get_http_status(error)
    messages = [str(cause) for cause in _iter_causes(error)]
    has_secret = any(redact_secrets(message) != message for message in messages)
    # fsspec's HTTP client reports every failed metadata request as FileNotFoundError.
    is_network_error = bool(_get_class_names(error) & _TRANSIENT_CLASS_NAMES)
    if isinstance(error, FileNotFoundError) and not status and not is_network_error:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if isinstance(error, FileExistsError) or not (status or is_network_error or has_secret):
        return None
    reason = redact_secrets(messages[0]) or type(error).__name__
    if status:
        reason = f"HTTP status {status}: {reason}"
    if attempt_count > 1:
        reason += f" (after {attempt_count} attempts)"
    translated = OSError(_ERRNO_BY_STATUS.get(status or 0, errno.EIO), reason, name)
    translated.status = status  # type: ignore[attr-defined]
    translated.__cause__ = None if has_secret else error
    return translated
