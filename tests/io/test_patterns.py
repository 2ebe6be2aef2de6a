"""Source resolution, which has the same results for a path and a URL."""

import os
import re
import zipfile

import fsspec
import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.io.conftest import put_local_file
from tests.records.support import encode_records
from tfcore import InvalidArgumentError
from tfcore.records import read_records

NAMES = ["b.rec", "a.rec", "info.json", ".hidden", "_SUCCESS", "sub/c.rec", "sub/deep/d.rec"]


def read_names(source):
    return [record.decode() for record in read_records(source)]


def make_shard_names(stem, count, indices=None, suffix=""):
    return [f"{stem}-{index:05}-of-{count:05}{suffix}" for index in indices or range(count)]


def read_suggested_source(source, match):
    """Return the records of the source that the error for an ambiguous `source` suggests."""
    with pytest.raises(InvalidArgumentError, match=match) as caught:
        read_records(source)
    return read_names(re.search("such as '(.*?)'", str(caught.value))[1])


def test_directory_selects_data_files(root):
    root.put_records(*NAMES)
    assert read_names(root.url) == read_names(root.url + "/") == ["a.rec", "b.rec"]


def test_glob_is_sorted_and_skips_directories_and_hidden_files(root):
    root.put_records(*NAMES)
    assert read_names(f"{root.url}/*") == ["_SUCCESS", "a.rec", "b.rec", "info.json"]
    assert read_names(f"{root.url}/**/*.rec") == ["a.rec", "b.rec", "sub/c.rec", "sub/deep/d.rec"]
    assert read_names(f"{root.url}/s*/deep/[cd].rec") == ["sub/deep/d.rec"]
    assert read_names(f"{root.url}/sub/**") == ["sub/c.rec", "sub/deep/d.rec"]
    assert read_names(f"{root.url}/.h*") == [".hidden"]


def test_glob_does_not_enter_hidden_or_underscore_directories(root):
    root.put_records("g/a.rec", "g/.ipynb_checkpoints/a.rec", "g/_temporary/0/a.rec", "g/x/b.rec")
    assert read_names(f"{root.url}/g/**/*.rec") == ["g/a.rec", "g/x/b.rec"]
    assert read_names(f"{root.url}/g/*/*.rec") == ["g/x/b.rec"]
    assert read_names(f"{root.url}/g/_t*/**/*.rec") == ["g/_temporary/0/a.rec"]


@pytest.mark.parametrize("negation", "^!")
def test_glob_negates_character_class(root, negation):
    root.put_records(*(names := make_shard_names("data", 4)))
    assert read_names(f"{root.url}/data-0000[{negation}0]-of-00004") == names[1:]


def test_glob_keeps_caret_inside_character_class(fast_root):
    fast_root.put_records("[", "^", "!", "a")
    assert read_names(f"{fast_root.url}/[[^]") == ["[", "^"]


@pytest.mark.parametrize("name", ["[ab].rec", "x@2", "layers=[64,32]/x y.rec"])
def test_existing_path_is_not_a_pattern(root, name):
    root.put_records(name, "a.rec")
    assert read_names(f"{root.url}/{name}") == [name]


def test_existing_directory_in_pattern_is_literal(root):
    root.put_records("layers=[64,32]/a.rec", "layers=6/b.rec")
    assert read_names(f"{root.url}/layers=[64,32]/*.rec") == ["layers=[64,32]/a.rec"]


def test_relative_pattern_ignores_wildcards_in_working_directory(tmp_path, monkeypatch):
    put_local_file(tmp_path / "[x]" / "sub" / "a.rec", encode_records([b"a"]))
    monkeypatch.chdir(tmp_path / "[x]")
    assert read_names("*/*.rec") == read_names("./s*/../sub/a*") == read_names("**") == ["a"]


def test_list_keeps_order_and_set_is_sorted(root):
    root.put_records(*NAMES)
    paths = [f"{root.url}/sub", f"{root.url}/b.rec", f"{root.url}/a.rec"]
    assert read_names(paths) == read_names(np.array(paths)) == ["sub/c.rec", "b.rec", "a.rec"]
    assert read_names(set(paths)) == ["a.rec", "b.rec", "sub/c.rec"]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_shard_spec_requires_every_shard(root, suffix):
    names = make_shard_names("x", 3, suffix=suffix)
    root.put_records(names[0], names[2])
    with pytest.raises(FileNotFoundError, match=f"shard 1 of .*x@3{suffix} is missing.*{names[1]}"):
        read_records(f"{root.url}/x@3{suffix}")
    root.put_records(names[1])
    assert read_names(f"{root.url}/x@3{suffix}") == names


