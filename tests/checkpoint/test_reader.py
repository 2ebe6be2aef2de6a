"""The reader's interface, and the layouts that current TensorFlow reads but does not write."""

import copy
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

from tests.checkpoint import cases
from tests.checkpoint.cases import DATA_SUFFIX, GOLDEN_DIRECTORY, VALUE_SUFFIX
from tests.checkpoint.support import (
    BundleBuilder,
    assert_arrays_equal,
    encode_entry,
    encode_header,
    encode_sstable,
    encode_tensor_data,
    encode_varint_field,
    read_files,
)
from tests.io.http_server import serve
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.signals import assert_interruptible
from tfcore import DataType, DecodeError, InvalidArgumentError, NotFoundError, Tensor
from tfcore.checkpoint import list_variables, load_checkpoint, load_variable, save_checkpoint

TENSORS = {"bias": np.float32([0.5, 1.5]), "step": np.array(7), "words": np.array([b"a"], object)}


@pytest.fixture
def prefix(tmp_path):
    save_checkpoint(tmp_path / "model", TENSORS)
    return str(tmp_path / "model")


def make_random_array(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def test_checkpoint_implements_mapping_and_tensorflow_reader(prefix):
    ckpt = load_checkpoint(prefix)
    assert isinstance(ckpt, Mapping)
    assert dict(ckpt) == {name: Tensor(array) for name, array in TENSORS.items()}
    assert (len(ckpt), ckpt.get("absent"), ckpt.has_tensor("absent")) == (3, None, False)
    assert ckpt.has_tensor(b"bias")
    assert ckpt.get_variable_to_shape_map() == {"bias": [2], "step": [], "words": [1]}
    assert ckpt.get_variable_to_dtype_map()["step"] is DataType.INT64
    assert ckpt.debug_string().splitlines()[:2] == [b"bias (DT_FLOAT) [2]", b"step (DT_INT64) []"]
    assert load_variable(prefix, "step:0") == load_variable(prefix, "step") == 7
    assert repr(ckpt) == f"<Checkpoint {prefix}.index: 3 tensors>"


def test_to_numpy_returns_new_aligned_arrays_in_requested_order(tmp_path):
    save_checkpoint(tmp_path / "model", {"a": np.int8([1]), "b": np.float64([2]), "c": 3})
    ckpt = load_checkpoint(tmp_path)
    arrays = ckpt.to_numpy(iter(["b", "a", "b"]))
    assert list(arrays) == ["b", "a"]
    for array in *arrays.values(), ckpt.get_tensor("b"):
        assert (array.flags.aligned, array.flags.writeable, array.flags.owndata) == (True,) * 3
    assert not np.asarray(ckpt["b"]).flags.writeable
    assert ckpt.to_numpy([]) == {}
    with pytest.raises(TypeError, match="single name 'a'"):
        ckpt.to_numpy("a")


def test_unknown_name_raises_key_error(tmp_path):
    save_checkpoint(tmp_path / "model", {"kernel" + VALUE_SUFFIX: 1})
    ckpt = load_checkpoint(tmp_path)
    calls = ckpt.__getitem__, ckpt.info, ckpt.get_tensor, lambda name: ckpt.to_numpy([name])
    for call in *calls, lambda name: load_variable(tmp_path, name):
        with pytest.raises(
            NotFoundError, match="no tensor 'kernel'; did you mean 'kernel/"
        ) as info:
            call("kernel")
        assert isinstance(info.value, KeyError)
    assert str(pickle.loads(pickle.dumps(info.value))) == str(info.value)


def test_list_variables_needs_no_data_file(prefix):
    os.remove(prefix + DATA_SUFFIX)
    ckpt = load_checkpoint(prefix)
    assert ("bias" in ckpt, "bias" in ckpt.keys(), ckpt.info("bias").nbytes) == (True, True, 8)  # noqa: SIM118
    assert list_variables(prefix) == [("bias", [2]), ("step", []), ("words", [1])]


def count_open_files():
    return len(os.listdir("/dev/fd"))


def test_close_and_garbage_collection_release_files(prefix):
    gc.collect()
    initial_count = count_open_files()
    with load_checkpoint(prefix) as ckpt:
        words = ckpt["words"]
        assert count_open_files() == initial_count + 1
    assert (count_open_files(), words.strings) == (initial_count, [b"a"])
    with pytest.raises(InvalidArgumentError, match="is closed"):
        ckpt["bias"]
    load_checkpoint(prefix).to_numpy()
    assert count_open_files() == initial_count


def test_to_numpy_limits_open_shards(tmp_path):
    values = {b"": encode_header(200)}
    for shard in range(200):
        data, crc = encode_tensor_data(np.int32([shard]))
        values[b"%03d" % shard] = encode_entry("int32", [1], 4, crc, shard=shard)
        (tmp_path / f"model.data-{shard:05}-of-00200").write_bytes(data)
    (tmp_path / "model.index").write_bytes(encode_sstable(values))
    initial_count, ckpt = count_open_files(), load_checkpoint(tmp_path)
    assert np.concatenate(list(ckpt.to_numpy().values())).tolist() == list(range(200))
    assert count_open_files() <= initial_count + 64


@pytest.mark.parametrize("order", "<>")
def test_load_checkpoint_reads_snappy_blocks_in_both_byte_orders(tmp_path, order):
    builder, expected = BundleBuilder(order), {}
    for name, (dtype, array) in cases.make_all_dtype_cases().items():
        builder.add(name.encode(), array, dtype)
        expected[name] = array
    expected["sliced"] = cases.make_array("complex64", (3, 4))
    builder.add_slices(b"sliced", expected["sliced"], [[None, (0, 1)], [None, (1, 3)]])
    ckpt = load_checkpoint(
        builder.save(tmp_path, entries_per_block=9, is_compressed=lambda n: n % 3)
    )
    assert_arrays_equal(ckpt.to_numpy(), expected)
    assert_arrays_equal({name: ckpt[name].numpy() for name in ckpt}, expected)


def test_load_checkpoint_accepts_gaps_overlaps_and_unknown_fields(tmp_path):
    builder = BundleBuilder()
    builder.values[b""] = encode_varint_field(1, 1)
    builder.data = b"gap"
    builder.add(b"a", [1, 2]).data += bytes(10_000)
    builder.add(b"c", [3]).data += b"trailing"
    builder.values[b"b"] = builder.values[b"a"] + encode_varint_field(99, 1)
    arrays = load_checkpoint(builder.save(tmp_path)).to_numpy()
    assert {name: a.tolist() for name, a in arrays.items()} == {"a": [1, 2], "b": [1, 2], "c": [3]}


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("order", "<>")
def test_to_numpy_is_independent_of_thread_count(tmp_path, threads, order):
    expected = {
        "huge": make_random_array(3, 900_001),
        "medium": make_random_array(70_001),
        "sliced": make_random_array(700, 3, 401),
    }
    builder = BundleBuilder(order).add(b"huge", expected["huge"]).add(b"medium", expected["medium"])
    all_extents = [[(0, 100), None, None], [(100, 600), None, (0, 1)], [(100, 600), None, (1, 400)]]
    builder.add_slices(b"sliced", expected["sliced"], all_extents)
    ckpt = load_checkpoint(builder.save(tmp_path), threads=threads)
    assert_arrays_equal(ckpt.to_numpy(), expected)
    assert_arrays_equal(ckpt["huge"].numpy(), expected["huge"])


def test_to_numpy_peak_memory_is_near_array_size(tmp_path):
    array = np.ones((4000, 2000), np.float32)
    builder = BundleBuilder().add_slices(
        b"sliced", array, [[None, (0, 1000)], [None, (1000, 1000)]]
    )
    ckpt = load_checkpoint(builder.save(tmp_path), threads=2)
    assert measure_peak_memory(ckpt.to_numpy) < 1.05 * array.nbytes
    save_checkpoint(tmp_path / "model", {"unsliced": array})
    ckpt = load_checkpoint(tmp_path)
    assert measure_peak_memory(lambda: ckpt["unsliced"]) < 1.01 * array.nbytes


def test_adjacent_arrays_free_memory_separately(tmp_path):
    expected = {f"layer{n}": make_random_array(500_001 + 50_000 * n) for n in range(12)}
    expected |= {
        "narrow": make_random_array(70_001).view(np.int8),
        "tiny": make_random_array(3),
        "sliced": make_random_array(900, 500),
    }
    builder = BundleBuilder().add_slices(
        b"sliced", expected["sliced"], [[None, (0, 99)], [None, (99, 401)]]
    )
    for name in sorted(expected.keys() - {"sliced"}):
        builder.add(name.encode(), expected[name])
    ckpt, size = load_checkpoint(builder.save(tmp_path)), sum(a.nbytes for a in expected.values())
    tracemalloc.start()
    try:
        arrays = ckpt.to_numpy()
        assert size < tracemalloc.get_traced_memory()[0] < 1.01 * size
        retained = {name: arrays[name] for name in ("layer1", "narrow")}
        assert not retained["layer1"].flags.owndata  # Otherwise NumPy allocated it.
        del arrays
        assert tracemalloc.get_traced_memory()[0] < 2_700_000
    finally:
        tracemalloc.stop()
    assert_arrays_equal(retained, {name: expected[name] for name in retained})
    retained["layer1"][...] = 0
    assert_arrays_equal(ckpt.to_numpy(), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_adjacent_arrays_are_independent(tmp_path):
    expected = {f"layer{n}": make_random_array(3_000_001) for n in range(3)}
    save_checkpoint(tmp_path / "model", expected)
    arrays = load_checkpoint(tmp_path).to_numpy()
    child = multiprocessing.get_context("fork").Process(target=arrays["layer0"].fill, args=[0])
    child.start()
    child.join()
    assert child.exitcode == 0
    modified = arrays.pop("layer1")
    assert modified.ctypes.data % 64 == 0
    modified[...] = 0
    with pytest.raises(ValueError, match="does not own its data"):
        modified.resize(10, refcheck=False)
    del modified, expected["layer1"]
    assert_arrays_equal(arrays, expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_keyboard_interrupt_stops_read(tmp_path, threads):
    save_checkpoint(
        tmp_path / "model", {"large": np.broadcast_to(make_random_array(1000), (25_000, 1000))}
    )
    ckpt = load_checkpoint(tmp_path, threads=threads)
    assert_interruptible(ckpt.to_numpy)
    assert_arrays_equal(ckpt.get_tensor("large")[-1], make_random_array(1000))


@pytest.mark.parametrize("name", ["dtypes", "shards", "v1_shards", "objects"])
def test_load_checkpoint_reads_url(name):
    directory = f"memory://checkpoints/{name}"
    filesystem = fsspec.filesystem("memory")
    filesystem.pipe(
        {f"{directory}/{file}": data for file, data in read_files(GOLDEN_DIRECTORY / name).items()}
    )
    try:
        assert_arrays_equal(
            load_checkpoint(directory).to_numpy(),
            load_checkpoint(GOLDEN_DIRECTORY / name).to_numpy(),
        )
    finally:
        filesystem.rm(directory, recursive=True)


@pytest.mark.parametrize("name", ["shards", "v1_shards"])
def test_checkpoint_pickles_across_chdir(name, monkeypatch, tmp_path):
    monkeypatch.chdir(GOLDEN_DIRECTORY)
    ckpt = load_checkpoint(name)
    data = pickle.dumps(ckpt)
    monkeypatch.chdir(tmp_path)
    assert (
        pickle.loads(data)
        == copy.deepcopy(ckpt)
        == ckpt
        == load_checkpoint(GOLDEN_DIRECTORY / name)
    )


def test_checkpoint_detects_replacement(prefix):
    already_read, not_yet_read = load_checkpoint(prefix), load_checkpoint(prefix)
    assert already_read.get_tensor("step") == 7
    save_checkpoint(prefix, TENSORS | {"bias": np.float32([8, 9])})
    assert_arrays_equal(already_read.to_numpy(), TENSORS)
    with pytest.raises(DecodeError, match="was replaced after it was opened"):
        not_yet_read["bias"]
    with pytest.raises(DecodeError, match="was replaced"):
        pickle.loads(pickle.dumps(already_read))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_checkpoint_is_shared_by_threads_and_forked_processes(tmp_path):
    expected = {
        "large": make_random_array(1_100_000),
        **{f"small{n}": make_random_array(n) for n in range(50)},
    }
    save_checkpoint(tmp_path / "model", expected)
    ckpt = load_checkpoint(tmp_path, threads=2)

    def check_tensors():
        assert_arrays_equal({name: ckpt.get_tensor(name) for name in ckpt}, expected)

    check_tensors()
    children = [multiprocessing.get_context("fork").Process(target=check_tensors) for _ in range(2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(check_tensors) for _ in range(3)]:
            future.result()
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_bundle_round_trip_imports_no_optional_module(prefix):
    program = (
        "import sys; from tfcore import checkpoint as c; p = sys.argv[1];"
        "c.save_checkpoint(p, c.load_checkpoint(p).to_numpy());"
        "print({'google.protobuf', 'cramjam', 'fsspec', 'ml_dtypes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, prefix]).strip() == b"set()"


@pytest.mark.parametrize("name", ["variants", "shards"])
def test_to_numpy_does_not_leak(name):
    assert_no_leak(
        lambda: load_checkpoint(GOLDEN_DIRECTORY / name / "model").to_numpy(),
        gauges=[count_open_files],
    )


@pytest.mark.parametrize("options", [{"threads": 0}, {"max_bytes": -1}])
def test_load_checkpoint_rejects_invalid_option(prefix, options):
    with pytest.raises(InvalidArgumentError, match=next(iter(options))):
        load_checkpoint(prefix, **options)


@pytest.mark.parametrize("method", ["to_numpy", "items", "values"])
def test_remote_read_coalesces_small_tensors(tmp_path, method):
    expected = {f"{index:03}": make_random_array(index + 1) for index in range(300)}
    expected |= {"large": make_random_array(1_500_000), "words": TENSORS["words"]}
    save_checkpoint(tmp_path / "model", expected, fsync=False)
    with serve(tmp_path) as server:
        result = getattr(load_checkpoint(f"{server.url}/model"), method)()
        tensors = dict(zip(expected, result, strict=True) if method == "values" else result)
        assert len(server.requests) < 30
        assert server.requested_bytes < 1.01 * sum(map(len, read_files(tmp_path).values()))
    assert_arrays_equal({name: np.asarray(value) for name, value in tensors.items()}, expected)


@pytest.mark.parametrize("name", ["ckpt-1", "ckpt-1.index", "", "checkpoint"])
def test_load_checkpoint_accepts_403_for_missing_keys(tmp_path, name):
    """A role that cannot list a bucket receives status 403 instead of 404."""
    save_checkpoint(tmp_path / "run" / "ckpt-1", TENSORS, fsync=False)
    with serve(tmp_path) as server:
        server.inject = lambda request: None if (tmp_path / request.path).is_file() else 403
        assert load_variable(f"{server.url}/run/{name}".rstrip("/"), "step") == 7
        with pytest.raises(PermissionError):
            load_checkpoint(f"{server.url}/run/forbidden")
