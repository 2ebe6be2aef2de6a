"""`parse_tensor`, compiled because a Python function would add a third to a small tensor's time."""

from tfcore._codec.wire import _BytesLike
from tfcore.dtypes import DTypeLike
from tfcore.protos._interop import MessageLike
from tfcore.tensor import Tensor

def parse_tensor(
    data: _BytesLike | MessageLike,
    out_type: DTypeLike | None = None,
    *,
    copy: bool | None = None,
    max_bytes: int = ...,
) -> Tensor: ...
