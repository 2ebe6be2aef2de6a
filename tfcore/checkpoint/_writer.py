"""Saves a checkpoint whose two files are byte-identical to those of TensorFlow's SaveV2 op."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfcore._convert.devices import copy_to_host
from tfcore._io import Location, PathOrUrl, locate
from tfcore.checkpoint._base_reader import decode_key
from tfcore.checkpoint._commit import write_bundle
from tfcore.checkpoint._graph_builder import derive_object_graph, reconcile_object_graph
from tfcore.checkpoint._object_graph import OBJECT_GRAPH_KEY
from tfcore.checkpoint._resolve import BUNDLE_FILENAME
from tfcore.checkpoint._state import update_state_file
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.tensor import borrow_tensor

__all__ = ["save_checkpoint", "write_checkpoint"]


def save_checkpoint(
    prefix: PathOrUrl,
    tensors: Mapping[str, Any],
    *,
    object_graph: bool = True,
    update_state: bool | None = None,
    fsync: bool = True,
) -> None:
    """Write `PREFIX.index` and `PREFIX.data-00000-of-00001`, creating missing directories.

    The two files are committed as one unit: after a failure or a crash, the prefix has either the
    previous checkpoint or the new one.

    Args:
        prefix: A local path or an fsspec URL, such as `run/ckpt-7`.
        tensors: A mapping from names to anything that `Tensor` accepts, or to PyTorch tensors on
            any device. Values are fetched, copied to the host and written one at a time.
        object_graph: Whether to make `tf.train.Checkpoint` restore every name that ends in
            `/.ATTRIBUTES/VARIABLE_VALUE`, by deriving an object graph from the names or by adding
            new names to the graph in `tensors`.
        update_state: Whether to record `prefix` as the latest checkpoint in its directory's
            `checkpoint` state file. By default, a prefix `NAME-N` is recorded if there is no state
            file, or if its latest entry is `NAME-M` with M <= N.
        fsync: Whether to flush the files to disk, so that the checkpoint survives a power failure.

    Raises:
        InvalidArgumentError: `prefix` is a directory or a checkpoint's file; a name is empty; a
            value is invalid or a resource handle; or TensorFlow would silently not restore the
            result, because the object graph references an absent key or cannot be derived.
        TypeError: A name or a value has an unsupported type.
        OSError: A file cannot be written.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/ckpt-7", {"dense/bias": [0.5, 1.5], "step": 7})
    ...     sorted(os.listdir(directory))
    ['checkpoint', 'ckpt-7.data-00000-of-00001', 'ckpt-7.index']
    """
    if not hasattr(tensors, "items"):
        raise TypeError(f"tensors must be a mapping of names, got {type(tensors).__name__}")
    write_checkpoint(
        prefix,
        tensors.items(),
        tensors,
        object_graph=object_graph,
        update_state=update_state,
        fsync=fsync,
    )


def write_checkpoint(
    prefix: PathOrUrl | Location,
    items: Iterable[tuple[str, Any]],
    names: Iterable[str],
    *,
    object_graph: bool,
    update_state: bool | None,
    fsync: bool,
) -> None:
    """Save the (name, value) `items`. An object graph among them is validated against `names`."""
    location = _validate_prefix(prefix)
    with write_bundle(location, fsync=fsync) as writer:
        written_names = []
        for name, value in items:
            if type(name) is not str:
                name = _normalize_name(name)
            if name == OBJECT_GRAPH_KEY:
                all_names = [key if type(key) is str else _normalize_name(key) for key in names]
                value = reconcile_object_graph(value, all_names, add_new_keys=object_graph)
            try:
                if not writer.add(name, value):
                    writer.add(name, borrow_tensor(copy_to_host(value)))
            except (TypeError, InvalidArgumentError) as error:
                raise add_context(error, f"tensor {name!r}") from None
            written_names.append(name)
            del value  # Release it before `items` computes the next value.
        needs_graph = object_graph and OBJECT_GRAPH_KEY not in written_names
        if needs_graph and (graph_data := derive_object_graph(written_names)):
            writer.add(OBJECT_GRAPH_KEY, graph_data)
    if update_state is None or update_state:
        update_state_file(location, force=bool(update_state), fsync=fsync)


def _validate_prefix(prefix: PathOrUrl | Location) -> Location:
    """Reject a prefix for which TensorFlow would read different files than the ones written."""
    location = locate(prefix)
    if not location.name:
        raise InvalidArgumentError("prefix must not be empty")
    if location.name.endswith("/") or location.is_dir():
        raise InvalidArgumentError(
            f"prefix must end with a checkpoint name, such as {(location / 'ckpt-1').name!r}, got "
            f"the directory {location.name!r}"
        )
    if (match := BUNDLE_FILENAME.fullmatch(location.basename)) and match[2] != "meta":
        raise InvalidArgumentError(
            f"prefix must not include the file suffix '.{match[2]}', got {location.name!r}"
        )
    return location


def _normalize_name(name: object) -> str:
    if isinstance(name, bytes):
        return decode_key(name)
    if not isinstance(name, str):
        raise TypeError(f"a tensor name must be a str, got {name!r}")
    return str.__str__(name)
