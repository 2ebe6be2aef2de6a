"""Copies a SavedModel with new values for some of its variables."""

import contextlib
import errno
import os
import shutil
from collections.abc import Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfcore._convert.devices import copy_to_host
from tfcore._io import Location, PathOrUrl, locate, map_files
from tfcore._io.outputs import (
    make_directory,
    open_output,
    remove_file,
    sync_directory,
    warn_on_failure,
)
from tfcore._io.outputs.operations import make_staging_path
from tfcore.errors import InvalidArgumentError, NotFoundError, add_context
from tfcore.saved_model._files import MODEL_FILENAMES, find_model_file
from tfcore.saved_model._model import open_variables
from tfcore.tensor import Tensor, borrow_tensor

if TYPE_CHECKING:
    from tfcore.checkpoint import Checkpoint

__all__ = ["replace_variables"]

_FINGERPRINT_FILENAME = "fingerprint.pb"  # Optional, and includes a hash of the checkpoint.
_CHECKPOINT_FILES = "variables/variables.index", "variables/variables.data-00000-of-00001"
_COPY_BUFFER_BYTES = 4 << 20


def replace_variables(
    source: PathOrUrl, destination: PathOrUrl, tensors: Mapping[str, Any], *, fsync: bool = True
) -> None:
    """Write a copy of a SavedModel that computes with new variable values, one tensor at a time.

    The graph, the assets and all other files are copied, except `fingerprint.pb`, which would be
    stale. A new local directory is renamed into place when it is complete. Otherwise the graph
    file is written last, so `destination` is not a model until then.

    Args:
        source: The model's directory, as a local path or an fsspec URL.
        destination: The directory of the copy. It may be `source`, or an earlier copy of it.
        tensors: The new values, by checkpoint key (`Variable.key`). An array must have the stored
            dtype and shape. Python scalars and lists are converted to the stored dtype.
        fsync: Whether to flush the files to disk, so that the copy survives a power failure.

    Raises:
        NotFoundError: `source` has no model or no variables, or a key is unknown.
        InvalidArgumentError: A value has the wrong dtype or shape.
        FileExistsError: `destination` contains a different model.
        DecodeError: The checkpoint of `source` is corrupt.

    >>> import pathlib, tempfile
    >>> from tfcore.checkpoint import load_variable, save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/1/variables/variables", {"bias": [0.5, 1.5]})
    ...     _ = pathlib.Path(directory, "1", "saved_model.pbtxt").write_text("meta_graphs {}")
    ...     replace_variables(f"{directory}/1", f"{directory}/2", {"bias": [2, 3]})
    ...     load_variable(f"{directory}/2", "bias")
    array([2., 3.], dtype=float32)
    """
    # Deferred: a Serving client imports this package, but does not need checkpoints.
    from tfcore.checkpoint._writer import write_checkpoint

    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must be a mapping of keys, got {type(tensors).__name__}")
    model_file, target = find_model_file(locate(source)), locate(destination)
    if model_file.basename not in MODEL_FILENAMES:
        model_file.stat()  # Reports a path that is missing or forbidden.
        raise NotFoundError(
            f"source must be a SavedModel directory, got the file {model_file.name}"
        )
    if not target.name:
        raise InvalidArgumentError("destination must not be empty")
    if (checkpoint := open_variables(model_file.parent)) is None:
        raise NotFoundError(f"{model_file.parent.name} has no variables to replace")
    with checkpoint, contextlib.ExitStack() as stack:
        replacement_keys = {checkpoint._resolve_name(key): key for key in tensors}
        has_model = _contains_same_model(target, model_file)
        is_in_place = _get_identity(target) == _get_identity(model_file.parent)
        copies = [] if is_in_place else _list_files_to_copy(model_file)
        directory = stack.enter_context(_stage_directory(target, fsync))
        if not has_model:
            new_names = [name for name, file in copies if file] + list(_CHECKPOINT_FILES)
            stack.enter_context(_remove_on_failure([directory / name for name in new_names]))
        items = _iter_items(checkpoint, tensors, replacement_keys, directory)
        write_checkpoint(
            directory / "variables" / "variables",
            stack.enter_context(contextlib.closing(items)),
            checkpoint,
            object_graph=False,
            update_state=False,
            fsync=fsync,
        )
        for name, file in copies:
            if file is None:
                make_directory(directory / name, fsync=fsync)
            else:
                _copy_file(file, directory / name, fsync)


def _get_identity(directory: Location) -> str:
    return directory.name.rstrip("/") if directory.is_remote else directory.get_real_path()