def test_shard_spec_with_huge_count_fails_early(fast_root):
    with pytest.raises(FileNotFoundError, match=r"shard 0 of .*x@999999999 is missing"):
        read_records(f"{fast_root.url}/x@999999999")


def test_source_without_files_is_rejected(root):
    root.put_records("a.rec", "only/info.json", "only/train/a.rec")
    for name, reason in (
        ("*.gz", "no file matches"),
        ("absent/*/*.gz", "no file matches"),
        ("only", "no data files; its subdirectories are train"),
        ("absent", "absent"),
    ):
        with pytest.raises(FileNotFoundError, match=reason):
            read_records([f"{root.url}/a.rec", f"{root.url}/{name}"])
    with assert_raises_exactly("source must name at least one file, got an empty list"):
        read_records([])


@pytest.mark.parametrize("source", ["", "train-*"])
def test_missing_shard_is_named(root, source):
    root.put_records(*make_shard_names("train", 4, [0, 1, 3]))
    with pytest.raises(FileNotFoundError, match="missing train-00002-of-00004; to read a subset"):
        read_records(f"{root.url}/{source}")


def test_pattern_or_list_selects_subset_of_shards(fast_root):
    fast_root.put_records(*(names := make_shard_names("train", 4, [0, 1, 3])))
    assert read_names(f"{fast_root.url}/train-0000[013]-*") == names
    assert read_names([f"{fast_root.url}/{name}" for name in names]) == names


@pytest.mark.parametrize("source", ["", "train-*"])
def test_stale_shard_set_is_ambiguous(root, source):
    root.put_records(*make_shard_names("train", 2), *make_shard_names("train", 4))
    match = r"2 shard sets .*: train-\*-of-00002, train-\*-of-00004"
    assert read_suggested_source(f"{root.url}/{source}", match) == make_shard_names("train", 4)


@pytest.mark.parametrize("source", ["", "x-*", "x@3"])
def test_shards_numbered_from_one_are_complete(fast_root, source):
    fast_root.put_records(*(names := make_shard_names("x", 3, [1, 2, 3])))
    assert read_names(f"{fast_root.url}/{source}") == names


@pytest.mark.parametrize(("indices", "missing"), [([1, 2], 0), ([1, 3], 2), ([0, 1], 2)])
def test_incomplete_shard_set_is_rejected_for_either_numbering(fast_root, indices, missing):
    fast_root.put_records(*make_shard_names("x", 3, indices))
    with pytest.raises(FileNotFoundError, match=f"missing x-0000{missing}-of-00003;"):
        read_records(fast_root.url)


def test_shard_sets_are_checked_for_each_directory_stem_and_suffix(fast_root):
    names = [*make_shard_names("a/x", 1), *make_shard_names("a/y", 2), *make_shard_names("b/x", 2)]
    fast_root.put_records(*names, "b/x-00000-of-00003.idx")
    assert read_names(f"{fast_root.url}/*/*[0-9]") == names
    with pytest.raises(FileNotFoundError, match=r"x-00001-of-00003\.idx"):
        read_records(f"{fast_root.url}/*/*")


def test_shard_name_with_huge_count_is_checked_in_bounded_time(fast_root):
    fast_root.put_records("x-0-of-999999999999")
    assert read_names(f"{fast_root.url}/x-[0]-of-*") == ["x-0-of-999999999999"]
    with pytest.raises(FileNotFoundError, match=r"missing x-1-of-999999999999, .*, \.\.\.;"):
        read_records(fast_root.url)


def test_tfds_directory_with_several_splits_is_ambiguous(root):
    train_names = make_shard_names("mnist-train.tfrecord", 2)
    root.put("dataset_info.json", b"{}")
    root.put("label.labels.txt", b"0\n1\n")
    root.put_records(*train_names)
    assert read_names(root.url) == train_names
    root.put_records(*make_shard_names("mnist-test.tfrecord", 1))
    match = "2 splits: mnist-test, mnist-train; .*builder_from_directory"
    assert read_suggested_source(root.url, match) == train_names


