"""Run tfcore's main jobs on random data, verify each result, and print the throughput."""

import itertools
import json
import os
import random
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tfcore
from tfcore import checkpoint, records

type Batch = dict[str, Any]


def measure_throughput[T](label: str, byte_count: int, call: Callable[[], T]) -> T:
    """Print the best of three times for a call that processes `byte_count` bytes.

    Returns:
        The result of one more call.
    """
    seconds = min(timeit.repeat(call, number=1, repeat=3))
    print(f"  {label:<32}{seconds * 1e3:9.2f} ms{byte_count / seconds / 1e6:10,.0f} MB/s")
    return call()


def check_result(description: str, is_true: bool) -> None:
    """Print `description` if it is true, and otherwise exit with status 1."""
    if not is_true:
        raise SystemExit(f"  verification failed: expected that {description}")
    print(f"  verified: {description}")


def concatenate_column(batches: list[Batch], name: str) -> Any:
    """Return the column `name` of all batches as one array."""
    return np.concatenate([batch[name] for batch in batches])


def run_training_demo(directory: str, record_count: int) -> None:
    """Write a table as shards, read a shuffled epoch, and resume it on two ranks."""
    features = np.random.default_rng(0).random((record_count, 64), np.float32)
    table: Batch = {"id": np.arange(record_count), "x": features}
    source = f"{directory}/train@8"

    def write_shards() -> list[records.ShardInfo]:
        return records.write_examples(table, source, overwrite=True, fsync=False)

    def open_dataset(batch_size: int, shard: tuple[int, int] = (0, 1)) -> records.Dataset:
        return records.Dataset(source, batch_size=batch_size, shuffle=True, seed=0, shard=shard)

    byte_count = sum(os.path.getsize(shard.path) for shard in write_shards())
    print(f"{record_count:,} Examples in 8 shards, {byte_count / 1e6:.1f} MB")
    measure_throughput("write_examples(fsync=False)", byte_count, write_shards)
    dataset = open_dataset(256)
    epoch = measure_throughput("one epoch, shuffle=True", byte_count, lambda: list(dataset))
    ids = concatenate_column(epoch, "id")
    check_result(
        "the epoch is shuffled, and has each row once",
        not np.array_equal(ids, table["id"])
        and np.array_equal(np.sort(ids), table["id"])
        and np.array_equal(concatenate_column(epoch, "x"), features[ids]),
    )

    # Stop halfway, as a preempted job would. The state is JSON, and loads with any shard count.
    step_count = len(dataset) // 2
    consumed_count = sum(len(batch["id"]) for batch in itertools.islice(dataset, step_count))
    saved_state = json.dumps(dataset.state_dict())

    def resume_on_two_ranks() -> list[Batch]:
        datasets = [open_dataset(128, shard=(rank, 2)) for rank in range(2)]
        for rank_dataset in datasets:
            rank_dataset.load_state_dict(json.loads(saved_state))
        return [batch for step in zip(*datasets, strict=True) for batch in step]

    remaining_bytes = byte_count * (record_count - consumed_count) // record_count
    resumed = measure_throughput(
        "open and resume, on two ranks", remaining_bytes, resume_on_two_ranks
    )
    check_result(
        f"the ranks continue from step {step_count}, in the same order",
        np.array_equal(concatenate_column(resumed, "id"), ids[consumed_count:]),
    )


def run_checkpoint_demo(directory: str, layer_count: int) -> None:
    """Save a model's weights as a checkpoint, and load them."""
    generator, prefix = np.random.default_rng(0), f"{directory}/model"
    weights = {
        f"layer_{index}/kernel": generator.random((512, 512), np.float32)
        for index in range(layer_count)
    }
    byte_count = sum(array.nbytes for array in weights.values())
    print(f"A checkpoint of {layer_count} tensors, {byte_count / 1e6:.1f} MB")
    measure_throughput(
        "save_checkpoint(fsync=False)",
        byte_count,
        lambda: checkpoint.save_checkpoint(prefix, weights, fsync=False),
    )
    with checkpoint.load_checkpoint(prefix) as reader:
        loaded = measure_throughput("read to new arrays", byte_count, reader.to_numpy)
    check_result(
        "the loaded weights equal the saved ones",
        all(np.array_equal(loaded[name], array) for name, array in weights.items()),
    )


def run_string_list_demo(token_count: int) -> None:
    """Encode tokens of 1 to 12 bytes as a string list, and decode them."""
    generator = random.Random(0)
    tokens = list(map(generator.randbytes, generator.choices(range(1, 13), k=token_count)))
    data = tfcore.encode_string_list(tokens)
    print(f"A string list of {token_count:,} tokens, {len(data) / 1e6:.1f} MB")
    measure_throughput("encode a list", len(data), lambda: tfcore.encode_string_list(tokens))
    strings = measure_throughput(
        "decode to a StringList", len(data), lambda: tfcore.decode_string_list(data, token_count)
    )
    check_result("the decoded tokens equal the encoded ones", strings.tolist() == tokens)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output_directory:
        run_training_demo(output_directory, record_count=200_000)
        run_checkpoint_demo(output_directory, layer_count=64)
    run_string_list_demo(token_count=1_000_000)
