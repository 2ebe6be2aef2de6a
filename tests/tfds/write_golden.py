"""Generates datasets with tensorflow_datasets, and records the values that it reads from them.

python -m tests.tfds.write_golden    # rewrites tests/data/tfds
"""

import io
import os
import shutil

import numpy as np

from tests.records.image_cases import encode_with_pillow, make_pixels
from tests.tfds.support import DATA_DIR, EXPECTED_PATH, to_literal

os.environ["NO_GCE_CHECK"] = "true"

import tensorflow as tf
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # otherwise it contacts Google Cloud
F = tfds.features


def make_tensor(shape, dtype, encoding="none", **options):
    return F.Tensor(shape=shape, dtype=dtype, encoding=encoding, **options)


def make_array(dtype, *shape):
    return (np.arange(np.prod(shape, dtype=int)) * 1.1).astype(dtype).reshape(shape)


def make_image(channel_count=3, dtype="uint8", height=4):
    return make_pixels(channel_count, dtype, height, 5)


def make_feature_cases():
    """Return, by name, a feature and a function from an example's index to its value."""
    label = F.ClassLabel(names=["cat", "dog", "é"])
    image = F.Image(shape=(4, 5, 3))
    integer_dtypes = (
        np.int8,
        np.int16,
        np.int32,
        np.int64,
        np.uint8,
        np.uint16,
        np.uint32,
        np.uint64,
    )
    optional_dtypes = np.bool_, np.int8, np.int64, np.uint64, np.float16, np.float32, np.float64
    nested_lists = [[[1, 2], [], [3]], [], [[4]]]
    return {
        **{
            np.dtype(dtype).name: (
                make_tensor((2,), dtype),
                lambda _, dtype=dtype: np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype),
            )
            for dtype in integer_dtypes
        },
        **{
            np.dtype(dtype).name: (F.Scalar(dtype), lambda i, dtype=dtype: dtype(i * 1.1))
            for dtype in (np.bool_, np.float16, np.float32, np.float64)
        },
        **{
            f"optional_{np.dtype(dtype).name}": (
                make_tensor((2,), dtype, optional=True),
                lambda i, dtype=dtype: None if i == 1 else make_array(dtype, 2),
            )
            for dtype in optional_dtypes
        },
        "optional_string": (F.Scalar(np.str_, optional=True), lambda i: "a" if i else None),
        "strings": (make_tensor((2,), np.str_), lambda i: ["a" * i, "b"]),
        "text": (F.Text(), lambda i: "é" * i),
        "first_unknown": (make_tensor((None, 2), np.int32), lambda i: make_array("i4", i, 2)),
        "middle_unknown": (
            make_tensor((2, None, 3), np.int32),
            lambda i: make_array("i4", 2, i, 3),
        ),
        "unknown_uint64": (make_tensor((None,), np.uint64), lambda i: ~make_array("u8", i)),
        "bytes": (make_tensor((2, 2), np.float64, "bytes"), lambda _: make_array("f8", 2, 2)),
        "zlib_bool": (make_tensor((None,), np.bool_, "zlib"), lambda i: make_array("?", i + 1)),
        "zlib_last": (
            make_tensor((2, None), np.int16, "zlib"),
            lambda i: make_array("i2", 2, i + 1),
        ),
        "stored_shape": (
            make_tensor((None, None, 2), np.float32, "zlib"),
            lambda i: make_array("f4", i + 1, 3 - i, 2),
        ),
        "label": (label, lambda i: i - 1),
        "unnamed_label": (F.ClassLabel(num_classes=4), lambda i: i),
        "x/y": ({"z.w": F.Sequence(label)}, lambda i: {"z.w": ["dog"] * i}),
        "box": (F.BBoxFeature(), lambda i: F.BBox(0.1, 0.2, 0.5, 0.3 + i / 10)),
        "audio": (F.Audio(sample_rate=8000), lambda i: make_array("i8", i + 1)),
        "translation": (F.Translation(["en", "de"]), lambda i: {"en": "a" * i, "de": "b"}),
        "translations": (
            F.TranslationVariableLanguages(["en", "de"]),
            lambda i: {"en": "a", "de": ["b", "c"][: i + 1]},
        ),
        "png": (image, lambda _: make_image()),
        "jpeg": (F.Image(encoding_format="jpeg"), lambda i: make_image(height=4 + 9 * i)),
        "mislabeled": (
            F.Image(shape=(4, 5, 3), encoding_format="jpeg"),
            lambda i: io.BytesIO(encode_with_pillow(make_image([1, 3, 4][i]), "PNG")),
        ),
        "png16": (F.Image(shape=(4, 5, 3), dtype=np.uint16), lambda _: make_image(3, "uint16")),
        "depth": (F.Image(shape=(4, 5, 1), dtype=np.float32), lambda _: make_array("f4", 4, 5, 1)),
        "mask": (F.LabeledImage(labels=["sky", "sea"]), lambda i: make_image(1, height=i + 1) % 2),
        "video": (F.Video(shape=(None, 4, 5, 3)), lambda i: [make_image()] * (i + 1)),
        "fixed_video": (F.Video(shape=(2, 4, 5, 3)), lambda _: [make_image()] * 2),
        "images": (F.Sequence(F.Image()), lambda i: [make_image(height=i + 1)] * i),
        "fixed_images": (F.Sequence(F.Image(), length=2), lambda i: [make_image(height=i + 1)] * 2),
        "fixed_texts": (F.Sequence(F.Text(), length=2), lambda i: ["a" * i, "b"]),
        "objects": (
            F.Sequence({"box": F.BBoxFeature(), "name": F.Text(), "ids": F.Sequence(np.int64)}),
            lambda i: [
                {"box": F.BBox(0.0, 0.0, 1.0, 1.0), "name": "a", "ids": [7] * j} for j in range(i)
            ],
        ),
        "zlib_sequence": (
            F.Sequence(make_tensor((None,), np.int16, "zlib")),
            lambda i: [make_array("i2", i + 1)] * 2,
        ),
        "stored_shapes": (
            F.Sequence(make_tensor((None, None), np.int16, "bytes")),
            lambda i: [make_array("i2", i + 1, 2)] * 2,
        ),
        "nested_pairs": (
            F.Sequence(F.Sequence(make_tensor((2,), np.int32))),
            lambda i: [[[value, 0] for value in row] for row in nested_lists[i]],
        ),
        "nested_texts": (
            F.Sequence(F.Sequence(F.Sequence(F.Text()))),
            lambda i: [[[["a", "b"], []], [], [["c"]]], [], [[["d"]]]][i],
        ),
        "nested_images": (
            F.Sequence(F.Sequence(image)),
            lambda i: [[make_image()] * i, [make_image()]],
        ),
        "nested_stored_shapes": (
            F.Sequence(F.Sequence(make_tensor((None, None), np.int16, "zlib"))),
            lambda i: [[make_array("i2", 1, 2)] * i, [make_array("i2", 1, 2)]],
        ),
    }