@pytest.mark.parametrize(
    ("names", "selected_count"),
    [
        (["x-fold1.rec-00000-of-00001", "x-fold2.rec-00000-of-00001", "dataset_info.json"], 1),
        (["train.rec", "test.rec"], 1),
        (["train-0.rec.gz", "train-1.rec.gz", "validation-0.rec.gz"], 2),
        (["coco_train2017.rec", "coco_val2017.rec"], 1),
        (["split=a/part-0", "split=b/part-0"], 1),
        (["set=train/part-0", "set=test/part-0"], 1),
        (["day=1/set=train/part-0", "day=2/set=train/part-0", "day=2/set=test/part-0"], 2),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_directory_with_several_splits_is_ambiguous(fast_root, names, selected_count):
    fast_root.put_records(*names)
    assert read_suggested_source(fast_root.url, "has 2 splits") == names[:selected_count]


@pytest.mark.parametrize(
    "names",
    [
        ["cats.rec", "dogs.rec", "restrained.rec"],
        ["train_a.rec", "train_b.rec"],
        ["a.tfrecord", "b.tfrecord.gz"],
        ["data.tfrecord-0", "data.tfrecord-1"],
        ["events.out.tfevents.1.alpha", "events.out.tfevents.2.beta"],
        ["part-r-00000", "part-r-00001.gz"],
        ["split=train/part-0", "split=train/part-1"],
    ],
    ids=lambda names: names[0],
)
def test_directory_with_one_dataset_is_not_ambiguous(fast_root, names):
    fast_root.put_records(*names)
    assert read_names(fast_root.url) == names


@pytest.mark.parametrize("suffix", ["_.gstmp", ".tmp", "~"])
def test_temporary_copies_are_skipped(fast_root, suffix):
    fast_root.put_records("a.tfrecord", f"a.tfrecord{suffix}")
    assert read_names(fast_root.url) == read_names(f"{fast_root.url}/a*") == ["a.tfrecord"]
    assert read_names(f"{fast_root.url}/*{suffix}") == [f"a.tfrecord{suffix}"]


def test_directory_with_other_record_file_type_is_ambiguous(root):
    root.put_records(*(names := make_shard_names("part", 2, suffix=".tfrecords")), "stats.pb")
    assert read_suggested_source(root.url, r"2 different suffixes: part-0.*, stats\.pb") == names


def test_directory_with_compressed_copy_is_ambiguous(fast_root):
    fast_root.put_records("a.rec", "a.rec.gz", "b.rec")
    assert read_suggested_source(fast_root.url, "2 different suffixes") == ["a.rec", "b.rec"]


@pytest.mark.parametrize("stale_names", [["x"], ["x.gz"], make_shard_names("x", 3)])
def test_directory_with_two_layouts_of_one_name_is_ambiguous(fast_root, stale_names):
    fast_root.put_records(*(names := make_shard_names("x", 2, suffix=".gz")), *stale_names)
    assert read_suggested_source(fast_root.url, "2 versions of 'x'") == names


def test_text_metadata_is_skipped_before_shards_are_checked(fast_root):
    fast_root.put("schema.pbtxt", b"feature {}")
    fast_root.put_records("part-00000-of-00004.tfrecords.gz")
    with pytest.raises(FileNotFoundError, match=r"missing part-00001-of-00004\.tfrecords\.gz, "):
        read_records(fast_root.url)


def test_directory_includes_partitions(root):
    names = ["day=1/hour=0/part-0.gz", "day=1/hour=1/part-0.gz", "day=2/part-0.gz"]
    root.put_records(*names, "_temporary/day=3/part-0.gz", "other/part-0.gz", "day=2/_SUCCESS")
    assert read_names(root.url) == names


def test_glob_visits_each_real_directory_once(tmp_path):
    put_local_file(tmp_path / "sub" / "a.rec", encode_records([b"a"]))
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to("sub")
    (tmp_path / "loop").symlink_to("loop")
    assert read_names(tmp_path / "**" / "*.rec") == read_names(tmp_path / "*" / "a.rec") == ["a"]


def test_dangling_symlink_in_directory_is_an_error(tmp_path):
    put_local_file(tmp_path / "a.rec", encode_records([b"a"]))
    (tmp_path / "b.rec").symlink_to("absent")
    with pytest.raises(FileNotFoundError, match=r"b\.rec"):
        read_names(tmp_path)


def test_unlistable_partition_is_an_error_and_glob_warns(tmp_path, monkeypatch):
    for day in 1, 2:
        put_local_file(tmp_path / f"day={day}" / "a.rec", encode_records([b"%d" % day]))
    scandir = os.scandir

    def scandir_with_permissions(path):  # The superuser ignores permission bits.
        if path.endswith("day=2"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_permissions)
    with pytest.raises(PermissionError, match="day=2"):
        read_records(tmp_path)
    with pytest.warns(RuntimeWarning, match="cannot be listed.*day=2") as caught:
        assert read_names(tmp_path / "**" / "*.rec") == ["1"]
    assert caught[0].filename == __file__


def test_pattern_inside_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "x/a.rec", "x/b.rec":
            archive.writestr(name, encode_records([name.encode()]))
    for source in "x", "x/*.rec", "**/*.rec":
        assert read_names(f"zip://{source}::{tmp_path}/a.zip") == ["x/a.rec", "x/b.rec"]


def test_open_files_are_a_list(fast_root):
    fast_root.put_records("train.rec", "test.rec")
    assert read_names(fsspec.open_files(f"{fast_root.url}/*.rec")) == ["test.rec", "train.rec"]
