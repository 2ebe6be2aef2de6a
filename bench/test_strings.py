"""String lists, in each direction."""

from functools import partial

import pyarrow as pa

from bench import baselines, targets
from bench.targets import MIN_ITEM_COUNT
from tests import shim
from tfcore import decode_string_list, encode_string_list


def test_decode_to_string_list(bench, strings):
    """Neither side copies the strings."""
    data, count = strings.data, strings.count
    bench(
        "decode_string_list",
        lambda: decode_string_list(data, count),
        strings.items,
        baselines=baselines.wrap_cpp(shim.view_string_list, data, count),
        size=len(data),
        memcpy=False,
        output=8 * (count + 1),
        targets=strings.select_targets(
            *targets.DECODE_STRINGS, targets.OFFSETS_MEMORY, at_least=MIN_ITEM_COUNT
        ),
    )


def test_decode_to_list(bench, strings):
    data, count = strings.data, strings.count
    bench(
        "decode_string_list.tolist",
        lambda: decode_string_list(data, count).tolist(),
        strings.items,
        baselines=baselines.wrap_cpp(shim.decode_string_list, data, count)
        + baselines.make_repeated_bytes_reader(strings.items),
        size=len(data),
        targets=strings.select_targets(*targets.DECODE_LIST),
    )


def test_encode_from_list(bench, strings):
    items = strings.items
    bench(
        "encode_string_list(list)",
        partial(encode_string_list, items),  # a lambda would add a third to the shortest row
        strings.data,
        baselines=baselines.wrap_cpp(shim.encode_string_list, items)
        + baselines.make_repeated_bytes_writer(items),
        size=len(strings.data),
        targets=strings.select_targets(*targets.ENCODE_LIST)
        + strings.select_targets(targets.ENCODE_MEMORY, at_least=100),
    )


def measure_column_encoding(bench, strings, kind, column):
    bench(
        f"encode_string_list({kind})",
        lambda: encode_string_list(column),
        strings.data,
        baselines=baselines.wrap_cpp(shim.encode_string_list, strings.items),
        size=len(strings.data),
        targets=strings.select_targets(*targets.ENCODE_COLUMN, at_least=MIN_ITEM_COUNT)
        + strings.select_targets(targets.ENCODE_MEMORY, at_least=100),
    )


def test_encode_from_arrow(bench, strings):
    measure_column_encoding(bench, strings, "Arrow", pa.array(strings.items, pa.binary()))


def test_encode_from_string_list(bench, strings):
    measure_column_encoding(
        bench, strings, "StringList", decode_string_list(strings.data, strings.count)
    )
