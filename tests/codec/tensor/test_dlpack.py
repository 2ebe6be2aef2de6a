"""DLPack export and import, against NumPy and against tfcore itself."""

import ctypes

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import DTYPES, NUMBERS, assert_same_array, get_name
from tests.leaks import assert_no_leak
from tfcore import InvalidArgumentError, Tensor, parse_tensor, serialize_tensor

SUPPORTED_DTYPES = [dtype for dtype in NUMBERS if not any(map(dtype.name.count, ["INT4", "INT2"]))]
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)

needs_dlpack_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy supports DLPack 1 since 2.1"
)
get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPackProducer:
    """Exposes a value only through DLPack."""

    def __init__(self, value):
        self.value = value

    def __dlpack__(self, **options):
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.value.__dlpack_device__()


class LegacyProducer(DLPackProducer):
    def __dlpack__(self):
        return self.value.__dlpack__()


class PatchedProducer(DLPackProducer):
    """Overwrites the field of DLManagedTensorVersioned with the given ctypes type and offset."""

    def __init__(self, field_type, offset, value):
        self.field, self.value = (field_type, offset), value

    def __dlpack__(self, **options):
        capsule = Tensor(VALUES).__dlpack__(**options)
        field_type, offset = self.field
        field_type.from_address(
            get_capsule_pointer(capsule, b"dltensor_versioned") + offset
        ).value = self.value
        return capsule


def make_view_at_alignment(remainder):
    """Return a tensor that views bytes at an address equal to `remainder` modulo 64."""
    data = serialize_tensor(VALUES)
    copies = memoryview(data.ljust(65) * 64)  # one copy starts at each remainder
    tensors = (parse_tensor(copies[65 * n :][: len(data)]) for n in range(64))
    return next(tensor for tensor in tensors if np.asarray(tensor).ctypes.data % 64 == remainder)


@pytest.mark.parametrize("producer", [DLPackProducer, LegacyProducer])
@pytest.mark.parametrize("dtype", SUPPORTED_DTYPES, ids=get_name)
def test_dlpack_round_trips_each_dtype_and_shape(dtype, producer):
    for shape in [(), (0, 3), (2, 1, 3)]:
        array = (np.arange(np.prod(shape)) % 2).astype(dtype.numpy_dtype).reshape(shape)
        assert_same_array(Tensor(producer(Tensor(array, dtype))).numpy(), array)
        if array.dtype.type.__module__ == "numpy":
            assert_same_array(np.from_dlpack(Tensor(array, dtype)), array)
            assert_same_array(Tensor(producer(array)).numpy(), array)


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in DTYPES if dtype not in SUPPORTED_DTYPES], ids=get_name
)
def test_export_rejects_unsupported_dtype(dtype):
    with assert_raises_exactly(f"DLPack does not support the dtype {dtype}", BufferError):
        Tensor([], dtype).__dlpack__()


@pytest.mark.parametrize("array", [VALUES.T, VALUES[::-1, ::2], VALUES[1:, 1:]])
def test_import_respects_strides(array):
    assert serialize_tensor(DLPackProducer(array)) == serialize_tensor(array.copy())


def test_import_copies_unless_copy_is_false():
    array = VALUES.copy()
    copied, viewed = Tensor(DLPackProducer(array)), Tensor(DLPackProducer(array), copy=False)
    array += 1
    assert (copied, viewed) == (Tensor(VALUES), Tensor(array))


@pytest.mark.parametrize("remainder", range(4))
def test_export_returns_aligned_copy(remainder):
    tensor = make_view_at_alignment(remainder)
    array = np.from_dlpack(tensor)
    assert_same_array(array, VALUES)
    assert array.ctypes.data % 64 == 0
    assert not np.shares_memory(array, np.asarray(tensor))


@needs_dlpack_1
def test_export_view_is_read_only():
    tensor = make_view_at_alignment(0)
    array = np.from_dlpack(tensor, copy=False)
    assert np.shares_memory(array, np.asarray(tensor))
    assert not array.flags.writeable


@pytest.mark.parametrize("remainder", [1, 4, 32])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_export_rejects_misaligned_view(remainder, version):
    text = "copy=False, but the tensor's memory is not aligned to 64 bytes"
    with assert_raises_exactly(text, BufferError):
        make_view_at_alignment(remainder).__dlpack__(max_version=version, copy=False)


