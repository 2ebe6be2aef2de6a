"""The tree of features in `features.json`, in each of the three forms that TFDS has written."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from tfcore._io import Location
from tfcore.dtypes import DTYPE_INFO, DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.records._column_builder import Shape
from tfcore.tfds._json import (
    JsonObject,
    check_type,
    error_context,
    get_field,
    join_relative_path,
    parse_integer,
    parse_json,
)

__all__ = ["Encoding", "FeatureInfo", "Leaf", "iter_leaves", "parse_features"]

type Encoding = Literal["none", "bytes", "zlib", "image"]

# Each supported class, and the field of a new-form node that contains its body.
_BODY_FIELDS = {
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Scalar": "tensor",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}
_DTYPE_BY_NAME = {info.name: dtype for dtype, info in DTYPE_INFO.items()}
_MAX_DEPTH = 32
_MAX_UNNAMED_CLASSES = 1 << 24


@dataclasses.dataclass(frozen=True, repr=False)
class FeatureInfo:
    """A node of a dataset's tree of features, as in `builder.info.features`.

    A dict of features is indexed and iterated like a mapping. A sequence forwards indexing and
    `names` to its element, as in TFDS.

    Attributes:
        class_name: The TFDS class, such as `"Image"`.
        feature: The element of a `Sequence`, `Dataset` or `Video`; otherwise `None`.
        length: The fixed length of a sequence, or `None`.

    >>> from tfcore import tfds
    >>> features = tfds.builder("shapes").info.features
    >>> features["image"].shape, features["label"].names
    ((8, 8, 3), ['circle', 'square'])
    """

    class_name: str
    feature: FeatureInfo | None = None
    length: int | None = None
    _children: Mapping[str, FeatureInfo] | None = None
    _shape: Shape = ()
    _dtype: DataType = DataType.STRING
    _encoding: Encoding = "none"
    _is_optional: bool = False
    _class_count: int | None = None
    _labels_file: Location | None = dataclasses.field(default=None, compare=False)

    @property
    def shape(self) -> Any:
        """One example's shape, with `None` for each size that varies; for a dict, a dict.

        As in TFDS, the shape of a `Dataset` is that of one step.
        """
        return self._get_shape(())

    def _get_shape(self, lengths: Shape) -> Any:
        if self.feature is not None:
            is_step = self.class_name == "Dataset"
            return self.feature._get_shape(lengths if is_step else (*lengths, self.length))
        if self._children is not None:
            return {name: child._get_shape(lengths) for name, child in self._children.items()}
        return lengths + self._shape

    @property
    def dtype(self) -> Any:
        """The `DataType` of the decoded values; for a dict, a dict."""
        element = self._get_element()
        if element._children is not None:
            return {name: child.dtype for name, child in element._children.items()}
        return element._dtype

    @property
    def np_dtype(self) -> Any:
        """`dtype` as a NumPy dtype, which is `object` for strings."""
        if isinstance(dtype := self.dtype, DataType):
            return np.dtype(dtype.numpy_dtype)
        return {name: child.np_dtype for name, child in self.items()}

    @property
    def num_classes(self) -> int:
        """The number of classes of a `ClassLabel` or a `LabeledImage`."""
        return self._get_element()._class_count or len(self.names)

    @functools.cached_property
    def names(self) -> list[str]:
        """The class names of a `ClassLabel` or a `LabeledImage`; `"0"`, `"1"`... if not stored."""
        element = self._get_element()
        if (file := element._labels_file) is None:
            raise AttributeError(f"a {element.class_name} feature has no class names")
        class_count = element._class_count or 0
        try:
            lines = file.read_bytes().decode().split("\n")
        except FileNotFoundError:
            if class_count > _MAX_UNNAMED_CLASSES:
                raise
            return [str(label) for label in range(class_count)]
        except UnicodeDecodeError as error:
            raise DecodeError(f"{file.name}: class names must be UTF-8", error.start) from None
        names = [name for line in lines if (name := line.strip())]
        if class_count and len(names) != class_count:
            raise DecodeError(f"{file.name}: expected {class_count} class names, got {len(names)}")
        return names

    def int2str(self, label: int) -> str:
        """Return the name of class `label`. Raises `InvalidArgumentError` if there is none."""
        if not 0 <= label < len(self.names):
            raise InvalidArgumentError(f"label must be in [0, {len(self.names)}), got {label}")
        return self.names[label]

    def str2int(self, name: str) -> int:
        """Return the label of class `name`. Raises `InvalidArgumentError` if there is none."""
        if name not in self.names:
            raise InvalidArgumentError(f"name must be one of the class names, got {name!r}")
        return self.names.index(name)

    def keys(self) -> Any:
        """Return the names of a dict's features."""
        return self._get_children().keys()

    def values(self) -> Any:
        """Return a dict's features."""
        return self._get_children().values()

    def items(self) -> Any:
        """Return the name and the feature of each item of a dict."""
        return self._get_children().items()

    def __getitem__(self, name: str) -> FeatureInfo:
        return self._get_children()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_children())

    def __len__(self) -> int:
        return len(self._get_children())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        if self.feature is not None:
            length = "" if self.length is None else f", length={self.length}"
            return f"{self.class_name}({self.feature}{length})"
        if self._children is not None:
            return f"{self.class_name}({dict(self._children)})"
        return f"{self.class_name}(shape={self._shape}, dtype={self._dtype})"

    def _get_element(self) -> FeatureInfo:
        return self if self.feature is None else self.feature._get_element()

    def _get_children(self) -> Mapping[str, FeatureInfo]:
        element = self._get_element()
        if element._children is None:
            raise TypeError(f"expected a dict of features, got a {element.class_name}")
        return element._children


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A feature that stores values, with its position in the tree."""

    path: tuple[str, ...]  # dict keys from the root; a key may itself contain "/"
    lengths: Shape  # of each enclosing sequence, outermost first
    shape: Shape
    dtype: DataType
    encoding: Encoding
    is_optional: bool

    @property
    def key(self) -> str:
        """The feature's name in an Example."""
        return "/".join(self.path)


