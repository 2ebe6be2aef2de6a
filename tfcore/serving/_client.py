"""A TensorFlow Serving client that uses the caller's gRPC channel."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, Protocol, cast, overload

from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError
from tfcore.saved_model import Signature
from tfcore.serialization import Layout
from tfcore.serving._metadata import (
    decode_signatures,
    decode_status,
    encode_metadata_request,
    encode_status_request,
)
from tfcore.serving._predict import decode_predict_response, encode_predict_request
from tfcore.serving._types import PredictResponse, VersionStatus

__all__ = ["PREDICT_METHOD", "PredictionClient"]

PREDICT_METHOD = "/tensorflow.serving.PredictionService/Predict"
_METADATA_METHOD = "/tensorflow.serving.PredictionService/GetModelMetadata"
_STATUS_METHOD = "/tensorflow.serving.ModelService/GetModelStatus"


class _Channel(Protocol):
    def unary_unary(self, method: str, /) -> Any: ...


class _AsyncChannel(_Channel, Protocol):
    async def channel_ready(self) -> None: ...


type _Coroutine[T] = Coroutine[Any, Any, T]


class _UnaryMethod:
    """A unary RPC that returns the decoded reply, or a coroutine on an asynchronous channel."""

    def __init__(self, channel: _Channel, path: str, decode: Callable[[bytes], Any]) -> None:
        # Pass no deserializer to gRPC, which would discard an exception raised in it.
        self._call, self._path, self._decode = channel.unary_unary(path), path, decode

    def send(self, request: bytes, timeout: float | None, options: dict[str, Any]) -> Any:
        reply = self._call(request, timeout=timeout, **options)
        return (
            self._await_reply(reply) if hasattr(reply, "__await__") else self._decode_reply(reply)
        )

    def _decode_reply(self, reply: bytes | None) -> Any:
        if reply is None:
            raise DecodeError(f"the server ended {self._path} with status OK, but sent no message")
        return self._decode(reply)

    async def _await_reply(self, reply: Any) -> Any:
        return self._decode_reply(await reply)


class PredictionClient[Reply]:
    """A TensorFlow Serving client for a `grpc` or `grpc.aio` channel.

    On a `grpc.aio` channel, each method starts its RPC and returns a coroutine. gRPC's exceptions
    propagate unchanged. The type parameter is the return type of `predict`, which type checkers
    infer from the channel.

    >>> class Echo:  # a stub for grpc.insecure_channel("localhost:8500")
    ...     def unary_unary(self, method):
    ...         return lambda data, **_: encode_predict_response(decode_predict_request(data)[1])
    >>> PredictionClient(Echo()).predict("echo", {"x": [1.5]}, timeout=10).outputs
    {'x': Tensor<type: float shape: [1] values: 1.5>}

    Args:
        channel: An open gRPC channel. The caller is responsible for closing it.
        max_bytes: The maximum memory for the tensors of one response.
        copy: As in `decode_predict_response`. `False` avoids copying any output, but each output
            then retains the entire response.

    Raises:
        TypeError: `channel` is not a gRPC channel.
    """

    @overload
    def __init__(
        self: PredictionClient[_Coroutine[PredictResponse]],
        channel: _AsyncChannel,
        max_bytes: int = ...,
        *,
        copy: bool | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: PredictionClient[PredictResponse],
        channel: _Channel,
        max_bytes: int = ...,
        *,
        copy: bool | None = ...,
    ) -> None: ...
    def __init__(
        self, channel: Any, max_bytes: int = MAX_BYTES, *, copy: bool | None = None
    ) -> None:
        if not hasattr(channel, "unary_unary"):
            raise TypeError(f"channel must be a gRPC channel, got {type(channel).__name__}")
        decode = functools.partial(decode_predict_response, copy=copy, max_bytes=max_bytes)
        self._channel, self._predict = channel, _UnaryMethod(channel, PREDICT_METHOD, decode)

    def predict(
        self,
        model: str,
        inputs: Mapping[str, Any],
        *,
        signature: str | Signature | None = None,
        version: int | None = None,
        version_label: str | None = None,
        output_filter: Iterable[str] = (),
        layout: Layout | Mapping[str, Layout] = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Reply:
        """Call the Predict RPC.

        Args:
            model: The name of the model.
            inputs: Maps each input name to any value that `Tensor` accepts.
            signature: A signature name, or a `Signature` to validate and cast `inputs` with.
            version: The model version. By default the server chooses.
            version_label: A version label, as an alternative to `version`.
            output_filter: The names of the outputs to return. By default all are returned.
            layout: As in `encode_predict_request`.
            timeout: The RPC timeout in seconds.
            **options: gRPC call options, such as `metadata`, `credentials` and `wait_for_ready`.

        Returns:
            A `PredictResponse`.

        Raises:
            InvalidArgumentError: As in `encode_predict_request`.
            TypeError: As in `encode_predict_request`, or `options` contains `signature_name`.
            DecodeError: The reply is missing or malformed, or exceeds `max_bytes`.
        """
        if "signature_name" in options:  # the name of the ModelSpec field, and so a likely mistake
            raise TypeError(
                "predict() got an unexpected keyword argument 'signature_name'; "
                f"pass signature={options['signature_name']!r}"
            )
        request = encode_predict_request(
            model,
            inputs,
            signature=signature,
            version=version,
            version_label=version_label,
            output_filter=output_filter,
            layout=layout,
        )
        return cast("Reply", self._predict.send(request, timeout, options))

    @overload
    def signatures(
        self: PredictionClient[PredictResponse],
        model: str,
        *,
        version: int | None = ...,
        version_label: str | None = ...,
        timeout: float | None = ...,
        **options: Any,
    ) -> dict[str, Signature]: ...
    @overload
    def signatures(
        self: PredictionClient[_Coroutine[PredictResponse]],
        model: str,
        *,
        version: int | None = ...,
        version_label: str | None = ...,
        timeout: float | None = ...,
        **options: Any,
    ) -> _Coroutine[dict[str, Signature]]: ...
    def signatures(
        self,
        model: str,
        *,
        version: int | None = None,
        version_label: str | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Any:
        """Fetch a model's signatures with the GetModelMetadata RPC.

        Args:
            model: The name of the model.
            version: The model version. By default the server chooses.
            version_label: A version label, as an alternative to `version`.
            timeout: The RPC timeout in seconds.
            **options: gRPC call options.

        Returns:
            A dict from signature name to `Signature`.

        Raises:
            InvalidArgumentError: Both `version` and `version_label` are set.
            DecodeError: The reply is missing or malformed.
        """
        request = encode_metadata_request(model, version, version_label)
        method = _UnaryMethod(self._channel, _METADATA_METHOD, decode_signatures)
        return method.send(request, timeout, options)

    @overload
    def status(
        self: PredictionClient[PredictResponse],
        model: str,
        *,
        version: int | None = ...,
        timeout: float | None = ...,
        **options: Any,
    ) -> list[VersionStatus]: ...
    @overload
    def status(
        self: PredictionClient[_Coroutine[PredictResponse]],
        model: str,
        *,
        version: int | None = ...,
        timeout: float | None = ...,
        **options: Any,
    ) -> _Coroutine[list[VersionStatus]]: ...
    def status(
        self,
        model: str,
        *,
        version: int | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Any:
        """Fetch the state of a model's versions with the GetModelStatus RPC.

        Args:
            model: The name of the model.
            version: The version to query. By default all versions are returned.
            timeout: The RPC timeout in seconds.
            **options: gRPC call options.

        Returns:
            A list with a `VersionStatus` for each version.

        Raises:
            DecodeError: The reply is missing or malformed.
        """
        method = _UnaryMethod(self._channel, _STATUS_METHOD, decode_status)
        return method.send(encode_status_request(model, version), timeout, options)