def generate_dataset(data_dir, name, features, splits, *, config=None, shard_count=1, **options):
    """Write a dataset whose `splits` map names to lists of examples, and return its builder."""

    class Generated(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    Generated.name = name
    builder = Generated(data_dir=os.fspath(data_dir), **options)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shard_count)
    builder.download_and_prepare(download_config=config)
    return tfds.builder_from_directory(builder.data_dir)


def generate_shapes(data_dir, train_count=20, shard_count=3, **options):
    features = {
        "id": np.int64,
        "image": F.Image(shape=(8, 8, 3)),
        "label": F.ClassLabel(names=["circle", "square"]),
    }
    rows = [
        {"id": i, "image": np.full((8, 8, 3), i % 256, np.uint8), "label": i % 2}
        for i in range(train_count + 5)
    ]
    splits = {"train": rows[:train_count], "test": rows[train_count:]}
    return generate_dataset(
        data_dir, "shapes", features, splits, config="small", shard_count=shard_count, **options
    )


def generate_episodes(data_dir):
    step = {
        "action": make_tensor((7,), np.float32),
        "is_last": np.bool_,
        "language_instruction": F.Text(),
        "observation": {"image": F.Image(shape=(16, 16, 3), encoding_format="jpeg")},
    }
    rows = [
        {
            "id": step_count,
            "steps": [
                {
                    "action": make_array("f4", 7) + i,
                    "is_last": i == step_count - 1,
                    "language_instruction": "open the drawer",
                    "observation": {"image": np.full((16, 16, 3), [50 * i, 90, 7], np.uint8)},
                }
                for i in range(step_count)
            ],
        }
        for step_count in (3, 5)
    ]
    features = {"id": np.int64, "steps": F.Dataset(step)}
    return generate_dataset(data_dir, "episodes", features, {"train": rows})


def generate_all_features(data_dir):
    cases = make_feature_cases()
    features = {name: feature for name, (feature, _) in cases.items()}
    rows = [{name: make_value(i) for name, (_, make_value) in cases.items()} for i in range(3)]
    return generate_dataset(data_dir, "all_features", features, {"train": rows})


def convert_tensors(value):
    """Return an example of `as_dataset` as NumPy values, with a Dataset's steps stacked."""
    if isinstance(value, tf.data.Dataset):
        value = next(iter(value.batch(100)))
    if isinstance(value, dict):
        return {name: convert_tensors(item) for name, item in value.items()}
    return value if isinstance(value, tf.RaggedTensor) else value.numpy()


def read_examples(builder, split, **options):
    """Return the literal form of each example of a split, in file order."""
    read_config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    dataset = builder.as_dataset(split, read_config=read_config, **options)
    return [to_literal(convert_tensors(example)) for example in dataset]


def generate_golden_datasets(data_dir):
    """Write the golden datasets, and return the train examples of each."""
    builders = (
        generate_shapes(data_dir),
        generate_episodes(data_dir),
        generate_all_features(data_dir),
    )
    return {builder.info.name: read_examples(builder, "train") for builder in builders}


if __name__ == "__main__":
    shutil.rmtree(DATA_DIR, ignore_errors=True)
    examples = generate_golden_datasets(DATA_DIR)
    shutil.rmtree(DATA_DIR / "downloads", ignore_errors=True)
    lines = (f"{(name, row)!a}\n" for name, rows in examples.items() for row in rows)
    EXPECTED_PATH.write_text("".join(lines), "ascii")
