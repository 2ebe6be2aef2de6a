"""The split grammar. tests/interop/test_tfds.py compares many more expressions with TFDS."""

import re

import pytest

from tfcore import InvalidArgumentError, tfds
from tfcore.tfds._splits import Shard, SplitDict

SPLITS = SplitDict(
    {
        "train": [Shard(f"train{index}", 50) for index in range(5)],
        "dev-1": [Shard("empty", 0), Shard("dev", 30)],
    }
)


@pytest.mark.parametrize(
    ("split", "count"),
    [
        ("train[:1%]", 2),  # 2.5 rounds to even
        ("train[:3%]", 8),
        ("train[:12.5%]", 31),
        ("train[:-7]", 243),
        ("train[:1_0]", 10),
        ("train[:0shard]", 250),
        ("train[:-1shard]", 200),
        ("train[:3] + train[:3]", 6),
        ("all", 280),
        *((f"train[{bounds}]", 0) for bounds in ["5:5", ":0", ":0.2%", "99shard", "20:10"]),
    ],
)
def test_split_expression_has_expected_size(split, count):
    assert SPLITS[split].num_examples == count


@pytest.mark.parametrize(
    ("split", "ranges"),
    [
        ("train[10%:20]", [("train0", 25, 50, 50)]),
        ("train[-10%:]", [("train4", 25, 50, 50)]),
        ("train[49:101]", [("train0", 49, 50, 50), ("train1", 0, 50, 50), ("train2", 0, 1, 50)]),
        ("dev-1+train[-1shard]", [("dev", 0, 30, 30), ("train4", 0, 50, 50)]),
    ],
)
def test_select_ranges_returns_expected_ranges(split, ranges):
    assert [tuple(record_range) for record_range in SPLITS.select_ranges(split)] == ranges


@pytest.mark.parametrize(
    ("split", "text"),
    [
        ("val", "there is no split 'val'; the splits are ['train', 'dev-1']"),
        ("all[:50%]", "all cannot be sliced"),
        ("train[:251]", "from -250 to 250, got 251"),
        ("train[:101%]", "from -100 to 100, got 101%"),
        ("train[1.5:3]", "must be an integer"),
        ("train[1%:2shard]", "one unit, got % and shard"),
        *(
            (split, "expected a name with an optional slice")
            for split in ["", "train+", "train[5]", "train[:]", "train[::2]", "train[: 2]"]
        ),
    ],
)
def test_invalid_split_is_rejected(split, text):
    pattern = f"^invalid split {re.escape(repr(split))}: .*{re.escape(text)}"
    with pytest.raises(InvalidArgumentError, match=pattern):
        SPLITS[split]


def test_as_dataset_rejects_empty_selection():
    with pytest.raises(InvalidArgumentError, match=r"split 'train\[5:5\]' selects no examples"):
        tfds.builder("shapes").as_dataset("train[5:5]")
