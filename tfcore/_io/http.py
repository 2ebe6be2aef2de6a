"""Requests to a web server, on the session of fsspec's `HTTPFileSystem`.

That class's own methods hide what a reader needs: they report status 401 and 503 as "not found",
discard ETags, download an entire file if the server ignores `Range`, and log signed URLs.
"""

import errno
import html
import io
import re
import string
import urllib.parse
from collections.abc import Awaitable, Callable
from typing import Any

from tfcore._io.clients import Client
from tfcore._io.inputs import FileInfo, check_same_version
from tfcore._io.requests import HttpStatusError

__all__ = ["HttpClient"]

_CONNECT_TIMEOUT_SECONDS = 30
READ_TIMEOUT_SECONDS = 60  # between received bytes; the total response time is unlimited
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)")


class HttpClient(Client):
    """One URL, including its query. Only GET is used, because a signature covers the method."""

    checks_version = True

    def stat(self) -> FileInfo:
        async def request_first_byte() -> FileInfo:
            async with await self._get(self.path, "bytes=0-0") as response:
                if response.status == 206 and response.content_length == 1:
                    await response.read()  # An unread body would close the connection.
                self._has_ranges = response.status in (206, 416)
                return _parse_info(response)

        return self._run(request_first_byte)

    def list_entries(self) -> dict[str, bool]:
        """Return the links of the server's index page that name direct children."""

        async def request_page() -> tuple[str, str]:
            path, separator, query = self.path.partition("?")
            async with await self._get(f"{path.rstrip('/')}/{separator}{query}") as response:
                if not _parse_info(response).is_dir:
                    raise NotADirectoryError(errno.ENOTDIR, "the URL has no index page", self.name)
                return str(response.url.with_query(None)), await response.text(errors="replace")

        base, page = self._run(request_page)
        entries = {}
        for _, link in _LINK.findall(page):
            target = re.split("[?#]", urllib.parse.urljoin(base, html.unescape(link)))[0]
            parent, _, name = target.removesuffix("/").rpartition("/")
            if name and urllib.parse.unquote(f"{parent}/") == urllib.parse.unquote(base):
                # Characters that are special in a URL stay escaped, so that names can be joined.
                decoded = urllib.parse.unquote(re.sub("(?i)%(25|23|2f|3f)", r"%25\1", name))
                entries[decoded] = target.endswith("/")
        return entries

    def is_directory_marker(self, info: FileInfo) -> bool:
        return False

    def supports_ranges(self, info: FileInfo) -> bool:
        return self._has_ranges and info.size is not None

    def read_range(self, start: int, end: int, version: str) -> bytes:
        async def request_range() -> bytes:
            async with await self._get(self.path, f"bytes={start}-{end - 1}") as response:
                info = _parse_info(response)
                check_same_version(self.name, version, info.version)
                content_range = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                is_complete_file = response.status == 200 and (start, end) == (0, info.size)
                if not is_complete_file and not (content_range and content_range[1] == str(start)):
                    reason = f"the server ignored the request for bytes {start}-{end - 1}"
                    raise OSError(errno.ESPIPE, reason, self.name)
                return bytes(await response.read())

        return self._run(request_range)

    def open_stream(self, info: FileInfo) -> Any:
        return _ResponseStream(self._run(lambda: self._get(self.path)), self.filesystem.loop)

    def _run[T](self, coroutine_function: Callable[[], Awaitable[T]]) -> T:
        from fsspec.asyn import sync

        result: T = sync(self.filesystem.loop, coroutine_function)
        return result

    async def _get(self, url: str, byte_range: str | None = None) -> Any:
        """Return the response to a GET request, of which only the headers have been read."""
        import aiohttp
        import yarl

        options, client_options = dict(self.filesystem.kwargs), self.filesystem.client_kwargs
        options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity"}
        if byte_range:
            options["headers"]["Range"] = byte_range
            options["auto_decompress"] = False
        if "timeout" not in options | client_options:
            options["timeout"] = aiohttp.ClientTimeout(
                sock_connect=_CONNECT_TIMEOUT_SECONDS, sock_read=READ_TIMEOUT_SECONDS
            )
        path, separator, query = url.partition("?")
        target = self.filesystem.encode_url(path)
        if client_options.get("auth") and not target.user:  # fsspec keeps it out of the session.
            options.setdefault("auth", client_options["auth"])
        if separator:  # Normalizing the query's escapes would invalidate a signature.
            query = urllib.parse.quote(query, safe=string.punctuation)
            target = yarl.URL(f"{target}?{query}", encoded=True)
        response = await (await self.filesystem.set_session()).get(target, **options)
        if response.status >= 400 and not (byte_range and response.status == 416):
            response.release()
            delay = response.headers.get("Retry-After", "")
            seconds = int(delay) if re.fullmatch("[0-9]{1,9}", delay) else 0
            raise HttpStatusError(response.status, response.reason or "", seconds)
        return response


def _parse_info(response: Any) -> FileInfo:
    headers = response.headers
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        return FileInfo(is_dir=True)
    size: int | None
    if content_range := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "")):
        size = int(content_range[2])
    else:  # Only an empty file has no byte 0.
        size = {200: response.content_length, 416: 0}.get(response.status)
    if headers.get("Content-Encoding", "identity") != "identity":
        size = None  # The headers describe the encoded bytes.
    return FileInfo(False, size, f"{size}:{headers.get('ETag') or headers.get('Last-Modified')}")


class _ResponseStream(io.RawIOBase):
    """The body of a response, as a blocking file object."""

    def __init__(self, response: Any, loop: Any) -> None:
        self._response, self._loop = response, loop

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        from fsspec.asyn import sync

        return bytes(sync(self._loop, self._response.content.read, size))

    def close(self) -> None:
        if not self.closed and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._response.close)
        super().close()
