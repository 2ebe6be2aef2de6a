"""A client for TensorFlow Serving, the messages of its Predict call, and its warm-up files.

Inputs are encoded with one copy, in the layout of `tf.make_tensor_proto`, and with the dtypes that
it infers unless a `Signature` is passed. This package does not import gRPC.
"""

from tfcore._public import register_exports
from tfcore.serving._client import PREDICT_METHOD, PredictionClient
from tfcore.serving._predict import (
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
)
from tfcore.serving._types import (
    ModelSpec,
    ModelState,
    PredictRequest,
    PredictResponse,
    VersionStatus,
)
from tfcore.serving._warmup import read_warmup, write_warmup

__all__ = [
    "PREDICT_METHOD",
    "ModelSpec",
    "ModelState",
    "PredictRequest",
    "PredictResponse",
    "PredictionClient",
    "VersionStatus",
    "decode_predict_request",
    "decode_predict_response",
    "encode_predict_request",
    "encode_predict_response",
    "read_warmup",
    "write_warmup",
]

register_exports(globals())
