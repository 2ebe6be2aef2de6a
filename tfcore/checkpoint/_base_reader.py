"""The interface and helpers that the bundle reader and the V1 reader share."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tfcore._codec.tensor import borrow_values, make_owned_tensor
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, NotFoundError
from tfcore.tensor import Tensor

__all__ = [
    "CheckpointReader",
    "MissingFileError",
    "OpenFileCache",
    "TensorInfo",
    "decode_key",
    "encode_name",
    "wrap_array",
]

_MAX_OPEN_FILES = 64  # per checkpoint


class TensorInfo(NamedTuple):
    """A tensor's metadata, from the checkpoint's index.

    Attributes:
        dtype: The element type.
        shape: The full shape, also for a partitioned variable.
        nbytes: The stored size, including the lengths and checksums of strings and variants. It is
            0 for strings in a V1 checkpoint, which does not record their size.

    >>> TensorInfo(DataType.FLOAT, (2, 3), 24).shape
    (2, 3)
    """

    dtype: DataType
    shape: tuple[int, ...]
    nbytes: int


class MissingFileError(FileNotFoundError, NotFoundError):  # The first base class sets `errno`.
    """A checkpoint, or one of its files, does not exist."""


class CheckpointReader(abc.ABC):
    """Reads the tensors of one checkpoint format. Each `name` argument must be in `entries`."""

    name: str  # The file that lists the tensors, for error messages.
    version: str  # The version of that file when it was opened.
    uses_range_requests = False  # Whether reads are limited by latency and can be concurrent.
    fingerprint = 0  # The CRC32C of the tensor metadata.
    entries: Mapping[str, Any]  # Sorted by encoded name.

    def get_entry(self, name: str) -> Any:
        """Return a tensor's validated entry, which has `dtype` and `shape` attributes."""
        return self.entries[name]

    @abc.abstractmethod
    def get_info(self, name: str) -> TensorInfo:
        """Return a tensor's metadata without reading its data."""

    @abc.abstractmethod
    def read_tensor(self, name: str) -> Tensor:
        """Read one tensor."""

    @abc.abstractmethod
    def read_array(self, name: str) -> NDArray[Any]:
        """Read one tensor into a new array."""

    @abc.abstractmethod
    def read_arrays(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Read tensors into new arrays, returned in the order of `names`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the open files."""

    def describe_unsupported_data(self) -> str:
        """Return a clause that names the format of an open data file, if it is unsupported."""
        return ""

    @contextlib.contextmanager
    def add_tensor_context(self, name: str) -> Iterator[None]:
        """Add the file and tensor names to a `DecodeError` or a NumPy shape error."""
        try:
            yield
        except ValueError as error:
            raise DecodeError(f"{self.name}: tensor {name!r}: {error}") from None


class OpenFileCache[T]:
    """A bounded, thread-safe cache of open files, by shard index.

    A file closes when its last reference is released, so eviction and `clear` never close a file
    that another thread is reading.
    """

    def __init__(self) -> None:
        self._files: dict[int, T] = {}

    def get_or_open(self, shard_index: int, open_file: Callable[[int], T]) -> T:
        """Return the cached file, or cache and return `open_file(shard_index)`."""
        if (file := self._files.get(shard_index)) is None:
            if len(self._files) >= _MAX_OPEN_FILES:
                self.clear()
            file = self._files[shard_index] = open_file(shard_index)
        return file

    def list_files(self) -> list[T]:
        """Return the files that are currently open."""
        return list(self._files.values())

    def clear(self) -> None:
        """Release all cached files."""
        self._files = {}


def decode_key(key: bytes) -> str:
    """Return the tensor name for an index key. Bytes that are not UTF-8 become surrogates."""
    return key.decode("utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    """Return the index key for a tensor name. This is the inverse of `decode_key`."""
    return name.encode("utf-8", "surrogateescape")


def wrap_array(dtype: DataType, array: NDArray[Any]) -> Tensor:
    """Return a tensor that takes ownership of `array`, which must have no other reference."""
    values = array.reshape(-1) if array.dtype.hasobject else array
    return make_owned_tensor(Tensor, borrow_values(dtype, array.shape, values, True), None)
