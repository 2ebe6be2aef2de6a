"""Graphs in protobuf text format."""

from google.protobuf import text_format

from tests.fuzz.targets.support import register_target
from tests.mutations import call_or_none
from tfcore import DecodeError, protos
from tfcore.protos._parsing import parse_text

SEEDS = [
    b"""node { name: "a" op: "Const" attr { key: "value" value { tensor {
        dtype: DT_FLOAT float_val: [1, -inf] tensor_shape { dim { size: 2 } } } } } }""",
    b"""node: [{ name: 'a\\'}' }, < op: "b" "c:", input: "^a"; >]  # comment: {""",
    b"""version: 1 node { experimental_type { type_id: TFT_ANY args { s: "}" } } name: "a" }""",
]


@register_target(lambda: SEEDS)
def fuzz_text_graph(data):
    """`parse_text` must accept, with the same result, any text that has no unknown field."""
    graph = call_or_none(DecodeError, parse_text, protos.GraphDef, data)
    errors = text_format.Error, ValueError, RecursionError
    strict = call_or_none(errors, lambda: text_format.Parse(data.decode(), protos.GraphDef()))
    if strict is not None:
        assert graph is not None
        assert text_format.MessageToString(graph) == text_format.MessageToString(strict)
    return graph is not None
