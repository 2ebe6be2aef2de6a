"""Warm-up files: requests that Serving replays when it loads a model version.

A warm-up file is an uncompressed TFRecord file of PredictionLog messages. Serving rejects a file
with more than 1,000 records, and silently skips a record that is not a PredictionLog.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from tfcore import protos
from tfcore._io import Location, PathOrUrl, locate
from tfcore._io.outputs import make_directory
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError, InvalidArgumentError, add_context
from tfcore.protos._interop import serialize_if_message
from tfcore.serving._predict import decode_predict_request
from tfcore.serving._types import PredictRequest

__all__ = ["read_warmup", "write_warmup"]

MAX_REQUESTS = 1000
_ASSETS_DIRECTORY, _WARMUP_FILENAME = "assets.extra", "tf_serving_warmup_requests"


def _resolve_warmup_file(path: PathOrUrl) -> Location:
    location = locate(path)
    if not location.is_dir():
        return location
    return (
        location / _WARMUP_FILENAME
        if location.basename == _ASSETS_DIRECTORY
        else location / _ASSETS_DIRECTORY / _WARMUP_FILENAME
    )


def write_warmup(path: PathOrUrl, requests: Iterable[Any]) -> None:
    """Write Predict requests to a warm-up file. Nothing is written if a request is invalid.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as model:
    ...     write_warmup(model, [encode_predict_request("m", {"x": [1.5]})])
    ...     [request.inputs for request in read_warmup(model)]
    [{'x': Tensor<type: float shape: [1] values: 1.5>}]

    Args:
        path: A file, or a SavedModel directory, in which case the file is
            `assets.extra/tf_serving_warmup_requests` inside it.
        requests: Results of `encode_predict_request`, or `PredictRequest` messages of any library.

    Raises:
        DecodeError: A request is malformed.
        InvalidArgumentError: There are more than 1,000 requests.
        TypeError: A request is neither bytes-like nor a `PredictRequest` message.
    """
    from tfcore.records import RecordWriter  # deferred: doubles this package's import time

    if isinstance(requests, (bytes, bytearray, str)):
        raise TypeError(f"requests must be a collection of requests, got {type(requests).__name__}")
    records = []
    for index, request in enumerate(itertools.islice(requests, MAX_REQUESTS + 1)):
        if index == MAX_REQUESTS:
            raise InvalidArgumentError(f"len(requests) exceeds Serving's maximum of {MAX_REQUESTS}")
        try:
            data = serialize_if_message(request, "PredictRequest")
            decode_predict_request(data, copy=False)
        except (DecodeError, TypeError) as error:
            raise add_context(error, f"request {index}") from None
        log = protos.PredictionLog()
        log.predict_log.request = bytes(data)
        records.append(log.SerializeToString())
    file: Any = _resolve_warmup_file(path)
    if file.parent.basename == _ASSETS_DIRECTORY:
        make_directory(file.parent)
    with RecordWriter(file, compression="") as writer:
        writer.write_all(records)


def read_warmup(path: PathOrUrl, *, max_bytes: int = MAX_BYTES) -> Iterator[PredictRequest]:
    """Read the Predict requests in a warm-up file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as model:
    ...     write_warmup(model, [encode_predict_request("m", {}, signature="rank")])
    ...     [request.model_spec.signature_name for request in read_warmup(model)]
    ['rank']

    Args:
        path: A warm-up file, or a SavedModel directory that contains one.
        max_bytes: The maximum memory for one record, and for its tensors.

    Yields:
        Each `PredictRequest`, in file order.

    Raises:
        DecodeError: A record is corrupt, exceeds `max_bytes`, or logs an RPC other than Predict.
    """
    from tfcore.records import read_records

    file = _resolve_warmup_file(path)
    for index, record in enumerate(read_records(file, max_bytes=max_bytes)):
        try:
            request = decode_predict_request(_extract_request(record), max_bytes=max_bytes)
        except DecodeError as error:  # drop its offset, which is not relative to the file
            raise DecodeError(f"{file.name}: record {index}: {error.reason}") from None
        yield request


def _extract_request(record: bytes) -> bytes:
    from tfcore.protos._parsing import parse_binary  # deferred: imports protobuf

    log = parse_binary(protos.PredictionLog, record)
    if (log_type := log.WhichOneof("log_type")) != "predict_log":
        raise DecodeError(
            f"expected a PredictionLog with a predict_log, got {log_type or 'no log'}"
        )
    return log.predict_log.request
