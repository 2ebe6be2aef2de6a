"""The type name and hash that a resource handle uses to identify its resource's class."""

import functools
import struct

from tfcore.runtime._arguments import validate_string

_SEED = 0xDECAFCAFFE
_MULTIPLIER = 0xC6A4A7935BD1E995
_UINT64_MASK = 2**64 - 1


def get_type_name(cls: type) -> str:
    """Return `resource_type_name` if `cls` itself defines it, and otherwise the qualified name."""
    if not isinstance(cls, type):
        raise TypeError(f"type must be a class, got {cls!r}")
    if "resource_type_name" in cls.__dict__:
        return validate_string(cls.__dict__["resource_type_name"], "resource_type_name")
    # multiprocessing imports the main script as `__mp_main__` in spawned processes.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}.{cls.__qualname__}"


@functools.lru_cache(maxsize=1024)
def hash_type_name(type_name: str) -> int:
    """Return MurmurHash64A of `type_name`, with TensorFlow's seed.

    >>> hex(hash_type_name("N10tensorflow3VarE"))
    '0xf23c5122fe0979e5'
    """
    data = type_name.encode()
    tail_offset = len(data) - len(data) % 8
    state = _SEED ^ (len(data) * _MULTIPLIER & _UINT64_MASK)
    for (block,) in struct.iter_unpack("<Q", data[:tail_offset]):
        state = _multiply_uint64(state ^ _multiply_uint64(_mix_bits(_multiply_uint64(block))))
    if tail_offset < len(data):
        state = _multiply_uint64(state ^ int.from_bytes(data[tail_offset:], "little"))
    return _mix_bits(_multiply_uint64(_mix_bits(state)))


def _multiply_uint64(value: int) -> int:
    return value * _MULTIPLIER & _UINT64_MASK


def _mix_bits(value: int) -> int:
    return value ^ value >> 47
