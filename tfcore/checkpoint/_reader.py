"""`Checkpoint`, a mapping from names to tensors, and the `tf.train` functions built on it."""

import contextlib
import functools
import operator
from collections.abc import (
    Callable,
    Collection,
    Generator,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from typing import Any, Literal, Self

from numpy.typing import NDArray

from tfcore._io import Location, PathOrUrl
from tfcore._limits import MAX_BYTES
from tfcore._parallel import get_default_thread_count, map_ordered
from tfcore._suggestions import find_nearest_names
from tfcore.checkpoint._base_reader import (
    CheckpointReader,
    TensorInfo,
    decode_key,
    encode_name,
    wrap_array,
)
from tfcore.checkpoint._bundle import BundleReader
from tfcore.checkpoint._commit import select_index
from tfcore.checkpoint._graph_builder import parse_object_graph
from tfcore.checkpoint._object_graph import (
    OBJECT_GRAPH_KEY,
    VALUE_SUFFIX,
    ObjectGraph,
    format_names,
)
from tfcore.checkpoint._resolve import CheckpointFiles, resolve_checkpoint
from tfcore.checkpoint._v1 import V1Reader
from tfcore.checkpoint._variables import Variable, iter_variables, list_weights
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, InvalidArgumentError, NotFoundError
from tfcore.tensor import Tensor

__all__ = ["Checkpoint", "list_variables", "load_checkpoint", "load_variable"]

_MAX_DEFAULT_THREADS = 8
_PREFETCH_BATCH_BYTES = 4 << 20
_PREFETCH_CONCURRENCY = 16


class MissingTensorError(NotFoundError, KeyError):
    """A checkpoint has no tensor with the requested name.

    The hint is computed on demand, since searching is slow and a `KeyError` is often discarded.
    """

    def __init__(self, message: str, format_hint: Callable[[], str] = str) -> None:
        super().__init__(message)
        self.format_hint = functools.cache(format_hint)

    def __str__(self) -> str:
        return f"{self.args[0]}{self.format_hint()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),)


class Checkpoint(Mapping[str, Tensor]):
    """An open checkpoint: a mapping from names to tensors, in sorted order.

    `load_checkpoint` creates it. Each lookup reads the tensor, verifies its checksum and joins its
    slices. Threads and forked processes may share a checkpoint. It pickles as its path.

    A failed lookup does not affect other tensors.

    Raises:
        NotFoundError: The name is unknown (also a `KeyError`), or the tensor's data file is missing
            (also a `FileNotFoundError`).
        DecodeError: The tensor is corrupt, or the checkpoint was replaced after it was opened.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/model", {"bias": [0.5, 1.5]})
    ...     with load_checkpoint(directory) as ckpt:
    ...         ckpt["bias"], ckpt.info("bias").shape, ckpt.to_numpy()["bias"].tolist()
    (Tensor<type: float shape: [2] values: 0.5 1.5>, (2,), [0.5, 1.5])
    """

    def __init__(self, files: CheckpointFiles, threads: int | None, max_bytes: int) -> None:
        if threads is not None and operator.index(threads) < 1:
            raise InvalidArgumentError(f"threads must be at least 1, got {threads}")
        if operator.index(max_bytes) < 0:
            raise InvalidArgumentError(f"max_bytes must be non-negative, got {max_bytes}")
        self._arguments, self._is_closed = (files, threads, max_bytes), False
        self._reader: CheckpointReader
        if isinstance(files, Location):
            thread_count = threads or min(get_default_thread_count(), _MAX_DEFAULT_THREADS)
            self._reader = BundleReader(files, select_index(files), thread_count, int(max_bytes))
        else:
            self._reader = V1Reader(files)
        self._entries = self._reader.entries

    def __getitem__(self, name: str) -> Tensor:
        name = name if name in self._entries else self._resolve_name(name)
        return self._read(self._reader.read_tensor, name)

    def __contains__(self, name: object) -> bool:
        return (decode_key(name) if isinstance(name, bytes) else name) in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> ItemsView[str, Tensor]:
        """Return a view of the (name, tensor) pairs. Iteration prefetches remote tensors."""
        return _CheckpointItems(self)

    def values(self) -> ValuesView[Tensor]:
        """Return a view of the tensors. Iteration prefetches remote tensors."""
        return _CheckpointValues(self)

    def info(self, name: str) -> TensorInfo:
        """Return the dtype, shape and stored size of the tensor `name`, without reading it."""
        return self._reader.get_info(self._resolve_name(name))

    def to_numpy(self, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """Read many tensors concurrently.

        Args:
            names: The tensors to read. The default is all of them.

        Returns:
            A new, aligned, writable array for each name. Strings and variants are object arrays.

        Raises:
            TypeError: `names` is a single name.
        """
        if isinstance(names, str | bytes):
            raise TypeError(f"names must be an iterable of names, got the single name {names!r}")
        selected_names = list(self._entries if names is None else map(self._resolve_name, names))
        return self._read(self._reader.read_arrays, selected_names)

    @property
    def variables(self) -> list[Variable]:
        """The variables in the object graph. Empty for TensorFlow 1, which stores no graph."""
        with self._open_object_graph() as graph:
            return [variable for _, variable in iter_variables(graph)]

    def get_weights(self, by: Literal["name", "path"] = "name") -> dict[str, NDArray[Any]]:
        """Read the model's variables, without the training state.

        The result omits `save_counter`, metrics, Keras's random seeds, and everything that is
        reachable only through an optimizer: an object that has slots or an iteration counter.
        Without an object graph, it has every tensor.

        Args:
            by: Which attribute of each `Variable` is its key in the result.

        Returns:
            A new, writable array for each variable.

        Raises:
            InvalidArgumentError: `by` is invalid, or produces an empty or duplicate key.

        >>> import tempfile
        >>> from tfcore.checkpoint import save_checkpoint
        >>> paths = "dense/bias", "optimizer/iterations", "save_counter"
        >>> tensors = {f"{path}/.ATTRIBUTES/VARIABLE_VALUE": [7] for path in paths}
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_checkpoint(f"{directory}/model", tensors)
        ...     load_checkpoint(directory).get_weights(by="path")
        {'dense/bias': array([7], dtype=int32)}
        """
        keys = self._get_weight_keys(by)
        arrays = self.to_numpy(keys.values())
        return {label: arrays[key] for label, key in keys.items()}

    def get_tensor(self, name: str) -> Any:
        """Return the tensor `name` as a new array, or at rank 0 as a NumPy scalar or `bytes`."""
        name = name if name in self._entries else self._resolve_name(name)
        array = self._read(self._reader.read_array, name)
        return array if array.ndim else array[()]

    def has_tensor(self, name: str) -> bool:
        """Return whether the checkpoint has a tensor called `name`."""
        return name in self

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Return the shape of each tensor."""
        return {name: list(self._reader.get_entry(name).shape) for name in self._entries}

    def get_variable_to_dtype_map(self) -> dict[str, DataType]:
        """Return the dtype of each tensor."""
        return {name: self._reader.get_entry(name).dtype for name in self._entries}

    def debug_string(self) -> bytes:
        """Return a line for each tensor, such as `bias (DT_FLOAT) [2]`, as TensorFlow does."""
        infos = map(self._reader.get_info, self._entries)
        lines = (
            f"{name} ({info.dtype.proto_name}) [{','.join(map(str, info.shape))}]\n"
            for name, info in zip(self._entries, infos, strict=True)
        )
        return encode_name("".join(lines))

    def close(self) -> None:
        """Close the files, as garbage collection also does. Tensors already read remain valid."""
        self._is_closed = True
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, MissingTensorError):
            error.format_hint()  # Cache it now, because it reads the object graph.
        self.close()

    def __repr__(self) -> str:
        return f"<Checkpoint {self._reader.name}: {len(self)} tensors>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments, {"fingerprint": self._reader.fingerprint}

    def __setstate__(self, state: dict[str, int]) -> None:
        if state["fingerprint"] != self._reader.fingerprint:
            raise DecodeError(f"{self._reader.name} was replaced after the Checkpoint was pickled")

    def _read[A, R](self, read: Callable[[A], R], argument: A) -> R:
        if self._is_closed:
            raise InvalidArgumentError(f"the checkpoint {self._reader.name} is closed")
        try:
            return read(argument)
        except (DecodeError, FileNotFoundError) as error:
            if self._is_replaced():
                message = f"{self._reader.name} was replaced after it was opened; load it again"
                raise DecodeError(message) from error
            if isinstance(error, DecodeError) and (
                hint := self._reader.describe_unsupported_data()
            ):
                raise type(error)(f"{error.reason}; {hint}", error.offset) from None
            raise

    def _is_replaced(self) -> bool:
        """Return whether the path now has a checkpoint with different metadata."""
        files = self._arguments[0]
        try:
            index = select_index(files) if isinstance(files, Location) else files[0]
            if index.stat().version == self._reader.version:
                return False
            return Checkpoint(*self._arguments)._reader.fingerprint != self._reader.fingerprint
        except OSError, DecodeError:
            return False

    def _iter_arrays(self, names: Iterable[str]) -> Generator[NDArray[Any]]:
        """Yield a new array for each of the distinct `names`, and retain none of them.

        Remote tensors are read in batches, which are prefetched up to a limit in bytes.
        """
        if not self._reader.uses_range_requests:
            yield from (self._read(self._reader.read_array, name) for name in names)
            return
        results = map_ordered(
            lambda batch: self.to_numpy(batch.keys()),
            self._batch_names(names),
            concurrency=_PREFETCH_CONCURRENCY,
            get_size=lambda batch: sum(batch.values()),
        )
        with contextlib.closing(results):
            for arrays in results:
                yield from map(arrays.pop, list(arrays))

    def _iter_tensors(self, names: Collection[str]) -> Generator[Tensor]:
        """Yield the tensor for each of the distinct `names`, as `_iter_arrays` yields arrays."""
        if not self._reader.uses_range_requests:
            yield from map(self.__getitem__, names)
            return
        with contextlib.closing(self._iter_arrays(names)) as arrays:
            for name in names:
                yield wrap_array(self.info(name).dtype, next(arrays))

    def _batch_names(self, names: Iterable[str]) -> Iterator[dict[str, int]]:
        """Group consecutive names, with their sizes, so that small tensors share requests."""
        batch, batch_size = {}, 0
        for name in names:
            batch[name] = self.info(name).nbytes
            batch_size += batch[name]
            if batch_size >= _PREFETCH_BATCH_BYTES:
                yield batch
                batch, batch_size = {}, 0
        if batch:
            yield batch

    @contextlib.contextmanager
    def _open_object_graph(self) -> Iterator[ObjectGraph]:
        """Yield the object graph, or an empty one, and add the file's name to a `DecodeError`."""
        tensor = self[OBJECT_GRAPH_KEY] if OBJECT_GRAPH_KEY in self else Tensor(b"")
        try:
            yield parse_object_graph(tensor)
        except DecodeError as error:
            raise error.add_context(f"{self._reader.name}: tensor {OBJECT_GRAPH_KEY!r}") from None

    def _check_object_graph(self) -> None:
        """Raise `DecodeError` if the object graph references a key that has no tensor."""
        with self._open_object_graph() as graph:
            if absent_keys := graph.find_absent_keys(self._entries):
                raise DecodeError(
                    f"the object graph references keys that have no tensor, which TensorFlow "
                    f"would silently skip: {format_names(absent_keys)}"
                )

    def _get_weight_keys(self, by: str = "name") -> dict[str, str]:
        """Return the tensor name for each key of `get_weights(by)`, without reading the weights."""
        if by not in ("name", "path"):
            raise InvalidArgumentError(f"by must be 'name' or 'path', got {by!r}")
        if OBJECT_GRAPH_KEY not in self:
            return {name: name for name in self._entries}
        with self._open_object_graph() as graph:
            weights = list_weights(graph)
        keys: dict[str, str] = {}
        for variable in weights:
            label = getattr(variable, by)
            if label in keys:
                problem = f"{keys[label]!r} and {variable.key!r} have the duplicate {by} {label!r}"
            elif not label and by == "name":
                problem = f"{variable.key!r} has an empty name"
            else:
                keys[label] = variable.key
                continue
            hint = '; use get_weights(by="path")' if by == "name" else ""
            raise InvalidArgumentError(f"{self._reader.name}: {problem}{hint}")
        return keys

    def _resolve_name(self, name: str | bytes) -> str:
        name = decode_key(name) if isinstance(name, bytes) else name
        if name in self._entries:
            return name
        format_hint = functools.partial(self._format_name_hint, str(name))
        raise MissingTensorError(f"{self._reader.name} has no tensor {name!r}", format_hint)

    def _format_name_hint(self, name: str) -> str:
        """Suggest the tensors whose name, variable path or variable name is nearest to `name`."""
        keys = {key.removesuffix(VALUE_SUFFIX): key for key in self._entries}
        with contextlib.suppress(InvalidArgumentError, OSError):  # Corrupt, closed or missing.
            for key, *labels in self.variables:
                if key in self._entries:
                    for label in labels:
                        keys.setdefault(label, key)
        label = name.removesuffix(":0").removesuffix(VALUE_SUFFIX)
        nearest = [label] if label in keys else find_nearest_names(label, keys)
        suggestions = dict.fromkeys(repr(keys[label]) for label in nearest)
        return f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""


class _CheckpointItems(ItemsView[str, Tensor]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        # Unlike `zip`, this does not retain the previous tensor while it reads the next one.
        tensors = self._mapping._iter_tensors(self._mapping)
        return ((name, next(tensors)) for name in self._mapping)


class _CheckpointValues(ValuesView[Tensor]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Tensor]:
        return self._mapping._iter_tensors(self._mapping)


def load_checkpoint(
    path: PathOrUrl | Location, *, threads: int | None = None, max_bytes: int = MAX_BYTES
) -> Checkpoint:
    """Open a checkpoint. This reads only its index.

    Args:
        path: A local path or an fsspec URL. It may be a prefix, any of the checkpoint's files, a
            directory with a `checkpoint` state file or with one checkpoint, or a SavedModel.
        threads: The number of threads for one large local read. The default is one for each CPU,
            up to 8.
        max_bytes: The limit on how far the memory for one read may exceed the size of the files.
            Variants and overlapping entries can need more memory than they store.

    Returns:
        A mapping from tensor names to tensors.

    Raises:
        NotFoundError: `path` has no checkpoint. The error is also a `FileNotFoundError`.
        InvalidArgumentError: `path` has several checkpoints, or an argument is out of range.
        DecodeError: The index or the state file is corrupt.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/model", {"bias": [0.5, 1.5], "step": 7})
    ...     load_checkpoint(f"{directory}/model.index").get_variable_to_shape_map()
    {'bias': [2], 'step': []}
    """
    return Checkpoint(resolve_checkpoint(path), threads, max_bytes)


def list_variables(path: PathOrUrl) -> list[tuple[str, list[int]]]:
    """List a checkpoint's tensors, without reading their data.

    Args:
        path: The checkpoint, as for `load_checkpoint`.

    Returns:
        The name and shape of each tensor, sorted by name.

    Raises:
        NotFoundError: `path` has no checkpoint.
        InvalidArgumentError: `path` has several checkpoints.
        DecodeError: The index is corrupt.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/model", {"step": 7, "bias": [0.5, 1.5]})
    ...     list_variables(directory)
    [('bias', [2]), ('step', [])]
    """
    with load_checkpoint(path) as checkpoint:
        return sorted(checkpoint.get_variable_to_shape_map().items())


def load_variable(path: PathOrUrl, name: str) -> Any:
    """Read one tensor. Each call reads the index, so use `load_checkpoint` for many tensors.

    Args:
        path: The checkpoint, as for `load_checkpoint`.
        name: The tensor's name. A `:0` suffix is ignored.

    Returns:
        A new array, or at rank 0 a NumPy scalar or `bytes`.

    Raises:
        NotFoundError: The checkpoint, the tensor or its data file does not exist.
        InvalidArgumentError: `path` has several checkpoints.
        DecodeError: The index or the tensor is corrupt.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/model", {"step": 7})
    ...     load_variable(directory, "step:0")
    np.int32(7)
    """
    with load_checkpoint(path) as checkpoint:
        if isinstance(name, str) and name.removesuffix(":0") in checkpoint:
            name = name.removesuffix(":0")
        return checkpoint.get_tensor(name)
