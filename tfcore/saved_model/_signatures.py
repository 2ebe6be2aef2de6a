"""A model's inputs and outputs, from the SignatureDefs in its file or in a server's response."""

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tfcore import protos
from tfcore.dtypes import DTYPE_BY_NUMBER, DTYPE_INFO, DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.shape import PartialTensorShape

__all__ = ["Signature", "TensorSpec", "read_signatures"]

type TensorKind = Literal["dense", "sparse", "ragged", "composite"]

# These name ops for TensorFlow's loader, and are not callable.
_PSEUDO_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
# The classes of TypeSpecProto whose state starts with a shape and a dtype.
_KIND_BY_TYPE_SPEC_CLASS: dict[int, TensorKind] = {1: "sparse", 2: "composite", 3: "ragged"}
# A model's features typically share a few distinct shapes.
_make_cached_shape = functools.lru_cache(64)(PartialTensorShape)


class TensorSpec(NamedTuple):
    """One input or output of a signature.

    Attributes:
        dtype: The element type, or `DataType.INVALID` for a composite tensor that has none.
        shape: The shape, which may be partially known.
        kind: `"dense"`, `"sparse"`, `"ragged"` or `"composite"`.
        components: The dense parts: a sparse tensor's indices, values and shape, or a ragged
            tensor's values and row splits.
        name: A dense tensor's name in the graph.
        has_default: Whether a call may omit this input.

    >>> print(TensorSpec(DataType.INT64, PartialTensorShape([None, 128])))
    int64[?,128]
    """

    dtype: DataType
    shape: PartialTensorShape
    kind: TensorKind = "dense"
    components: tuple[TensorSpec, ...] = ()
    name: str = ""
    has_default: bool = False

    def __str__(self) -> str:
        if self.dtype is DataType.INVALID:
            return f"{self.kind}({', '.join(map(str, self.components))})"
        text = f"{DTYPE_INFO[self.dtype.base].name}{self.shape}"
        return text if self.kind == "dense" else f"{self.kind} {text}"


class Signature(NamedTuple):
    """The interface of one callable function of a model.

    Attributes:
        name: The signature key, such as `"serving_default"`.
        inputs: The spec of each input, sorted by name.
        outputs: The spec of each output, sorted by name.
        method_name: The Serving method, such as `"tensorflow/serving/predict"`.

    >>> x = TensorSpec(DataType.FLOAT, PartialTensorShape([None]))
    >>> print(Signature("double", {"x": x}, {"y": x}, "tensorflow/serving/predict"))
    double(x: float32[?]) -> (y: float32[?])
    """

    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    method_name: str

    def __str__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {spec}" for name, spec in specs.items())
            for specs in (self.inputs, self.outputs)
        )
        return f"{self.name}({inputs}) -> ({outputs})"


def read_signatures(messages: Mapping[str, protos.SignatureDef]) -> dict[str, Signature]:
    """Return the callable signatures, sorted by name."""
    signatures = {}
    for name in sorted(set(messages).difference(_PSEUDO_SIGNATURES)):
        message = messages[name]
        inputs = _read_specs(message.inputs, f"signature {name!r}: input")
        for key in inputs.keys() & message.defaults.keys():
            inputs[key] = inputs[key]._replace(has_default=True)
        outputs = _read_specs(message.outputs, f"signature {name!r}: output")
        signatures[name] = Signature(name, inputs, outputs, message.method_name)
    return signatures


def _read_specs(infos: Mapping[str, protos.TensorInfo], context: str) -> dict[str, TensorSpec]:
    specs = {}
    for name in sorted(infos):
        try:
            specs[name] = _read_spec(infos[name])
        except InvalidArgumentError as error:
            raise DecodeError(f"{context} {name!r}: {error}") from None
    return specs


def _read_spec(info: protos.TensorInfo) -> TensorSpec:
    if info.HasField("composite_tensor"):
        return _read_composite(info.composite_tensor)
    dtype, shape = _read_dtype(info.dtype), _read_shape(info.tensor_shape)
    if not info.HasField("coo_sparse"):
        return TensorSpec(dtype, shape, "dense", (), info.name)
    names = info.coo_sparse
    components = (
        (DataType.INT64, [None, shape.rank], names.indices_tensor_name),
        (dtype, [None], names.values_tensor_name),
        (DataType.INT64, [shape.rank], names.dense_shape_tensor_name),
    )
    specs = (
        TensorSpec(component_dtype, PartialTensorShape(dims), name=name)
        for component_dtype, dims, name in components
    )
    return TensorSpec(dtype, shape, "sparse", tuple(specs))


def _read_composite(composite: protos.TensorInfo.CompositeTensor) -> TensorSpec:
    components = tuple(map(_read_spec, composite.components))
    kind = _KIND_BY_TYPE_SPEC_CLASS.get(composite.type_spec.type_spec_class)
    if kind is None:
        return TensorSpec(DataType.INVALID, PartialTensorShape(), "composite", components)
    state = composite.type_spec.type_state.tuple_value.values
    if [item.WhichOneof("kind") for item in state[:2]] != [
        "tensor_shape_value",
        "tensor_dtype_value",
    ]:
        raise DecodeError(f"type_state of a {kind} tensor must start with a shape and a dtype")
    shape, dtype = (
        _read_shape(state[0].tensor_shape_value),
        _read_dtype(state[1].tensor_dtype_value),
    )
    return TensorSpec(dtype, shape, kind, components)


def _read_dtype(number: int) -> DataType:
    if number not in DTYPE_BY_NUMBER:
        raise DecodeError(f"dtype {number} is not a valid DataType")
    return DTYPE_BY_NUMBER[number]


def _read_shape(message: protos.TensorShapeProto) -> PartialTensorShape:
    sizes = None if message.unknown_rank else tuple([dim.size for dim in message.dim[:]])
    return _make_cached_shape(sizes)
