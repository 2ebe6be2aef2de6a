"""String lists from each family of containers, and the methods of StringList."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.dtypes import StringDType

from bench import baselines, workloads
from bench.baselines import wrap_cpp, wrap_other
from bench.extended.cases import Case, make_table_test
from tests import shim
from tfcore import StringList, StringListEncoder, decode_string_list, encode_string_list, protos


def make_workload(texts):
    items = [text.encode() for text in texts]
    data, array = encode_string_list(items), pa.array(items, pa.large_binary())
    return SimpleNamespace(
        texts=texts, items=items, data=data, array=array, strings=StringList(items)
    )


def make_encode_case(make_container, workload):
    """The baselines start from `bytes`, whatever the container."""
    return Case(
        partial(encode_string_list, make_container(workload)),
        workload.data,
        wrap_cpp(shim.encode_string_list, workload.items)
        + baselines.make_repeated_bytes_writer(workload.items),
    )


def make_decode_case(buffer_type, cpp_operation, workload):
    data, count = workload.data, len(workload.items)
    call = partial(decode_string_list, buffer_type(data), count)
    return Case(call, workload.items, wrap_cpp(cpp_operation, data, count))


def make_append_case(workload):
    def append_to_encoder():
        encoder = StringListEncoder()
        for item in workload.items:
            encoder.append(item)
        return encoder.finalize()

    def append_to_message():
        field = (message := protos.TensorProto()).string_val
        for item in workload.items:
            field.append(item)
        return message.SerializeToString()

    baseline = baselines.wrap_protobuf(append_to_message, baselines.convert_repeated_bytes)
    return Case(append_to_encoder, workload.data, baseline)


def make_method_case(method, arrow_method, workload):
    """Compare a method with pyarrow's, as lists."""
    baseline = wrap_other("pyarrow", partial(arrow_method, workload.array))
    return Case(partial(method, workload.strings), to_list(baseline[0].call()), baseline, to_list)


def to_list(values):
    return values.to_pylist() if isinstance(values, pa.Array) else list(values)


def cast_to_text(array):
    return array.cast(pa.large_string())


CONTAINERS = {
    "list[bytes]": lambda workload: workload.items,
    "list[str]": lambda workload: workload.texts,
    "list[bytearray]": lambda workload: list(map(bytearray, workload.items)),
    "iterable": lambda workload: dict(enumerate(workload.items)).values(),
    "NumPy U": lambda workload: np.array(workload.texts),
    "NumPy StringDType": lambda workload: np.array(workload.texts, StringDType()),
    "Arrow dictionary": lambda workload: pa.array(workload.texts).dictionary_encode(),
    "Polars": lambda workload: pl.Series(workload.texts),
}
METHODS = {  # name: (StringList's method, pyarrow's)
    "StringList.tolist(text)": (
        lambda strings: strings.tolist(text=True),
        lambda array: cast_to_text(array).to_numpy(zero_copy_only=False).tolist(),
    ),
    "StringList.to_numpy": (StringList.to_numpy, partial(pa.Array.to_numpy, zero_copy_only=False)),
    "StringList[::2]": (lambda strings: strings[::2], lambda array: array[::2]),
    "iter(StringList)": (lambda strings: list(iter(strings)), pa.Array.to_pylist),
    "pyarrow.array(StringList, text)": (partial(pa.array, type=pa.large_string()), cast_to_text),
}
OPERATIONS = {
    **{
        f"encode_string_list({name})": partial(make_encode_case, make_container)
        for name, make_container in CONTAINERS.items()
    },
    "decode_string_list(bytes)": partial(make_decode_case, bytes, shim.view_string_list),
    "decode_string_list(bytearray)": partial(make_decode_case, bytearray, shim.decode_string_list),
    "StringListEncoder.append": make_append_case,
    **{name: partial(make_method_case, *methods) for name, methods in METHODS.items()},
}

test_strings = make_table_test(
    OPERATIONS,
    {
        "3 words": lambda: make_workload(["north", "", "süd"]),
        "20k skewed and non-ASCII": lambda: make_workload(
            workloads.make_skewed_texts(10_000) + workloads.make_non_ascii_texts(10_000)
        ),
    },
)


def make_outlier_workload(outlier_size, period):
    """The list encoder estimates its output size from a sample, which rare outliers defeat."""
    lengths = np.where(workloads.make_integers(0, period, 100_000), 8, outlier_size)
    return make_workload(list(map(bytes.decode, workloads.make_strings_with_lengths(lengths))))


test_outliers = make_table_test(
    {
        name: OPERATIONS[name]
        for name in ("encode_string_list(list[bytes])", "decode_string_list(bytes)")
    },
    {
        "100k, 1 in 3,000 of 20 kB": partial(make_outlier_workload, 20_000, 3000),
        "100k, 1 in 20 of 300 B": partial(make_outlier_workload, 300, 20),
    },
)
