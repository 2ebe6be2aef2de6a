"""Images, raw and serialized tensors, and nested lists inside Examples."""

import zlib

import numpy as np

import tfcore
from tests import golden
from tests.fuzz.targets.support import MAX_BYTES, register_target
from tfcore import records
from tfcore.records import ImageFeature, RawFeature, TensorFeature, VarLenFeature


def try_parse(record, feature):
    try:
        return records.parse_example(record, {"x": feature}, max_bytes=MAX_BYTES)["x"]
    except tfcore.DecodeError:
        return None


@register_target(lambda: [row.content for row in golden.load_rows("images")])
def fuzz_image(data):
    """Every conversion of a file has the same size, and a fixed shape has the same pixels."""
    record = records.serialize_example({"x": data})
    try_parse(record, ImageFeature([None, None, 1], "float32"))
    if (pixels := try_parse(record, ImageFeature([None, None, None]))) is None:
        return False
    for channel_count, dtype in (1, "uint8"), (2, "uint16"), (4, "uint8"):
        converted = try_parse(record, ImageFeature([None, None, channel_count], dtype))
        assert converted is None or converted.shape == (*pixels.shape[:2], channel_count)
    if pixels.size:
        assert np.array_equal(try_parse(record, ImageFeature(pixels.shape)), pixels)
    return True


def load_feature_seeds():
    array = np.arange(12, dtype=np.int16).reshape(2, 6)
    values = array.tobytes(), zlib.compress(array.tobytes()), tfcore.serialize_tensor(array)
    rows = [{"x": value} for value in values]
    rows.append({"x": array.ravel(), "n": [1, 0, 2, 3], "m": [3, 0, 1]})
    return list(map(records.serialize_example, rows))


@register_target(load_feature_seeds)
def fuzz_decoded_features(data):
    """A decoded feature rejects a record, or returns exactly the values that it stores."""
    strings, integers = (try_parse(data, VarLenFeature(dtype)) for dtype in ("string", "int64"))
    is_decoded = False
    for shape in [2, 6], [None, 3], [2, None]:
        for feature, decode in [
            (RawFeature(shape, "int16"), bytes),
            (RawFeature(shape, "int16", "zlib"), zlib.decompress),
            (TensorFeature(shape, "int16"), lambda s: tfcore.parse_tensor(s).numpy().tobytes()),
        ]:
            if (array := try_parse(data, feature)) is not None:
                assert array.tobytes() == decode(strings[0])
                is_decoded = True
    for partitions in ["n"], ["m", "n"], [2, "n"]:
        ragged = try_parse(data, VarLenFeature("int64", shape=[2], partitions=partitions))
        if ragged is not None:
            values, _ = tfcore.ragged.flatten_ragged(ragged)  # validates the row splits
            assert values.ravel().tolist() == integers.tolist()
            is_decoded = True
    return is_decoded
