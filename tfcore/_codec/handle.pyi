from collections.abc import Iterable
from typing import ClassVar, Self, SupportsIndex, final

from typing_extensions import disjoint_base

from tfcore._codec.string_list import StringListDecoder, StringListEncoder
from tfcore._codec.wire import _BytesLike
from tfcore.dtypes import DTypeLike
from tfcore.protos import ResourceHandleProto
from tfcore.protos._interop import MessageLike
from tfcore.shape import DtypeAndShape, ShapeLike

__all__ = ["ResourceHandle", "decode_resource_handle_list", "encode_resource_handle_list"]

@final
class FieldCache: ...

type _Pairs = Iterable[tuple[DTypeLike, ShapeLike]]

@disjoint_base
class ResourceHandle:
    ANONYMOUS_NAME: ClassVar[str]
    __hash__: ClassVar[None]  # type: ignore[assignment]
    device: str
    container: str
    name: str
    hash_code: int
    maybe_type_name: str
    def __init__(
        self,
        device: str = "",
        container: str = "",
        name: str = "",
        hash_code: SupportsIndex = 0,
        maybe_type_name: str = "",
        dtypes_and_shapes: _Pairs = (),
    ) -> None: ...
    @property
    def dtypes_and_shapes(self) -> tuple[DtypeAndShape, ...]: ...
    @dtypes_and_shapes.setter
    def dtypes_and_shapes(self, value: _Pairs) -> None: ...
    def serialize(self) -> bytes: ...
    @classmethod
    def parse(cls, data: _BytesLike) -> Self: ...
    def to_proto(self) -> ResourceHandleProto: ...
    @classmethod
    def from_proto(cls, message: MessageLike) -> Self: ...
    def debug_string(self) -> str: ...
    def __eq__(self, other: object, /) -> bool: ...

def encode_resource_handle_list(
    handles: Iterable[ResourceHandle], encoder: StringListEncoder | None = None
) -> bytes: ...
def decode_resource_handle_list(
    data: _BytesLike | StringListDecoder, count: SupportsIndex
) -> list[ResourceHandle]: ...
