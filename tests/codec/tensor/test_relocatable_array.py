"""Copying from relocatable storage. tests/interop covers PyTorch's storage."""

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import assert_same_array
from tfcore import DataType, serialize_tensor
from tfcore._codec.tensor import RelocatableArray, borrow_values


class Storage:
    def __init__(self, dtype):
        self.array = np.arange(24).astype(dtype).reshape(2, 3, 4)

    def make_array(self, select):
        layout = select(self.array)
        offset = layout.ctypes.data - self.array.ctypes.data if layout.size else 0
        return RelocatableArray(
            layout, offset, lambda: self.array.ctypes.data, lambda: self.array.nbytes
        )


SELECTIONS = {
    "entire array": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "rows": lambda x: x[:, 1:],
    "columns": lambda x: x[1:, :, 1::2],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
    "broadcast": lambda x: np.broadcast_to(x[:, :1, 2:], (2, 5, 2)),
}


@pytest.mark.parametrize(
    "dtype", [DataType.UINT8, DataType.HALF, DataType.FLOAT, DataType.COMPLEX128]
)
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=list(SELECTIONS))
def test_copy_reads_current_storage_address(select, dtype):
    storage = Storage(dtype.numpy_dtype)
    relocatable = storage.make_array(select)
    storage.array = storage.array + 1
    expected = select(storage.array)
    assert_same_array(np.asarray(relocatable), expected)
    assert not np.shares_memory(np.asarray(relocatable), storage.array)
    assert serialize_tensor(
        borrow_values(dtype, relocatable.shape, relocatable)
    ) == serialize_tensor(expected)


def test_long_copy_looks_up_address_per_chunk():
    storages = [np.full((3, 2**22 + 2), value, np.uint8) for value in (1, 2)]
    addresses = iter([storage.ctypes.data for storage in storages])
    relocatable = RelocatableArray(
        storages[0][:, 1:], 1, addresses.__next__, lambda: storages[0].nbytes
    )
    assert np.bincount(np.asarray(relocatable).ravel()).tolist() == [0, 2**23, 2**22 + 3]


def test_copy_rejects_shrunk_storage():
    storage = Storage(np.uint8)
    relocatable = storage.make_array(SELECTIONS["columns"])
    storage.array = np.zeros(23, np.uint8)
    with assert_raises_exactly("the tensor's storage must have at least 24 bytes, got 23"):
        np.asarray(relocatable)
