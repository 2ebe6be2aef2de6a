"""Converts between a Position and the JSON-compatible dict that `state_dict` returns."""

import operator
from collections.abc import Mapping
from typing import Any

from tfcore.errors import InvalidArgumentError
from tfcore.records._pipeline import Pipeline, Position
from tfcore.records._segment_reader import FINISHED, SegmentCursor
from tfcore.records._streaming import StreamCursor

__all__ = ["decode_state", "describe_order", "encode_state", "validate_integer"]

_STATE_VERSION = 1  # States of 0.2.0 have no version.
_UNVERSIONED_CYCLE_LENGTH = 8
_RANDOM_STATE_BITS = 128 + 33


def validate_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return the argument `name` as an int in the given range."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
    if (number := operator.index(value)) < minimum:
        raise InvalidArgumentError(f"{name} must be at least {minimum}, got {number}")
    if maximum is not None and number > maximum:
        raise InvalidArgumentError(f"{name} must be at most {maximum}, got {number}")
    return number


def describe_order(pipeline: Pipeline, worker: tuple[int, int]) -> dict[str, Any]:
    """Return the settings that a state must share with a dataset to resume in it."""
    order = {
        "shuffle": pipeline.is_global_shuffle or pipeline.window,
        **pipeline.source.describe(),
        "seed": pipeline.seed,
        "worker": list(worker),
    }
    if pipeline.is_global_shuffle:
        order["record_count"] = pipeline.record_count
        if worker[1] == 1:
            return order
    # A single shard is always balanced, except that its corrupt records keep no position.
    is_single_stream = pipeline.shard[1] == worker[1] == 1 and pipeline.on_damage is None
    is_balanced = pipeline.is_balanced and not is_single_stream
    order |= {
        "shard": list(pipeline.shard),
        "batch_size": pipeline.batch_size,
        "balance_shards": is_balanced,
    }
    if is_balanced:
        order |= {"record_count": pipeline.record_count, "drop_remainder": pipeline.drop_remainder}
    elif pipeline.shard[1] > 1:  # Empty files are assigned differently if they are remote.
        file_indices = {id(file): index for index, file in enumerate(pipeline.source.files)}
        assigned = [file_indices.get(id(segment.origin), 0) for segment in pipeline.get_segments()]
        order["shard_files"] = sum(i * index for i, index in enumerate(assigned, 1)) % 2**31
    return order


def encode_state(pipeline: Pipeline, position: Position, order: dict[str, Any]) -> dict[str, Any]:
    """Return the state of `position`. `order` is the result of `describe_order`."""
    state: dict[str, Any] = {"version": _STATE_VERSION, "epoch": position.epoch}
    state |= {name: value.copy() if type(value) is list else value for name, value in order.items()}
    if pipeline.is_global_shuffle and position.worker[1] == 1:
        plan = pipeline.make_step_plan(position.start_record)
        return state | {"records": plan.get_step_start(position.batches)}
    state["batches"] = position.batches
    if pipeline.is_global_shuffle:
        return state
    records, next_segment, open_segments, random_state = pipeline.get_cursor(position)
    return state | {
        "cycle_length": pipeline.get_cycle_length(position) if pipeline.window else None,
        "cursor": {
            "records": records,
            "next_file": next_segment,
            "open_files": [[index, *cursor] for index, cursor in open_segments],
            # As a string, because many serializers limit integers to 64 bits.
            "random_state": None if random_state is None else f"{random_state:x}",
        },
    }


def decode_state(pipeline: Pipeline, state: Mapping[str, Any], worker: tuple[int, int]) -> Position:
    """Return the position of `state`, and raise if `pipeline` would not resume it exactly."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a dict from state_dict(), got {type(state).__name__}")
    try:
        return _decode_state(pipeline, state, worker)
    except KeyError as error:
        raise InvalidArgumentError(f"state is not a Dataset's state: it has no {error}") from None


def _decode_state(
    pipeline: Pipeline, state: Mapping[str, Any], worker: tuple[int, int]
) -> Position:
    position = Position(validate_integer("epoch", state["epoch"], 0), worker=worker)
    order = describe_order(pipeline, worker)
    if "version" not in state:
        order["files"] = pipeline.source.describe_paths()
        names = "files", "shard", "shuffle", "seed", "batch_size", "batches"
        state = {
            **order,
            "selection": None,
            "worker": [0, 1],
            "balance_shards": False,
            "cycle_length": _UNVERSIONED_CYCLE_LENGTH,
            "cursor": None,
            **{name: state[name] for name in names},
        }
    elif state["version"] != _STATE_VERSION:
        raise InvalidArgumentError(
            f"the state has version {state['version']}, but this release of tfcore reads version "
            f"{_STATE_VERSION}"
        )
    for name, expected in order.items():
        _check_setting(name, state[name], expected)
    if pipeline.is_global_shuffle and worker[1] == 1:
        position.start_record = validate_integer(
            "records", state["records"], 0, pipeline.record_count
        )
        pipeline.make_step_plan(position.start_record)
        return position
    position.batches = validate_integer("batches", state["batches"], 0)
    if pipeline.is_global_shuffle:
        return position
    if pipeline.window:
        position.cycle_length = validate_integer("cycle_length", state["cycle_length"], 1)
        if pipeline.cycle_length is not None:
            _check_setting("cycle_length", position.cycle_length, pipeline.cycle_length)
    if state["cursor"] is not None:
        try:
            position.cursor = _decode_cursor(pipeline, position, state["cursor"])
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"the state has an invalid cursor: {error}") from None
    return position


def _check_setting(name: str, saved: Any, expected: Any) -> None:
    saved = list(saved) if isinstance(saved, tuple) else saved
    if saved != expected or (name == "shuffle" and (saved is True) != (expected is True)):
        raise InvalidArgumentError(
            f"the state is from a dataset with {name} {saved}, but this one has {expected}"
        )


def _decode_cursor(
    pipeline: Pipeline, position: Position, cursor: Mapping[str, Any]
) -> StreamCursor:
    segment_count = len(pipeline.get_segments(position.worker))
    next_segment = validate_integer("next_file", cursor["next_file"], 0, segment_count)
    max_records = pipeline.count_streamed_records(position)
    open_segments = tuple(
        (
            validate_integer("an open file's position", index, 0, next_segment - 1),
            SegmentCursor(
                validate_integer("an open file's record count", consumed, FINISHED.consumed),
                validate_integer("an open file's offset", offset, 0, 2**62),
                validate_integer("an open file's record index", record_index, 0, 2**62),
            ),
        )
        for index, consumed, offset, record_index in cursor["open_files"]
    )
    if (random_state := cursor["random_state"]) is not None:
        maximum = 2**_RANDOM_STATE_BITS - 1
        random_state = validate_integer("random_state", int(random_state, 16), 0, maximum)
    records = validate_integer("records", cursor["records"], 0, max_records)
    return StreamCursor(records, next_segment, open_segments, random_state)
