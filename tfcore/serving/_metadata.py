"""Encodes and decodes the messages of the GetModelMetadata and GetModelStatus RPCs."""

import operator

from tfcore import protos
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.saved_model._signatures import Signature, read_signatures
from tfcore.serving._types import ModelState, VersionStatus

__all__ = ["decode_signatures", "decode_status", "encode_metadata_request", "encode_status_request"]

_SIGNATURE_FIELD = "signature_def"  # the only metadata field that Serving supports
_STATES = {state.value: state for state in ModelState}


def _make_model_spec(model: str, version: int | None, label: str | None) -> protos.ModelSpec:
    if not isinstance(model, str):
        raise TypeError(f"model must be a str, got {type(model).__name__}")
    if version is None:
        return protos.ModelSpec(name=model, version_label=label)
    if label is not None:
        raise InvalidArgumentError(f"pass version={version} or version_label={label!r}, not both")
    if not -(2**63) <= (number := operator.index(version)) < 2**63:
        raise InvalidArgumentError(f"version {version} is out of range for int64")
    return protos.ModelSpec(name=model, version=protos.ModelSpec.Version(value=number))


def encode_metadata_request(model: str, version: int | None, label: str | None) -> bytes:
    """Return a serialized GetModelMetadataRequest."""
    spec = _make_model_spec(model, version, label)
    request = protos.GetModelMetadataRequest(model_spec=spec, metadata_field=[_SIGNATURE_FIELD])
    return request.SerializeToString()


def encode_status_request(model: str, version: int | None) -> bytes:
    """Return a serialized GetModelStatusRequest."""
    spec = _make_model_spec(model, version, None)
    return protos.GetModelStatusRequest(model_spec=spec).SerializeToString()


def decode_signatures(data: bytes) -> dict[str, Signature]:
    """Return the signatures in a serialized GetModelMetadataResponse."""
    from tfcore.protos._parsing import parse_binary  # deferred: imports protobuf

    packed = parse_binary(protos.GetModelMetadataResponse, data).metadata[_SIGNATURE_FIELD]
    if packed.type_url.rpartition("/")[2] != protos.SignatureDefMap.DESCRIPTOR.full_name:
        actual = repr(packed.type_url) if packed.type_url else "nothing"
        raise DecodeError(f"expected a SignatureDefMap as the reply's metadata, got {actual}")
    return read_signatures(parse_binary(protos.SignatureDefMap, packed.value).signature_def)


def decode_status(data: bytes) -> list[VersionStatus]:
    """Return the versions in a serialized GetModelStatusResponse, in the server's order."""
    from tfcore.protos._parsing import parse_binary  # deferred: imports protobuf

    versions = []
    for entry in parse_binary(protos.GetModelStatusResponse, data).model_version_status:
        code, text = entry.status.error_code, entry.status.error_message
        error = text or f"error code {code}" if code else None
        versions.append(VersionStatus(entry.version, _STATES.get(entry.state, entry.state), error))
    return versions
