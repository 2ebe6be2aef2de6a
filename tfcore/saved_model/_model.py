"""A SavedModel directory: `saved_model.pb`, a checkpoint in `variables/`, and `assets/`."""

import errno
import functools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tfcore import protos
from tfcore._io import Location, PathOrUrl, locate, map_files
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError
from tfcore.saved_model._files import find_model_file, read_saved_model, select_meta_graph
from tfcore.saved_model._graph import Graph
from tfcore.saved_model._restore_ops import list_restored_tensors
from tfcore.saved_model._signatures import Signature, read_signatures

if TYPE_CHECKING:
    from tfcore.checkpoint import Checkpoint

__all__ = ["SavedModel", "load", "open_variables"]


class SavedModel:
    """One graph of a SavedModel, with its signatures, variables and assets. `load` creates it.

    Attributes:
        tags: The graph's tags, as a frozen set.
        signatures: The `Signature` of each way to call the model, by name.
        assets: The path or URL of each asset, by file name.
        tensorflow_version: The version of TensorFlow that wrote the model.

    >>> import tempfile
    >>> text = "meta_graphs {meta_info_def {tags: 'serve'} asset_file_def {filename: 'words.txt'}}"
    >>> with tempfile.NamedTemporaryFile("w") as file:
    ...     print(text, file=file, flush=True)
    ...     model = load(file.name)
    >>> model.tags, list(model.assets)
    (frozenset({'serve'}), ['words.txt'])
    """

    def __init__(self, message: protos.MetaGraphDef, file: Location) -> None:
        self._message, self._file = message, file
        self.tags = frozenset(message.meta_info_def.tags)
        self.tensorflow_version = message.meta_info_def.tensorflow_version
        self.signatures: dict[str, Signature] = read_signatures(message.signature_def)
        self._asset_files = {
            name: _locate_asset(file.parent, name) for name in sorted(_iter_asset_names(message))
        }
        self.assets = {
            name: asset.full_name if asset.is_remote else asset.path
            for name, asset in self._asset_files.items()
        }

    @functools.cached_property
    def graph(self) -> Graph:
        """The nodes, functions and constants."""
        return Graph(self._message, self._file.name)

    @functools.cached_property
    def variables(self) -> Checkpoint | None:
        """The checkpoint of the variables' values, or `None` if the model has none.

        It is opened on first access, which raises the same errors as `load_checkpoint`.
        """
        return open_variables(self._file.parent)

    def __reduce__(self) -> tuple[object, ...]:
        return SavedModel, (self._message, self._file)

    def __repr__(self) -> str:
        tags, names = sorted(self.tags), list(self.signatures)
        return f"<SavedModel {self._file.parent.name}: tags {tags}, signatures {names}>"

    def _check_assets(self) -> None:
        """Raise `FileNotFoundError` if an asset that the graph lists does not exist."""
        files = list(self._asset_files.values())
        exists = map_files(lambda file: file.exists(), files)
        if missing := [
            file for file, is_present in zip(files, exists, strict=True) if not is_present
        ]:
            message = f"{len(missing)} of the model's {len(files)} assets not found"
            raise FileNotFoundError(errno.ENOENT, message, missing[0].name)

    def _check_variables(self) -> None:
        """Check the checkpoint's index against the graph, without reading the variables' values.

        Raises:
            FileNotFoundError: The graph restores variables, but the model has no checkpoint.
            DecodeError: A tensor is absent, or has a different dtype or shape than in the graph.
        """
        try:
            expected_tensors = list_restored_tensors(self._message)
        except DecodeError as error:
            raise error.add_context(self._file.name) from None
        index_name = (self._file.parent / "variables" / "variables.index").name
        if (checkpoint := self.variables) is None:
            if expected_tensors:
                message = f"the graph restores {len(expected_tensors)} tensors from a missing file"
                raise FileNotFoundError(errno.ENOENT, message, index_name)
            return
        mismatches = []
        for key, dtype, shape in expected_tensors:
            expected = f"{key!r}: expected {dtype}{'' if shape is None else list(shape)}"
            if key not in checkpoint:
                mismatches.append(f"{expected}, got no such tensor")
            elif (info := checkpoint.info(key)).dtype != dtype or shape not in (None, info.shape):
                mismatches.append(f"{expected}, got {info.dtype}{list(info.shape)}")
        if mismatches:
            raise DecodeError(
                f"{index_name} does not match {len(mismatches)} of the {len(expected_tensors)} "
                f"tensors that the graph restores: {'; '.join(mismatches[:3])}"
            )
        checkpoint._check_object_graph()


