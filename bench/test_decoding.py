"""End to end: JPEG records to decoded batches, TFDS splits, and spec inference.

Both sides may use every core, and the files stay in the page cache.
"""

import functools
import io
import zlib

import numpy as np
import pytest
from PIL import Image

from bench import baselines, datasets
from bench.baselines import tf
from bench.harness import OTHER, TENSORFLOW, Baseline, make_consuming_call
from bench.targets import Target
from bench.workloads import make_generator
from tfcore import tfds
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    ImageFeature,
    infer_features,
    serialize_examples,
)


def make_target(name, against, **bounds):
    return Target(name, against, lambda row: row.get_speedup(TENSORFLOW), **bounds)


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:gast")

JPEG = make_target("JPEG records to decoded batches", "tf.data", each=1.3, goal=2, charted=True)
TFDS_IMAGES = make_target(
    "A TFDS split with images", "tfds.as_dataset", each=2, goal=3, charted=True
)
TFDS_OTHER = make_target("A TFDS split without images", "tfds.as_dataset", each=4, goal=8)
INFERENCE = Target(
    "Spec inference",
    "one epoch with a spec",
    lambda row: 1 / row.get_speedup(OTHER),
    each=1,
    goal=0.5,
    cost=True,
)


@functools.cache
def make_images(size, file_format, channel_count=3):
    """Return 32 encoded images with smooth regions and noise, as photographs have."""
    random, files = make_generator(), []
    for _ in range(32):
        coarse = Image.fromarray(random.integers(0, 256, (size // 12, size // 12, 3), np.uint8))
        pixels = np.asarray(coarse.resize((size, size), Image.BICUBIC))
        noisy = np.clip(pixels + random.normal(0, 6, pixels.shape), 0, 255).astype(np.uint8)
        image = Image.fromarray(noisy).convert("RGB" if channel_count == 3 else "L")
        image.save(file := io.BytesIO(), file_format, quality=90)
        files.append(file.getvalue())
    return files


def iter_leaves(tree):
    if isinstance(tree, dict):
        for name in sorted(tree):
            yield from iter_leaves(tree[name])
    else:
        yield np.asarray(tree)


def compute_digest(batches):
    """Return a checksum of each row across all features, sorted, since TFDS interleaves files."""
    checksums = []
    for batch in batches:
        for row in zip(*iter_leaves(batch), strict=True):
            parts = (value if isinstance(value, bytes) else value.tobytes() for value in row)
            checksums.append(zlib.crc32(b"".join(parts)))
    return sorted(checksums)


def compute_example_digest(examples):
    return compute_digest({name: [value] for name, value in row.items()} for row in examples)


@baselines.require_tensorflow
def make_jpeg_baselines(paths, batch_size):
    spec = {
        "image": tf.io.FixedLenFeature([], "string"),
        "label": tf.io.FixedLenFeature([], "int64"),
    }
    auto = tf.data.AUTOTUNE

    def decode(example):
        return example | {"image": tf.io.decode_jpeg(example["image"], 3)}

    records = tf.data.TFRecordDataset(paths)
    singly = records.map(lambda record: decode(tf.io.parse_single_example(record, spec)), auto)
    parsed = records.batch(batch_size).map(lambda batch: tf.io.parse_example(batch, spec), auto)
    for name, examples in ("single", singly), ("batched", parsed.unbatch().map(decode, auto)):
        batches = examples.batch(batch_size).prefetch(auto)
        yield Baseline(TENSORFLOW, f"tf.data, {name} parsing", batches.__iter__)


@pytest.mark.parametrize(("size", "count"), [(224, 1024), (64, 8192)], ids=["224 px", "64 px"])
def test_jpeg_batches(bench, tmp_path, size, count):
    columns = {"image": make_images(size, "JPEG") * (count // 32), "label": np.arange(count)}
    paths = datasets.write_files(tmp_path, serialize_examples(columns), 4)
    spec = {"image": ImageFeature([size, size, 3]), "label": FixedLenFeature([], "int64")}
    dataset = Dataset(paths, spec, batch_size=64)
    measure(bench, "Dataset, ImageFeature", dataset, list(make_jpeg_baselines(paths, 64)), JPEG)


def measure(bench, operation, dataset, tensorflow_baselines, target, view=compute_digest):
    if not tensorflow_baselines:
        pytest.skip("the expected values come from TensorFlow")
    bench(
        operation,
        dataset.__iter__,
        view(tensorflow_baselines[0].call()),
        view=view,
        stream=True,
        baselines=tensorflow_baselines,
        targets=[target],
    )


@pytest.fixture(scope="module")
def generator():
    """The module that writes datasets with tensorflow_datasets, with its network access off."""
    pytest.importorskip("tensorflow")
    return pytest.importorskip("tests.tfds.write_golden")


def make_image_rows(features, size, file_format, channel_count, count):
    files = make_images(size, file_format, channel_count)
    feature = features.Image(shape=(size, size, channel_count), encoding_format=file_format)
    rows = [{"image": io.BytesIO(files[i % 32]), "label": i % 1000} for i in range(count)]
    return {"image": feature, "label": features.ClassLabel(num_classes=1000)}, rows


def make_table_rows(features):
    random = make_generator()
    spec = {f"x{i}": np.float32 for i in range(8)} | {"text": features.Text(), "label": np.int64}
    rows = [
        dict(zip(spec, [*values, "word " * (i % 40), i], strict=True))
        for i, values in enumerate(random.random((5000, 8), np.float32))
    ]
    return spec, rows


def make_episode_rows(features, has_images):
    random, files = make_generator(), make_images(128, "jpeg")
    vector = features.Tensor(shape=(7,), dtype=np.float32)
    step = {"action": vector, "state": vector, "reward": np.float32, "task": features.Text()}
    if has_images:
        step["image"] = features.Image(shape=(128, 128, 3), encoding_format="jpeg")

    def make_step(index):
        values = {"action": random.random(7, np.float32), "state": random.random(7, np.float32)}
        values |= {"reward": 0.5, "task": "open the drawer", "image": io.BytesIO(files[index % 32])}
        return {name: values[name] for name in step}

    step_counts = random.integers(10, 60, 40 if has_images else 200)
    rows = [{"steps": list(map(make_step, range(count)))} for count in step_counts]
    return {"steps": features.Dataset(step)}, rows


SPLITS = {  # the rows, the batch size and the target
    "JPEG, 128 px": (lambda api: make_image_rows(api, 128, "jpeg", 3, 2048), 64, TFDS_IMAGES),
    "PNG, 32 px": (lambda api: make_image_rows(api, 32, "png", 3, 6000), 128, TFDS_IMAGES),
    "PNG, 28 px gray": (lambda api: make_image_rows(api, 28, "png", 1, 6000), 128, TFDS_IMAGES),
    "table": (make_table_rows, 256, TFDS_OTHER),
    "table, unbatched": (make_table_rows, None, TFDS_OTHER),
    "episodes, JPEG": (lambda api: make_episode_rows(api, True), None, TFDS_IMAGES),
    "episodes": (lambda api: make_episode_rows(api, False), None, TFDS_OTHER),
}


@pytest.mark.parametrize(("make_rows", "batch_size", "target"), SPLITS.values(), ids=SPLITS)
def test_tfds_split(bench, generator, tmp_path, make_rows, batch_size, target):
    features, rows = make_rows(generator.F)
    builder = generator.generate_dataset(tmp_path, "d", features, {"train": rows}, shard_count=4)
    auto = tf.data.AUTOTUNE
    # TFDS would otherwise cache a small dataset's records in memory after the first epoch.
    read_config = generator.tfds.ReadConfig(try_autocache=False)
    expected = builder.as_dataset("train", batch_size=batch_size, read_config=read_config)
    if "steps" in features:  # stack each episode's steps, as tfcore does
        expected = expected.map(
            lambda e: {"steps": e["steps"].batch(999).get_single_element()}, auto
        )
    baseline = Baseline(TENSORFLOW, "tfds.as_dataset", expected.prefetch(auto).as_numpy_iterator)
    dataset = tfds.builder("d", data_dir=tmp_path).as_dataset("train", batch_size=batch_size)
    view = compute_digest if batch_size or "steps" in features else compute_example_digest
    measure(bench, "tfds as_dataset", dataset, [baseline], target, view)


@pytest.mark.parametrize("name", datasets.WORKLOADS)
@pytest.mark.parametrize("file_count", [1, 16], ids=["one file", "16 files"])
def test_inference(bench, tmp_path, name, file_count):
    workload = datasets.WORKLOADS[name]
    columns = workload.columns(workload.count // 2)
    paths = datasets.write_files(tmp_path, serialize_examples(columns), file_count)
    spec = datasets.make_spec(columns)
    run_epoch = make_consuming_call(Dataset(paths, spec, batch_size=workload.batch_size).__iter__)
    bench(
        "infer_features",
        lambda: infer_features(paths),
        spec,
        baselines=[Baseline(OTHER, "one epoch", run_epoch, view=lambda _: spec)],
        targets=[INFERENCE],
    )
