"""The request and response types of TensorFlow Serving's RPCs."""

import enum
from typing import NamedTuple

from tfcore.tensor import Tensor

__all__ = ["ModelSpec", "ModelState", "PredictRequest", "PredictResponse", "VersionStatus"]


class ModelSpec(NamedTuple):
    """The model, version and signature that an RPC addresses.

    >>> ModelSpec("ranker", version=3)
    ModelSpec(name='ranker', version=3, signature_name=None, version_label=None)

    Args:
        name: The name of the model.
        version: The model version, or `None` for the server's choice.
        signature_name: The name of the signature, or `None` for the default signature.
        version_label: A version label, as an alternative to `version`.
    """

    name: str
    version: int | None = None
    signature_name: str | None = None
    version_label: str | None = None


class PredictRequest(NamedTuple):
    """A decoded Predict request.

    >>> spec, inputs, output_filter = decode_predict_request(encode_predict_request("m", {"x": 1}))
    >>> spec.name, list(inputs), output_filter
    ('m', ['x'], ())

    Args:
        model_spec: The requested model, or `None` if the field is unset.
        inputs: The input tensors by name.
        output_filter: The names of the requested outputs; empty for all.
    """

    model_spec: ModelSpec | None
    inputs: dict[str, Tensor]
    output_filter: tuple[str, ...]


class PredictResponse(NamedTuple):
    """A decoded Predict response.

    >>> spec, outputs = decode_predict_response(encode_predict_response({"y": [0.5]}))
    >>> spec, outputs["y"].numpy().tolist()
    (None, [0.5])

    Args:
        model_spec: The model that served the request, or `None` if the field is unset.
        outputs: The output tensors by name.
    """

    model_spec: ModelSpec | None
    outputs: dict[str, Tensor]


class ModelState(enum.IntEnum):
    """The lifecycle state of a model version. Only an `AVAILABLE` version serves requests.

    >>> ModelState(30)
    <ModelState.AVAILABLE: 30>
    """

    UNKNOWN = 0
    START = 10
    LOADING = 20
    AVAILABLE = 30
    UNLOADING = 40
    END = 50


class VersionStatus(NamedTuple):
    """The status of one model version.

    >>> VersionStatus(3, ModelState.END, "out of memory").state is ModelState.AVAILABLE
    False

    Args:
        version: The version number.
        state: The lifecycle state; an `int` if tfcore does not recognize the enum number.
        error: The server's error message, or `None` if there was no error.
    """

    version: int
    state: ModelState | int
    error: str | None
