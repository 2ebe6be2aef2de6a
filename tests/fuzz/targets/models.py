"""SavedModels and graphs, and the values of variants."""

import os
import tempfile
from pathlib import Path

from tests.fuzz.targets.support import MAX_BYTES, register_target
from tests.saved_model.support import DIRECTORY, GRAPHS, load_expected
from tfcore import DecodeError, parse_tensor, protos
from tfcore._io import locate
from tfcore.ragged import Ragged
from tfcore.saved_model import SavedModel, read_graph
from tfcore.saved_model._files import read_graph_message
from tfcore.saved_model._restore_ops import list_restored_tensors

KNOWN_TYPES = {
    parse_tensor(data).numpy().item().type_name for data, _ in load_expected()["variants"]
}


def make_model_seeds():
    names = [*GRAPHS, "two_graphs/saved_model.pb", "ranker/saved_model.pb"]
    return [(DIRECTORY / name).read_bytes() for name in names]


@register_target(make_model_seeds)
def fuzz_saved_model(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        location = locate(file.name)
        try:
            message = read_graph_message(location)
            if isinstance(message, protos.SavedModel):  # Check every graph, regardless of tags.
                models = [SavedModel(graph, location) for graph in message.meta_graphs]
            else:
                models = []
            for graph in [model.graph for model in models] or [read_graph(file.name)]:
                for _, _, tensor in graph.constants(max_bytes=MAX_BYTES):
                    assert repr(tensor).startswith("Tensor<")
            for meta_graph in getattr(message, "meta_graphs", ()):
                assert all(isinstance(item.key, str) for item in list_restored_tensors(meta_graph))
        except DecodeError:
            return False
    for model in models:
        assert all(str(signature).startswith(name) for name, signature in model.signatures.items())
        assets = Path(file.name).parent / "assets"
        assert all(assets in Path(os.path.normpath(p)).parents for p in model.assets.values())
    return True


@register_target(lambda: [data for data, _ in load_expected()["variants"]])
def fuzz_variant_value(data):
    try:
        variants = parse_tensor(data, "variant", max_bytes=MAX_BYTES)._get_elements()
        values = [variant.value() for variant in variants if variant.type_name in KNOWN_TYPES]
    except DecodeError:
        return False
    for value in values:
        if isinstance(value, Ragged):
            assert value.row_lengths().min(initial=0) >= 0
    return bool(values)