def _contains_same_model(directory: Location, model_file: Location) -> bool:
    """Return whether `directory` has a copy of `model_file`. Reject any other model."""
    for filename in MODEL_FILENAMES:
        if (file := directory / filename).try_stat(ignore_forbidden=True):
            if filename == model_file.basename and file.read_bytes() == model_file.read_bytes():
                return True
            raise FileExistsError(errno.EEXIST, "destination contains a different model", file.name)
    return False


def _list_files_to_copy(model_file: Location) -> list[tuple[str, Location | None]]:
    """Return (relative name, file) pairs, with None for a directory. `model_file` is last."""

    def raise_error(error: OSError) -> None:
        raise error

    entries: list[tuple[str, Location | None]] = []
    for directory_name, _, files in model_file.parent.walk(raise_error):
        prefix = "" if directory_name == "." else f"{directory_name}/"
        entries.append((prefix, None))
        entries += [(prefix + file.basename, file) for file in files]
    entries = [
        (name, file)
        for name, file in entries
        if name not in (model_file.basename, _FINGERPRINT_FILENAME)
        and not name.startswith(("variables/variables", "variables/.variables"))
    ]
    return [*entries, (model_file.basename, model_file)]


@contextlib.contextmanager
def _stage_directory(target: Location, fsync: bool) -> Iterator[Location]:
    """Yield a hidden directory that is renamed to `target` on success, or else `target` itself.

    Only a new local directory can be staged.
    """
    if target.is_remote or target.exists():
        yield target
        return
    make_directory(target.parent, fsync=fsync)
    path = target.path.rstrip("/")
    staging = locate(make_staging_path(path))
    try:
        yield staging
        os.rename(staging.path, path)
    except BaseException:
        shutil.rmtree(staging.path, ignore_errors=True)
        raise
    if fsync:
        with warn_on_failure(f"{target.name} was written, but syncing its directory failed"):
            sync_directory(target.parent)


@contextlib.contextmanager
def _remove_on_failure(files: list[Location]) -> Iterator[None]:
    """If the block raises, remove those of `files` that did not exist before it."""
    infos = map_files(lambda file: file.try_stat(ignore_forbidden=True), files)
    try:
        yield
    except BaseException:
        with warn_on_failure("the files of the incomplete model could not be removed"):
            map_files(
                remove_file, [file for file, info in zip(files, infos, strict=True) if not info]
            )
        raise


def _copy_file(source: Location, target: Location, fsync: bool) -> None:
    with source.open() as file, open_output(target, fsync=fsync, follow_symlinks=False) as output:
        while chunk := file.read(_COPY_BUFFER_BYTES):
            output.write(chunk)


def _iter_items(
    checkpoint: Checkpoint,
    tensors: Mapping[str, Any],
    replacement_keys: Mapping[str, str],
    directory: Location,
) -> Generator[tuple[str, Any]]:
    """Yield each name with its new or stored value, then remove the fingerprint in `directory`."""
    # New values come first, so that an invalid one is reported before anything is copied.
    for name, key in replacement_keys.items():
        yield name, _convert_value(checkpoint, name, tensors[key])
    other_names = [name for name in checkpoint if name not in replacement_keys]
    with contextlib.closing(checkpoint._iter_tensors(other_names)) as stored_tensors:
        for name in other_names:
            yield name, next(stored_tensors)
    # This is the last step before the commit, so an earlier failure leaves the file unchanged.
    if (directory / _FINGERPRINT_FILENAME).try_stat(ignore_forbidden=True):
        remove_file(directory / _FINGERPRINT_FILENAME)


def _convert_value(checkpoint: Checkpoint, name: str, value: Any) -> Any:
    """Return `value` as a tensor with the dtype and shape of the stored tensor `name`."""
    from tfcore.checkpoint._object_graph import OBJECT_GRAPH_KEY

    dtype, shape, _ = checkpoint.info(name)
    try:
        value = copy_to_host(value)
        tensor = borrow_tensor(value, None if hasattr(value, "dtype") else dtype)
        if tensor.dtype != dtype and tensor.dtype.numpy_dtype == dtype.numpy_dtype:
            tensor = borrow_tensor(value, dtype)  # NumPy stores qint8 as int8.
        if (tensor.dtype, tensor.shape) != (dtype, shape):
            raise InvalidArgumentError(
                f"expected {dtype}{list(shape)}, got {tensor.dtype}{list(tensor.shape)}"
            )
        if name == OBJECT_GRAPH_KEY and Tensor(value) != checkpoint[name]:
            raise InvalidArgumentError("the object graph must equal the model's own")
    except (TypeError, InvalidArgumentError) as error:
        raise add_context(error, f"tensor {name!r}") from None
    return tensor
