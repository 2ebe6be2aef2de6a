"""A loopback web server for a directory, which adds latency, limits bandwidth and injects failures.

Tests run it on a thread, with `serve`. Benchmarks use `serve_in_subprocess`, so that it does not
share their GIL.
"""

import contextlib
import dataclasses
import html
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path

DISCONNECT = "disconnect"  # Close the connection without a response.
TRUNCATE = "truncate"  # Close the connection in the middle of the body.
STALL = "stall"  # Send no response until the server stops.

_STATISTICS_PATH = "/.statistics"
_SEND_BYTES = 1 << 18


@dataclasses.dataclass
class Request:
    index: int
    path: str
    query: str
    headers: dict
    body_size: int = 0  # the bytes of the file that the response has, or was to have


class Server(http.server.ThreadingHTTPServer):
    """Serves `root`. A test may change the attributes at any time."""

    request_queue_size = 1024
    latency_seconds = 0.0
    bytes_per_second = None  # for each connection
    supports_ranges = True
    sends_content_length = True
    required_query = None  # Any other query receives status 403, as for a signed URL.
    # Called before each response. Returns None, a status, DISCONNECT, TRUNCATE or STALL.
    inject: Callable[[Request], int | str | None] | None = None

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = Path(root), f"http://127.0.0.1:{self.server_port}"
        self.requests, self.connections = [], set()
        self.lock, self.stopped = threading.Lock(), threading.Event()

    @property
    def requested_bytes(self):
        return sum(request.body_size for request in self.requests)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may disconnect early.
            super().handle_error(request, client_address)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        if path == _STATISTICS_PATH:
            self._send_text(200, json.dumps([len(server.requests), server.requested_bytes]))
            return
        with server.lock:
            name = urllib.parse.unquote(path).lstrip("/")
            request = Request(len(server.requests), name, query, dict(self.headers))
            server.requests.append(request)
        time.sleep(server.latency_seconds)
        failure = server.inject and server.inject(request)
        local_path = server.root / name
        if failure in (DISCONNECT, STALL):
            server.stopped.wait(None if failure == STALL else 0)
            self.close_connection = True
        elif isinstance(failure, int):
            self._send_text(failure, "injected failure")
        elif server.required_query not in (None, query):
            self._send_text(403, "invalid signature")
        elif ".." in local_path.parts or not local_path.exists():
            self._send_text(404, "not found")
        elif local_path.is_file():
            self._send_file(local_path, request, is_truncated=failure == TRUNCATE)
        elif not path.endswith("/"):
            self._send_text(301, "", {"Location": f"{path}/?{query}".removesuffix("?")})
        else:
            self._send_index(local_path)

    do_HEAD = do_GET  # noqa: N815

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_text(self, status, text, headers=None):
        body = text.encode()
        self._send_headers(status, {"Content-Length": len(body), **(headers or {})})
        if self.command == "GET":
            self.wfile.write(body)

    def _send_index(self, directory):
        names = ["../", *(path.name + "/" * path.is_dir() for path in directory.iterdir())]
        links = [f'<a href="{urllib.parse.quote(name)}">{html.escape(name)}</a>' for name in names]
        self._send_text(200, "<html>" + "\n".join(links), {"Content-Type": "text/html"})

    def _send_file(self, path, request, is_truncated):
        with open(path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            status, start, end = 200, 0, stat.st_size
            headers = {"ETag": f'"{stat.st_ino}-{stat.st_mtime_ns}"'}
            requested = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            if requested and self.server.supports_ranges:
                status, start, end = 206, int(requested[1]), min(int(requested[2] or end) + 1, end)
                if start >= end:
                    self._send_text(416, "", headers | {"Content-Range": f"bytes */{stat.st_size}"})
                    return
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
            if self.server.sends_content_length:
                headers["Content-Length"] = end - start
            else:
                headers["Connection"] = "close"
            request.body_size = (end - start) * (self.command == "GET")
            self._send_headers(status, headers)
            self.close_connection |= is_truncated
            self._send_body(file, start, request.body_size // (2 if is_truncated else 1))

    def _send_body(self, file, start, size):
        start_time = time.perf_counter()
        for offset in range(0, size, _SEND_BYTES):
            count = min(_SEND_BYTES, size - offset)
            if rate := self.server.bytes_per_second:
                time.sleep(max(0, start_time + (offset + count) / rate - time.perf_counter()))
            self.connection.sendfile(file, start + offset, count)


@contextlib.contextmanager
def serve(root):
    """Yield a running `Server`. Afterwards its connections are closed, which ends its threads."""
    with Server(root) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
            thread.join()
            for connection in list(server.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def serve_in_subprocess(root, latency_seconds, bytes_per_second):
    """Yield the URL of a server in another process."""
    command = [sys.executable, "-P", __file__, root, latency_seconds, bytes_per_second]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        yield process.stdout.readline().strip()


def fetch_statistics(url):
    """Return the number of requests so far, and the bytes that they requested."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url + _STATISTICS_PATH) as response:
        return json.load(response)


if __name__ == "__main__":
    with serve(sys.argv[1]) as main_server:
        main_server.latency_seconds, main_server.bytes_per_second = map(float, sys.argv[2:])
        print(main_server.url, flush=True)
        sys.stdin.read()  # The parent closes the pipe, also if it is killed.
