"""The PyTorch adapter of Dataset. Only `Dataset.to_torch` and unpickling import this module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from tfcore.errors import InvalidArgumentError
from tfcore.ragged import Ragged
from tfcore.records._dataset_iterator import DatasetIterator, IteratorTracker
from tfcore.records._dataset_state import decode_state, validate_integer
from tfcore.records._pipeline import Pipeline, Position

__all__ = ["TorchDataset"]

# The fields of the shared-memory array through which persistent workers see the main process.
_EPOCH = 0
_IS_EPOCH_SET = 1  # whether `set_epoch` chose it
_HAS_MAIN_STATE = 2  # whether the main process has loaded a state that applies to the epoch
_USES_WORKERS = 3  # whether the last iteration ran in workers


class TorchDataset(IterableDataset[Any]):  # type: ignore[misc]
    """Balanced batches of tensors, for `DataLoader(dataset, batch_size=None)`.

    Worker `w` of `n` yields steps `w`, `w + n` and so on, which the DataLoader merges round-robin.
    """

    def __init__(self, pipeline: Pipeline, start: Position) -> None:
        self._tracker = IteratorTracker(pipeline, start)
        self._shared = torch.zeros(4, dtype=torch.int64).share_memory_()
        self._loaded: Position | None = start
        self._shared[_EPOCH], self._shared[_HAS_MAIN_STATE] = start.epoch, _has_progress(start)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._shared.share_memory_()  # Only multiprocessing's pickler keeps the memory shared.

    def __len__(self) -> int:
        return self._tracker.pipeline.count_batches()

    def __iter__(self) -> DatasetIterator:
        epoch, _, has_main_state, _ = self._shared.tolist()
        worker, loaded, self._loaded = _get_worker(), self._loaded, None
        is_worker = get_worker_info() is not None
        if is_worker and has_main_state:
            raise InvalidArgumentError(
                "a state that was loaded in the main process needs num_workers=0, got "
                f"num_workers={worker[1]}; with workers, save and load the state of a "
                "torchdata StatefulDataLoader instead"
            )
        self._shared[_HAS_MAIN_STATE], self._shared[_USES_WORKERS] = False, is_worker
        start = self._tracker.start
        if loaded is not None and (loaded.epoch, loaded.worker) == (epoch, worker):
            self._tracker.restart_at(loaded)
        elif is_worker or (start.epoch, start.worker) != (epoch, worker):
            cycle_length = start.cycle_length if start.epoch == epoch else None
            self._tracker.restart_at(Position(epoch, cycle_length=cycle_length, worker=worker))
        return self._tracker.make_iterator(_convert_to_tensors)

    def set_epoch(self, epoch: int) -> None:
        """Select the order of the next iterations, also in persistent workers."""
        epoch = validate_integer("epoch", epoch, 0, 2**63 - 1)
        if self._loaded is not None and self._loaded.epoch != epoch:
            self._loaded = None
        self._shared[_EPOCH], self._shared[_IS_EPOCH_SET] = epoch, True
        self._shared[_HAS_MAIN_STATE] = _has_progress(self._loaded)
        self._tracker.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position, as `Dataset.state_dict` does.

        Raises:
            RuntimeError: This is the main process, and the last iteration ran in workers.
        """
        if get_worker_info() is None and self._shared[_USES_WORKERS]:
            raise RuntimeError(
                "state_dict() cannot see the position of DataLoader workers; use num_workers=0, or "
                "call state_dict() on a torchdata StatefulDataLoader"
            )
        return self._tracker.get_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume the next iteration from `state`, unless `set_epoch` selects another epoch."""
        position = decode_state(self._tracker.pipeline, state, _get_worker())
        if not self._shared[_IS_EPOCH_SET]:
            self._shared[_EPOCH] = position.epoch
        self._loaded = position
        applies = position.epoch == self._shared[_EPOCH]
        if applies:
            self._tracker.restart_at(position)
        else:
            self._tracker.restart_at(Position(int(self._shared[_EPOCH]), worker=position.worker))
        if get_worker_info() is None:
            self._shared[_HAS_MAIN_STATE] = bool(applies) and _has_progress(position)
            self._shared[_USES_WORKERS] = False


def _get_worker() -> tuple[int, int]:
    info = get_worker_info()
    return (0, 1) if info is None else (info.id, info.num_workers)


def _has_progress(position: Position | None) -> bool:
    return position is not None and bool(position.batches or position.start_record)


def _convert_to_tensors(value: Any) -> Any:
    """Return `value` with tensors for its numeric arrays, which share their memory if possible."""
    if isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.kind == "O":
            converted = np.empty(value.shape, object)
            for index, item in np.ndenumerate(value):
                converted[index] = _convert_to_tensors(item)
            return converted
        return _convert_array(value)
    if isinstance(value, dict):
        return {name: _convert_to_tensors(item) for name, item in value.items()}
    if isinstance(value, Ragged) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return type(value)(*map(_convert_to_tensors, value))
    if type(value) in (list, tuple):
        return type(value)(map(_convert_to_tensors, value))
    return value


def _convert_array(value: Any) -> Any:
    array = np.asarray(value)
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or (
        array.dtype.kind not in "biufc" and not dtype.is_floating_point
    ):
        return value
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)  # bfloat16 or float8
