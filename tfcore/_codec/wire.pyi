import sys
from typing import Any, TypeAlias, final

import numpy as np
from typing_extensions import Buffer

@final
class Span:
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class GrowableBuffer: ...

# NumPy's stubs declare the buffer protocol only from Python 3.12.
_BytesLike: TypeAlias = Buffer | np.ndarray[Any, Any]

def crc32c(data: _BytesLike, crc: int = 0) -> int: ...
def mask_crc32c(crc: int) -> int: ...
def combine_crcs(first: int, second: int, second_size: int) -> int: ...

MESSAGE_COST: int

def exceeds_parse_limit(data: bytes, nested: dict[int, Any], max_bytes: int) -> bool: ...
