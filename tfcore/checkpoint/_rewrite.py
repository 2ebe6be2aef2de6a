"""Copies a checkpoint one tensor at a time, while renaming, dropping and transforming tensors."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._io import Location, PathOrUrl
from tfcore.checkpoint._edit_rules import EditRules
from tfcore.checkpoint._object_graph import OBJECT_GRAPH_KEY
from tfcore.checkpoint._reader import Checkpoint, load_checkpoint
from tfcore.checkpoint._writer import write_checkpoint
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.tensor import borrow_tensor

__all__ = ["rewrite_checkpoint"]

type Transform = Callable[[str, NDArray[Any]], Any]


def rewrite_checkpoint(
    source: PathOrUrl | Location | Checkpoint,
    prefix: PathOrUrl | Location,
    *,
    rename: Mapping[str, str] | None = None,
    drop: Iterable[str] = (),
    transform: Transform | None = None,
    object_graph: bool = True,
    update_state: bool | None = None,
    fsync: bool = True,
) -> None:
    """Write an edited copy of a checkpoint that TensorFlow restores, one tensor at a time.

    `rename` and `drop` edit the stored object graph, so every other path to an object remains
    valid. Their rules are complete paths from the root of the source, such as `Variable.path`, and
    each new key is the shortest remaining path. Without an object graph, a rule applies to the
    tensor of that name and to those whose names continue it with `/`.

    Args:
        source: An open `Checkpoint`, or a path as for `load_checkpoint`.
        prefix: The prefix of the new checkpoint. It may be that of `source`.
        rename: The new path for each object to move, with its descendants. "" is the root.
        drop: The objects to remove, with every edge to them and everything that then becomes
            unreachable, including optimizer slots. Without an object graph, a rule may be a glob.
        transform: Called as `transform(source_key, array)` for each remaining tensor other than the
            object graph, in order. `array` is writable. The result is the value to store.
        object_graph: Whether to store an object graph. If the source has none, it is derived as by
            `save_checkpoint`.
        update_state: As for `save_checkpoint`.
        fsync: As for `save_checkpoint`.

    Raises:
        InvalidArgumentError: A rule matches nothing, two objects or tensors get the same path,
            `transform` returns an invalid value, or `prefix` is a directory.
        NotFoundError: `source` has no checkpoint, or a data file is missing.
        DecodeError: `source` is corrupt.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> tensors = {"dense/bias": [0.5], "dense/bias/Adam": [0.0]}
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/old", tensors)
    ...     rewrite_checkpoint(
    ...         f"{directory}/old",
    ...         f"{directory}/new",
    ...         rename={"dense": "head"},
    ...         drop=["*/Adam"],
    ...         transform=lambda key, array: array.astype("float16"),
    ...     )
    ...     load_checkpoint(f"{directory}/new").to_numpy()
    {'head/bias': array([0.5], dtype=float16)}
    """
    rules = EditRules(rename, drop)
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be callable, got {type(transform).__name__}")
    with contextlib.ExitStack() as stack:
        if not isinstance(source, Checkpoint):
            source = stack.enter_context(load_checkpoint(source))
        graph_data = None
        if OBJECT_GRAPH_KEY in source:
            with source._open_object_graph() as graph:
                new_names, graph_data = rules.apply_to_graph(graph, source)
        else:
            new_names = rules.apply_to_names(source)
        items = _iter_items(source, new_names, transform, graph_data if object_graph else None)
        write_checkpoint(
            prefix,
            stack.enter_context(contextlib.closing(items)),
            new_names.values(),
            object_graph=object_graph,
            update_state=update_state,
            fsync=fsync,
        )


def _iter_items(
    source: Checkpoint,
    new_names: Mapping[str, str],
    transform: Transform | None,
    graph_data: bytes | None,
) -> Generator[tuple[str, Any]]:
    """Yield the name and value of each new tensor, retaining none of the earlier ones."""
    # The graph comes first, so that it is validated before any tensor is read.
    if graph_data is not None:
        yield OBJECT_GRAPH_KEY, graph_data
    values = (
        source._iter_tensors(new_names) if transform is None else source._iter_arrays(new_names)
    )
    with contextlib.closing(values):
        for key, new_name in new_names.items():
            if transform is None:
                yield new_name, next(values)
            else:
                yield new_name, _apply_transform(source, key, next(values), transform)


def _apply_transform(source: Checkpoint, key: str, array: Any, transform: Transform) -> Any:
    result = transform(key, array)
    if result is None:
        raise TypeError(f"transform must return the new value of {key!r}, got None")
    if not isinstance(result, np.ndarray | np.generic) or result.dtype != array.dtype:
        return result
    try:
        # NumPy's dtype does not distinguish qint8 from int8, or empty strings from empty variants.
        return borrow_tensor(result, source.info(key).dtype)
    except (TypeError, InvalidArgumentError) as error:
        raise add_context(error, f"the result of transform for {key!r}") from None