def load(
    path: PathOrUrl, tags: Iterable[str] | str | None = None, *, max_bytes: int = MAX_BYTES
) -> SavedModel:
    """Read a SavedModel. This executes nothing from it.

    Args:
        path: The model's directory or its `saved_model.pb`, as a local path or an fsspec URL.
        tags: The exact tags of the graph to read. Optional if the model has only one graph.
        max_bytes: The limit on the memory for the parsed nodes and other messages, excluding their
            string and tensor data.

    Returns:
        The selected graph, with its signatures, variables and assets.

    Raises:
        NotFoundError: The directory has no model, or no graph has `tags`.
        InvalidArgumentError: `tags` is omitted and the model has several graphs.
        DecodeError: The file is corrupt or exceeds `max_bytes`, or an asset's name refers to a
            path outside the model's directory.
        OSError: `path` cannot be read.

    >>> import pathlib, tempfile
    >>> inputs = "inputs {key: 'n' value {name: 'n:0' dtype: DT_INT64}}"
    >>> text = f"meta_graphs {{signature_def {{key: 'count' value {{{inputs}}}}}}}"
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = pathlib.Path(directory, "saved_model.pbtxt").write_text(text)
    ...     print(load(directory).signatures["count"])
    count(n: int64[]) -> ()
    """
    file = find_model_file(locate(path))
    message = select_meta_graph(read_saved_model(file, max_bytes), tags, file.name)
    try:
        return SavedModel(message, file)
    except DecodeError as error:
        raise error.add_context(file.name) from None


def open_variables(model_directory: Location) -> Checkpoint | None:
    """Open a model's checkpoint. Return None only if none of the checkpoint's files exists."""
    from tfcore.checkpoint import load_checkpoint  # Deferred: a Serving client does not need it.

    directory = model_directory / "variables"
    if (directory / "variables.index").exists() or (
        directory.is_dir()
        and any(name.startswith("variables") for name in directory.list_entries())
    ):
        return load_checkpoint(directory / "variables")
    return None


def _iter_asset_names(message: protos.MetaGraphDef) -> Iterator[str]:
    from tfcore.protos._parsing import parse_binary  # Deferred, because it imports protobuf.

    for asset in message.asset_file_def:
        yield asset.filename
    if "saved_model_assets" in message.collection_def:
        for packed_asset in message.collection_def["saved_model_assets"].any_list.value:
            yield parse_binary(protos.AssetFileDef, packed_asset.value).filename


def _locate_asset(model_directory: Location, name: str) -> Location:
    """Validate an asset's name. Symbolic links are allowed, because model caches use them."""
    from urllib.parse import unquote  # Deferred: it adds 10% to a Serving client's import time.

    # A URL client may decode percent escapes, or treat a backslash as a separator.
    components = re.split(r"[/\\?#]", unquote(name))
    # In an fsspec URL, "::" starts the address of another file system.
    is_chained_url = "::" in name and model_directory.is_remote
    if name.startswith("/") or ".." in components or set(components) <= {"", "."} or is_chained_url:
        raise DecodeError(f"the asset name {name!r} must be a relative path inside assets/")
    if re.search(r"[\0\t\n\r]", name):  # These terminate a path, or are stripped from a URL.
        raise DecodeError(f"the asset name {name!r} must not contain a control character")
    return model_directory / f"assets/{name}"