def iter_leaves(
    node: FeatureInfo, path: tuple[str, ...] = (), lengths: Shape = ()
) -> Iterator[Leaf]:
    """Yield the leaves under `node`, depth first."""
    if node.feature is not None:
        yield from iter_leaves(node.feature, path, (*lengths, node.length))
    elif node._children is not None:
        for name, child in node._children.items():
            yield from iter_leaves(child, (*path, name), lengths)
    else:
        yield Leaf(path, lengths, node._shape, node._dtype, node._encoding, node._is_optional)


def parse_features(document: JsonObject, directory: Location) -> FeatureInfo:
    """Return the tree that `features.json` describes. Label files are in `directory`."""
    root = _parse_node(document, (), directory, 0)
    if root._get_element()._children is None:
        raise DecodeError(f"the root must be a dict of features, got {root}")
    keys: set[str] = set()
    for leaf in iter_leaves(root):
        if leaf.key in keys:
            raise DecodeError(f"two features have the key {leaf.key!r}")
        keys.add(leaf.key)
    return root


def _parse_node(
    node: object, path: tuple[str, ...], directory: Location, depth: int
) -> FeatureInfo:
    with error_context(f"feature {'/'.join(path)!r}" if path else "the root feature"):
        if depth > _MAX_DEPTH:
            raise DecodeError(f"the nesting depth exceeds the maximum of {_MAX_DEPTH}")
        class_name, body = _split_node(check_type(node, dict, "a feature"))
        if class_name == "FeaturesDict":
            children = get_field(body, "features", dict, {})
            for name in children:
                if name != name.encode(errors="replace").decode():
                    raise DecodeError(f"a feature's name must be valid Unicode, got {name!r}")
        elif class_name in ("Sequence", "Dataset"):
            element = get_field(body, "feature", dict)
            length = parse_integer(body.get("length") or -1, "length", -1)
        else:
            return _parse_terminal(class_name, body, path, directory)
    if class_name == "FeaturesDict":
        features = {
            name: _parse_node(child, (*path, name), directory, depth + 1)
            for name, child in sorted(children.items())
        }
        return FeatureInfo(class_name, _children=features)
    feature = _parse_node(element, path, directory, depth + 1)
    return FeatureInfo(class_name, feature, length if length > 0 else None)


