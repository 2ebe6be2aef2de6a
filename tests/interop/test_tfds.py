"""tfcore.tfds returns what tensorflow_datasets returns, for directories that it generates."""

import itertools
import pickle
import sys

import grain
import numpy as np
import pytest
import torch

import tfcore.tfds
from tests.doc_pages import ROOT, run_code_blocks
from tests.tfds import write_golden
from tests.tfds.support import load_expected, to_literal
from tests.tfds.write_golden import F, read_examples, tfds
from tfcore import DecodeError, InvalidArgumentError


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Return TFDS's and tfcore's builders for 250 train examples in 5 shards."""
    data_dir = tmp_path_factory.mktemp("shapes")
    expected = write_golden.generate_shapes(data_dir, 250, 5)
    return expected, tfcore.tfds.builder("shapes", data_dir=data_dir)


@pytest.fixture(scope="module")
def array_record_shapes(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("array_record")
    expected = write_golden.generate_shapes(data_dir, file_format="array_record")
    return expected, tfcore.tfds.builder_from_directory(expected.data_dir)


def test_every_feature_class_matches_tfds(tmp_path):
    for name, expected in write_golden.generate_golden_datasets(tmp_path).items():
        assert expected == load_expected(name), "the golden files are out of date"
        builder = tfcore.tfds.builder(name, data_dir=tmp_path)
        assert list(map(to_literal, builder.as_dataset("train"))) == expected
        assert list(map(to_literal, builder.as_data_source("train"))) == expected


@pytest.mark.parametrize("name", ["episodes", "all_features"])
def test_feature_shapes_and_dtypes_match_tfds(name):
    builder = tfcore.tfds.builder(name)
    features, expected = builder.info.features, tfds.builder_from_directory(builder.data_dir).info
    assert features.shape == expected.features.shape
    assert features.np_dtype == expected.features.np_dtype


def test_batches_and_encoded_images_match_tfds(shapes):
    expected, builder = shapes
    split = "test+train[3%:-7%]"
    batches = builder.as_dataset(split, batch_size=64)
    assert list(map(to_literal, batches)) == read_examples(expected, split, batch_size=64)
    encoded = read_examples(expected, "test", decoders={"image": tfds.decode.SkipDecoding()})
    assert list(map(to_literal, builder.as_dataset("test", decode_images=False))) == encoded


def generate_split_expressions():
    bounds = ["", "0", "1", "-1", "7", "-7", "1_0", "250", "251", "1%", "3%", "5%", "-10%", "12.5%"]
    bounds += ["0.2%", "-0.1%", "100%", "101%", "0shard", "1shard", "3shard", "-1shard", "99shard"]
    for start, stop in itertools.product(bounds, repeat=2):
        if not ("%" in start + stop and "shard" in start + stop):
            yield f"train[{start}:{stop}]"
    yield from (f"train[{index}shard]" for index in range(-7, 8))
    yield from ["all", "test + train[:3]+train[:3]", "all+test", "all[:50%]", "val", "", "train+"]
    yield from ["train[5]", "train[::2]", "train[: 2]", "train[1.5:3]", "train[1%]", "train[]"]


def test_split_expressions_select_the_records_that_tfds_selects(shapes):
    expected_splits, splits = (builder.info.splits for builder in shapes)
    for split in generate_split_expressions():
        try:
            instructions = expected_splits[split].file_instructions
        except ValueError, KeyError, AssertionError, NotImplementedError:
            with pytest.raises(InvalidArgumentError, match="invalid split"):
                splits[split]
            continue
        # For a stop before the start, TFDS may return an instruction with a negative count.
        expected = [(part.filename, part.skip, part.take) for part in instructions if part.take > 0]
        actual = [(r.file.name, r.start, r.stop - r.start) for r in splits.select_ranges(split)]
        assert actual == expected, split
        assert splits[split].num_examples == sum(take for *_, take in expected), split


def test_root_may_be_a_translation(tmp_path, monkeypatch):
    monkeypatch.setattr(F, "FeaturesDict", lambda root: root)
    rows = [{"en": "cat", "de": "Katze"}]
    root = F.Translation(["en", "de"])
    expected = write_golden.generate_dataset(tmp_path, "pairs", root, {"train": rows})
    dataset = tfcore.tfds.builder("pairs", data_dir=tmp_path).as_dataset("train")
    assert list(map(to_literal, dataset)) == read_examples(expected, "train")


def test_array_record_source_matches_tfds(array_record_shapes):
    expected, builder = array_record_shapes
    split = "train[3:-2]+test"
    source = pickle.loads(pickle.dumps(builder.as_data_source(split)))
    expected_source = expected.as_data_source(split)
    assert len(source) == len(expected_source)
    for index, example in enumerate(source):
        np.testing.assert_equal(example, expected_source[index])
    with pytest.raises(InvalidArgumentError, match="got array_record; use as_data_source"):
        builder.as_dataset("train")


def test_array_record_source_rejects_invalid_shards(array_record_shapes, tmp_path):
    original = array_record_shapes[0].data_path
    for path in original.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    name = "shapes-{}.array_record-0000{}-of-00003"
    (tmp_path / name.format("train", 0)).write_bytes(b"not an ArrayRecord file")
    (tmp_path / name.format("test", 1)).rename(tmp_path / name.format("train", 2))
    builder = tfcore.tfds.builder_from_directory(tmp_path)
    with pytest.raises(DecodeError, match=f"{name.format('train', 0)}: record 0: invalid"):
        builder.as_data_source("train")[0]
    with pytest.raises(DecodeError, match=f"{name.format('train', 2)}: expected 7 records"):
        builder.as_data_source("train")[-1]
    with pytest.raises(FileNotFoundError, match=name.format("test", 1)):
        builder.as_data_source("test")


def test_split_feeds_a_pytorch_loop(shapes):
    dataset = shapes[1].as_dataset("train", batch_size=100, shuffle=True)
    batches = list(torch.utils.data.DataLoader(dataset.to_torch(), batch_size=None))
    assert [batch["image"].shape[0] for batch in batches] == [100, 100, 50]
    assert torch.cat([batch["id"] for batch in batches]).sort().values.tolist() == list(range(250))
    episode = next(iter(tfcore.tfds.builder("episodes").as_dataset("train").to_torch()))
    assert episode["steps"]["action"].dtype == torch.float32


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fixture_name", ["shapes", "array_record_shapes"])
def test_data_source_feeds_pytorch_workers_and_grain(fixture_name, request):
    source = request.getfixturevalue(fixture_name)[1].as_data_source("train[:20]")
    ids = [example["id"] for example in source]
    context = "fork" if sys.platform == "linux" else None
    loader = torch.utils.data.DataLoader(source, 8, num_workers=2, multiprocessing_context=context)
    assert torch.cat([batch["id"] for batch in loader]).tolist() == ids
    batches = grain.MapDataset.source(source).batch(8).to_iter_dataset()
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == ids


@pytest.mark.parametrize("page", ["parsing.md", "tfds.md"])
def test_guide_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(ROOT / "docs" / "guide" / page, "python", "pycon", "py")