def read_struct_field(capsule, field_type, offset):
    return field_type.from_address(
        get_capsule_pointer(capsule, b"dltensor_versioned") + offset
    ).value


@pytest.mark.parametrize("copy", [None, False])
def test_export_empty_tensor_has_null_data_and_version_1_1(copy):
    capsule = Tensor([], "float8_e5m2").__dlpack__(max_version=(1, 1), copy=copy)
    assert (
        read_struct_field(capsule, ctypes.c_uint32, 0),
        read_struct_field(capsule, ctypes.c_uint32, 4),
    ) == (1, 1)
    assert read_struct_field(capsule, ctypes.c_void_p, 32) is None


def test_export_packs_float4_low_nibble_first():
    tensor = Tensor([0.5, -6, 1], "float4_e2m1fn")
    capsule = tensor.__dlpack__(max_version=(1, 1))
    assert (
        read_struct_field(capsule, ctypes.c_uint8, 52),
        read_struct_field(capsule, ctypes.c_uint8, 53),
    ) == (17, 4)
    assert ctypes.string_at(read_struct_field(capsule, ctypes.c_void_p, 32), 2) == b"\xf1\x02"
    with assert_raises_exactly(
        "copy=False, but DLPack's packed 4-bit layout requires a copy", BufferError
    ):
        tensor.__dlpack__(copy=False)


def test_import_padded_float4():
    class PaddedProducer:
        def __dlpack__(self, **options):
            capsule = Tensor([1, 15, 2], "uint8").__dlpack__(**options)
            address = get_capsule_pointer(capsule, b"dltensor_versioned")
            for offset, value in (24, 4), (52, 17), (53, 4):  # the flags, the code and the bits
                ctypes.c_uint8.from_address(address + offset).value = value
            return capsule

    assert Tensor(PaddedProducer()) == Tensor([0.5, -6, 1], "float4_e2m1fn")


def test_export_rejects_stream():
    with assert_raises_exactly("stream must be None for a CPU tensor, got 1", BufferError):
        Tensor(1).__dlpack__(stream=1)


def test_export_rejects_non_cpu_device():
    assert Tensor(1).__dlpack_device__() == (1, 0)
    with assert_raises_exactly("dl_device must be the CPU, (1, 0), got (2, 0)", BufferError):
        Tensor(1).__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ((ctypes.c_uint32, 0, 2), "expected DLPack major version 1, got 2"),
        ((ctypes.c_uint64, 32, 0), "the DLPack tensor has shape [2, 3], but data is NULL"),
        (
            (ctypes.c_int32, 40, 2),
            "the tensor is not on the CPU (DLPack device_type=2); copy it to the CPU first",
        ),
        (
            (ctypes.c_uint8, 52, 3),
            "TensorFlow has no dtype for the DLPack type with code=3, bits=32, lanes=1",
        ),
        (
            (ctypes.c_uint16, 54, 4),
            "TensorFlow has no dtype for the DLPack type with code=2, bits=32, lanes=4",
        ),
    ],
    ids=["version", "data", "device", "code", "lanes"],
)
def test_import_rejects_invalid_capsule(field, text):
    with assert_raises_exactly(text):
        Tensor(PatchedProducer(*field))
    assert_no_leak(lambda: Tensor(PatchedProducer(*field)), raises=InvalidArgumentError)


def test_import_reports_producer_error():
    with pytest.raises(InvalidArgumentError, match="DLPack does not support the dtype string"):
        Tensor(DLPackProducer(Tensor("a")))


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_unconsumed_capsule_does_not_leak(version, copy):
    assert_no_leak(lambda: Tensor(VALUES).__dlpack__(max_version=version, copy=copy))


@pytest.mark.parametrize("producer", [DLPackProducer, LegacyProducer])
def test_consumed_capsule_does_not_leak(producer):
    assert_no_leak(lambda: Tensor(producer(VALUES), copy=False), watch=[VALUES])
    assert_no_leak(lambda: np.from_dlpack(producer(Tensor(VALUES))), watch=[VALUES])
