"""Every dtype, layout and kind of shape, against bytes that TensorFlow wrote."""

import pytest

from tests import golden
from tests.codec.tensor.support import (
    DTYPES,
    GOLDEN,
    LAYOUTS,
    assert_same_array,
    get_name,
    make_golden_tensor,
)
from tfcore import (
    TensorProto,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    peek_tensor,
    serialize_tensor,
    serialize_tensor_into,
    serialized_tensor_size,
)


def test_golden_files_cover_every_dtype():
    assert {row.tensor[0] for row in GOLDEN} == set(DTYPES)


@pytest.mark.parametrize("row", GOLDEN, ids=get_name)
def test_encoding_matches_tensorflow(row):
    tensor = make_golden_tensor(row.tensor)
    for value in (tensor, tensor.numpy()):
        for layout in LAYOUTS:
            expected = row.encodings[layout]
            buffer = bytearray(len(expected))
            assert serialize_tensor(value, tensor.dtype, layout=layout) == expected
            assert serialized_tensor_size(value, tensor.dtype, layout=layout) == len(expected)
            assert serialize_tensor_into(buffer, value, tensor.dtype, layout=layout) == len(buffer)
            assert buffer == expected
        default = row.encodings.get("serialize_tensor", row.encodings["content"])
        assert serialize_tensor(value, tensor.dtype) == default
        expected_message = row.encodings.get("make_tensor_proto", row.encodings["fields"])
        assert make_tensor_proto(value, tensor.dtype).SerializeToString() == expected_message


@pytest.mark.parametrize("row", GOLDEN, ids=get_name)
def test_decoding_matches_tensorflow(row):
    number, name, shape, _ = row.tensor
    expected = (
        make_golden_tensor(row.tensor).numpy()
        if name == "object"
        else golden.make_array(row.tensor)
    )
    for data in row.encodings.values():
        tensor = parse_tensor(data, number)
        assert (tensor.dtype, tensor.shape) == peek_tensor(data) == (number, shape)
        assert_same_array(tensor.numpy(), expected)
        assert_same_array(make_ndarray(data), expected)
        assert_same_array(make_ndarray(TensorProto.FromString(data)), expected)
        for layout in LAYOUTS:
            assert serialize_tensor(tensor, layout=layout) == row.encodings[layout]


@pytest.mark.parametrize("row", golden.load_rows("python_values"), ids=get_name)
def test_make_tensor_proto_matches_tensorflow_for_python_values(row):
    assert make_tensor_proto(row.value, **row.options).SerializeToString() == row.data