def _split_node(node: JsonObject) -> tuple[str, JsonObject]:
    """Return a node's class name and its body. Only a dict's old body needs a conversion."""
    is_new_form = "type" not in node
    full_name = get_field(node, "pythonClassName" if is_new_form else "type", str)
    class_name = full_name.rpartition(".")[2]
    if class_name not in _BODY_FIELDS:
        raise DecodeError(
            f"unknown feature class {full_name!r}; expected one of {', '.join(_BODY_FIELDS)}"
        )
    if not is_new_form:
        content, is_old_body = node.get("content"), not get_field(node, "protoCls", str, "")
    elif (json_feature := get_field(node, "jsonFeature", dict, None)) is not None:
        content, is_old_body = get_field(json_feature, "json", str), True
    else:
        content, is_old_body = get_field(node, _BODY_FIELDS[class_name], dict), False
    body = parse_json(content) if isinstance(content, str) else check_type(content, dict, "content")
    return class_name, {"features": body} if is_old_body and class_name == "FeaturesDict" else body


def _parse_terminal(
    class_name: str, body: JsonObject, path: tuple[str, ...], directory: Location
) -> FeatureInfo:
    """Parse a feature whose body contains no other node."""
    make_feature = functools.partial(FeatureInfo, class_name)
    text = FeatureInfo("Text")
    match class_name:
        case "Text" if get_field(body, "useEncoder", bool, False):
            return make_feature(_shape=(None,), _dtype=DataType.INT64)
        case "Text":
            return text
        case "Translation":
            languages = get_field(body, "languages", list)
            names = sorted(check_type(language, str, "a language") for language in languages)
            return make_feature(_children=dict.fromkeys(names, text))
        case "TranslationVariableLanguages":
            pair = FeatureInfo("FeaturesDict", _children={"language": text, "translation": text})
            return make_feature(pair)
        case "BBoxFeature":
            return make_feature(_shape=(4,), _dtype=DataType.FLOAT)
        case "ClassLabel":
            return make_feature(_dtype=DataType.INT64, **_parse_labels(body, path, directory))
        case "Audio" if get_field(body, "lazyDecode", bool, False):
            return make_feature()  # the audio file's bytes
        case "Image" | "LabeledImage":
            labels = {}
            if class_name == "LabeledImage":
                label = get_field(body, "label", dict, body)
                labels = _parse_labels(label, path, directory)
            shape, dtype = _parse_shape(body), _parse_dtype(body, "uint8")
            return make_feature(_shape=shape, _dtype=dtype, _encoding="image", **labels)
        case "Video":
            if len(shape := _parse_shape(body)) != 4:
                raise DecodeError(f"a Video's shape must have rank 4, got {list(shape)}")
            dtype = _parse_dtype(body, "uint8")
            frame = FeatureInfo("Image", _shape=shape[1:], _dtype=dtype, _encoding="image")
            return make_feature(frame, shape[0])
    encoding: Any = get_field(body, "encoding", str, "").lower() or "none"
    if encoding not in ("none", "bytes", "zlib"):
        raise DecodeError(f"encoding must be none, bytes or zlib, got {encoding!r}")
    return make_feature(
        _shape=_parse_shape(body),
        _dtype=_parse_dtype(body, "int64" if class_name == "Audio" else ""),
        _encoding=encoding,
        _is_optional=get_field(body, "optional", bool, False),
    )


def _parse_shape(body: JsonObject) -> Shape:
    shape = body.get("shape", [])
    sizes = get_field(shape, "dimensions", list, []) if isinstance(shape, dict) else shape
    dims = [
        parse_integer(-1 if size is None else size, "a size in shape", -1)
        for size in check_type(sizes, list, "shape")
    ]
    return tuple(None if size < 0 else size for size in dims)


def _parse_dtype(body: JsonObject, default: str) -> DataType:
    name = get_field(body, "dtype", str, default)
    if name not in _DTYPE_BY_NAME:
        raise DecodeError(f"dtype must be the name of a TensorFlow dtype, got {name!r}")
    return _DTYPE_BY_NAME[name]


def _parse_labels(body: JsonObject, path: tuple[str, ...], directory: Location) -> dict[str, Any]:
    class_count = parse_integer(get_field(body, "numClasses", object, 0), "numClasses", -1)
    stem = "-".join(name.replace("/", ".") for name in path)
    return {
        "_class_count": class_count if class_count > 0 else None,
        "_labels_file": join_relative_path(directory, f"{stem}.labels.txt"),
    }
