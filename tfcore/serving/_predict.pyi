"""Converts Predict requests and responses to and from Python values."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfcore.saved_model import Signature
from tfcore.serialization import Layout
from tfcore.serving._types import ModelSpec, PredictRequest, PredictResponse

def encode_predict_request(
    model: str,
    inputs: Mapping[str, Any],
    *,
    signature: str | Signature | None = None,
    version: int | None = None,
    version_label: str | None = None,
    output_filter: Iterable[str] = (),
    layout: Layout | Mapping[str, Layout] = None,
) -> bytes: ...
def encode_predict_response(
    outputs: Mapping[str, Any],
    *,
    model_spec: ModelSpec | None = None,
    layout: Layout | Mapping[str, Layout] = None,
) -> bytes: ...
def decode_predict_request(
    data: Any, *, copy: bool | None = None, max_bytes: int = ...
) -> PredictRequest: ...
def decode_predict_response(
    data: Any, *, copy: bool | None = None, max_bytes: int = ...
) -> PredictResponse: ...
