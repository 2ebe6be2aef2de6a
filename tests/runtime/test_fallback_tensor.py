import io

import numpy as np
import pytest

from tfcore.dtypes import DataType, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.runtime import BaseKernelFallbackTensor, KernelFallbackTensor, TfrtDType
from tfcore.tensor import Tensor

# TensorFlow dtype names, indexed by TfrtDType value.
DTYPES_BY_TFRT_VALUE = [
    *("invalid", "uint8", "uint16", "uint32", "uint64", "bool", "int8", "int16", "int32", "int64"),
    *("float32", "float64", "complex64", "complex128", "float16", "bfloat16"),
    *("string", "resource", "variant", "quint8", "quint16", "qint8", "qint16", "qint32"),
]


@pytest.mark.parametrize(("enum_value", "name"), list(enumerate(DTYPES_BY_TFRT_VALUE)))
def test_tfrt_dtype_maps_to_and_from_tensorflow_dtype(enum_value, name):
    assert TfrtDType.from_dtype(name).value == enum_value
    assert TfrtDType(enum_value).to_dtype() is as_dtype("invalid" if name == "resource" else name)


def test_from_dtype_returns_unsupported_for_unmapped_dtypes():
    unmapped_dtypes = set(DataType) - set(map(as_dtype, DTYPES_BY_TFRT_VALUE))
    assert {TfrtDType.from_dtype(dtype).value for dtype in unmapped_dtypes} == {24}
    assert TfrtDType.UNSUPPORTED.to_dtype() is DataType.INVALID


def test_as_dtype_rejects_tfrt_dtype():
    with pytest.raises(TypeError, match="F32"):
        as_dtype(TfrtDType.F32)


@pytest.mark.parametrize(
    "wrap_tensor",
    [
        BaseKernelFallbackTensor,
        KernelFallbackTensor,
        KernelFallbackTensor.create,
        lambda tensor: KernelFallbackTensor(tensor, [2, 1], TfrtDType.F32),
        lambda tensor: BaseKernelFallbackTensor(tensor, (2, 1), np.float32),
    ],
)
def test_constructor_does_not_copy_tensor(wrap_tensor):
    tensor = Tensor([[1.0], [2.0]])
    fallback = wrap_tensor(tensor)
    assert fallback.tensor is tensor
    assert (fallback.shape, fallback.dtype, fallback.is_valid_type) == ((2, 1), TfrtDType.F32, True)


def test_is_valid_type_is_false_for_unsupported_dtype():
    fallback = KernelFallbackTensor(Tensor([1], "int4"))
    assert (fallback.dtype, fallback.is_valid_type) == (TfrtDType.UNSUPPORTED, False)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ([1, 2], None, r"the tensor's shape \[2\], got \[1, 2\]"),
        ([], None, r"shape \[2\], got \[\]"),
        ([None], None, "unknown"),
        ([2], TfrtDType.INVALID, "the tensor's dtype DT_INT32 .* got .*INVALID"),
        ([2], TfrtDType.UI32, "got .*UI32"),  # UI32 and DT_INT32 have the same enum value.
        (None, "int64", "got 'int64'"),
    ],
)
def test_constructor_rejects_mismatched_shape_or_dtype(shape, dtype, message):
    with pytest.raises(InvalidArgumentError, match=message):
        KernelFallbackTensor([1, 2], shape, dtype)


def test_print_writes_debug_string(capsys):
    fallback, file = KernelFallbackTensor(np.arange(4, dtype=np.uint8)), io.StringIO()
    fallback.print()
    fallback.print(file=file)
    text = "Tensor<type: uint8 shape: [4] values: 0 1 2...>"
    assert capsys.readouterr().out == file.getvalue() == str(fallback) == text


def test_name_returns_tfrt_type_name():
    assert KernelFallbackTensor.name() == "KernelFallback"
