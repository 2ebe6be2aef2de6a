"""Formats tensors as TensorFlow's `SummarizeValue` and `DebugString` do."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import batched
from typing import Any, Protocol

import numpy as np

from tfcore.dtypes import DataType, get_dtype_info

__all__ = ["format_debug_string", "format_values"]


class _Sliceable(Protocol):
    def __getitem__(self, span: slice, /) -> Iterable[Any]: ...


_NAMED_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "'": r"\'", "\\": r"\\"}
# Lone surrogates represent bytes that are invalid UTF-8. TensorFlow emits those bytes unescaped,
# but a `str` that contains them cannot be printed.
_NEEDS_ESCAPE = re.compile("[\x00-\x1f\x7f\"'\\\\\udc80-\udcff]")


def _escape_character(match: re.Match[str]) -> str:
    return _NAMED_ESCAPES.get(match[0]) or f"\\{ord(match[0]) & 0xFF:03o}"


def _format_string(item: bytes) -> str:
    return _NEEDS_ESCAPE.sub(_escape_character, str(item, "utf-8", "surrogateescape"))


def _format_real(value: float, bits: int) -> str:
    """Use the lower precision if it round-trips. Types under 32 bits are formatted as float32."""
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    short_digits, full_digits, parse = (15, 17, np.float64) if bits == 64 else (6, 9, np.float32)
    text = f"{value:.{short_digits}g}"
    return text if float(parse(text)) == value else f"{value:.{full_digits}g}"


def _format_complex(value: complex, bits: int) -> str:
    return f"({_format_real(value.real, bits // 2)},{_format_real(value.imag, bits // 2)})"


def _get_formatter(kind: str, bits: int) -> Callable[[Any], str]:
    if kind == "string":
        return _format_string
    if kind == "float":
        return lambda item: _format_real(float(item), bits)
    if kind == "complex":
        return lambda item: _format_complex(complex(item), bits)
    if kind in ("resource", "variant"):
        return lambda item: f"<{item.debug_string()}>"
    return lambda item: str(int(item))


def _format_nested(texts: list[str], shape: tuple[int, ...]) -> str:
    """Enclose each complete or partial sub-array in brackets, innermost axis first."""
    width = shape[-1]
    rows = batched(texts, width, strict=False)
    parts = [f"[{' '.join(row)}{'...' if len(row) < width else ''}]" for row in rows]
    for size in reversed(shape[1:-1]):
        parts = [f"[{''.join(group)}]" for group in batched(parts, size, strict=False)]
    return "".join(parts)


def format_values(
    dtype: DataType, shape: tuple[int, ...], elements: _Sliceable, max_entries: int
) -> str:
    """Return the first `max_entries` of a tensor's row-major elements, or all if it is negative.

    >>> format_values(DataType.INT32, (2, 2), np.arange(1, 5), 3)
    '[1 2][3...]...'
    """
    info = get_dtype_info(dtype)
    count = math.prod(shape)
    entry_count = count if max_entries < 0 else min(count, max_entries)
    if entry_count == 0:  # TensorFlow omits the ellipsis only for bool
        return "..." if count and info.kind != "bool" else ""
    texts = list(map(_get_formatter(info.kind, info.bits), elements[:entry_count]))
    is_flat = len(shape) < 2 or info.kind in ("resource", "variant")
    return (" ".join(texts) if is_flat else _format_nested(texts, shape)) + (
        "..." if entry_count < count else ""
    )


def format_debug_string(
    dtype: DataType, shape: tuple[int, ...], elements: _Sliceable, max_entries: int
) -> str:
    """Return a tensor's dtype, shape and first `max_entries` elements.

    >>> format_debug_string(DataType.STRING, (2,), [b"a", b"b\\n"], 3)
    'Tensor<type: string shape: [2] values: a b\\\\n>'
    """
    dims = ",".join(map(str, shape))
    values = format_values(dtype, shape, elements, max_entries)
    return f"Tensor<type: {dtype.name.lower()} shape: [{dims}] values: {values}>"
