"""S3 (moto) and GCS (a fake) on loopback, with a request log and failure injection.

The fixtures `s3`, `gcs` and `object_store` (both) return a store with a new, empty bucket
at `store.url`. They configure fsspec, in this process and in its subprocesses, to use the server.
"""

import contextlib
import itertools
import json
import logging
import threading
import urllib.parse
from typing import NamedTuple

import pytest

_BUCKET_IDS = itertools.count()


class LoggedRequest(NamedTuple):
    index: int  # in `store.requests`
    method: str
    path: str  # decoded
    query: dict


class Failure(NamedTuple):
    """An injected error response. With `is_applied`, the request takes effect nevertheless."""

    status: int = 400
    is_applied: bool = False


class ObjectStore:
    """Set `inject` to a function from a `LoggedRequest` to a `Failure` or None.

    `put`, `get_objects` and `count_uploads` bypass the server, and so the log and fsspec's caches.
    """

    protocol = bucket = None

    def __init__(self, app):
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._lock = app, threading.Lock()
        self.requests, self.inject = [], None
        self._server = make_server("127.0.0.1", 0, self._handle, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def url(self):
        return f"{self.protocol}://{self.bucket}"

    def reset(self):
        """Switch to a new bucket, and clear the log and the injected failures."""
        self.bucket, self.requests, self.inject = f"bucket{next(_BUCKET_IDS)}", [], None
        self._create_bucket()
        return self

    def is_listing(self, request):
        """Return whether a request lists the bucket or reads its metadata."""
        is_bucket_path = request.path.rstrip("/").removesuffix("/o").endswith(f"/{self.bucket}")
        return is_bucket_path and request.method in ("GET", "HEAD")

    @contextlib.contextmanager
    def serve(self):
        import fsspec.config

        thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("NO_GCE_CHECK", "true")
            patch.setenv(f"FSSPEC_{self.protocol.upper()}", json.dumps(self.storage_options))
            patch.setitem(fsspec.config.conf, self.protocol, self.storage_options)
            thread.start()
            try:
                yield self
            finally:
                self._server.shutdown()
                thread.join()

    def _handle(self, environ, start_response):
        from werkzeug.wrappers import Request, Response

        query = dict(urllib.parse.parse_qsl(environ["QUERY_STRING"], keep_blank_values=True))
        with self._lock:
            request = LoggedRequest(
                len(self.requests), environ["REQUEST_METHOD"], Request(environ).path, query
            )
            self.requests.append(request)
        if not (failure := self.inject and self.inject(request)):
            return self._app(environ, start_response)
        if failure.is_applied:
            Response.from_app(self._app, environ, buffered=True)
        else:
            Request(environ).get_data()
        return Response(self._format_error(failure.status), failure.status)(environ, start_response)


class S3Store(ObjectStore):
    protocol = "s3"

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        super().__init__(create_backend_app("s3"))
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.storage_options = {
            "endpoint_url": self.endpoint,
            "key": "dummy",
            "secret": "dummy",
            "client_kwargs": {"region_name": "us-east-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 1}},  # botocore's back off slowly
        }

    def put(self, key, data):
        self._backend.put_object(self.bucket, key, data)

    def get_objects(self):
        keys = self._backend.get_bucket(self.bucket).keys
        return {key: self._backend.get_object(self.bucket, key).value for key in sorted(keys)}

    def get_bucket_names(self):
        return set(self._backend.buckets)

    def count_uploads(self):
        return len(self._backend.get_bucket(self.bucket).multiparts)

    def _create_bucket(self):
        self._backend.create_bucket(self.bucket, "us-east-1")

    def _format_error(self, status):
        code = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}
        code = code.get(status, "InvalidRequest")
        return f"<Error><Code>{code}</Code><Message>injected {status}</Message></Error>"


class GcsStore(ObjectStore):
    protocol = "gs"

    def __init__(self):
        from tests.io.gcs_server import GcsApp

        super().__init__(GcsApp())
        self.storage_options = {"endpoint_url": self.endpoint, "token": "anon", "project": "dummy"}

    @contextlib.contextmanager
    def serve(self):
        import fsspec

        with pytest.MonkeyPatch.context() as patch:
            # The default class also opens a gRPC channel to Google's control plane.
            patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
            for protocol in "gs", "gcs":
                fsspec.register_implementation(protocol, "gcsfs.core.GCSFileSystem", clobber=True)
            with super().serve():
                yield self

    def put(self, key, data, content_encoding=None):
        self._app.put(self.bucket, key, data, content_encoding)

    def get_objects(self):
        return {key: value.data for key, value in sorted(self._app.buckets[self.bucket].items())}

    def get_bucket_names(self):
        return set(self._app.buckets)

    def count_uploads(self):
        return sum(bucket == self.bucket for bucket, _, _ in self._app.uploads.values())

    def _create_bucket(self):
        self._app.buckets[self.bucket] = {}

    def _format_error(self, status):
        return json.dumps({"error": {"code": status, "message": f"injected {status}"}})


@pytest.fixture(scope="module")
def s3_server():
    with S3Store().serve() as store:
        yield store


@pytest.fixture(scope="module")
def gcs_server():
    with GcsStore().serve() as store:
        yield store


@pytest.fixture
def s3(s3_server):
    return s3_server.reset()


@pytest.fixture
def gcs(gcs_server):
    return gcs_server.reset()


@pytest.fixture(params=["s3", "gcs"])
def object_store(request):
    return request.getfixturevalue(request.param)
