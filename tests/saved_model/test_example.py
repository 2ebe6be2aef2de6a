"""The example that reports missing kernels. tests/interop checks it against TensorFlow's lookup."""

from pathlib import Path

from tests.runtime.support import run_python
from tests.saved_model.support import DIRECTORY
from tfcore import KernelDefBuilder, protos
from tfcore.saved_model import load

EXAMPLE = Path(__file__).parents[2] / "examples" / "missing_kernels.py"


def test_missing_kernels_example_uses_attr_defaults_and_node_device(tmp_path):
    graph = load(DIRECTORY / "ranker").graph
    nodes = {node.op: (function, node) for function, node in graph.all_nodes()}
    assert "Tidx" not in nodes["Sum"][1].attr
    kernels = [
        KernelDefBuilder(op).device("DEFAULT").build()
        for op in graph.ops.keys() - {"Sum", "AsString", "Cast", "Add"}
    ]
    kernels += [
        KernelDefBuilder("Sum").device("TPU").type_constraint("Tidx", "int32").build(),
        KernelDefBuilder("AsString").device("CPU").build(),
        KernelDefBuilder("Cast").device("TPU").type_constraint("SrcT", "int8").build(),
        KernelDefBuilder("Add").device("TPU").attr_constraint("newer", 1).build(),
    ]
    (tmp_path / "kernels").write_bytes(protos.KernelList(kernel=kernels).SerializeToString())
    report = run_python(EXAMPLE, DIRECTORY / "ranker", tmp_path / "kernels", "--device", "TPU")
    assert report.splitlines() == [
        f"{nodes['Cast'][0]}: Cast: no kernel for op 'Cast' on device type 'TPU'",
        f"{nodes['Add'][0]}: {nodes['Add'][1].name}: attr 'newer' is missing, "
        "for the kernel Add on TPU, newer in [1]",
        f"{len(list(graph.all_nodes()))} nodes: 1 with no kernel, 1 undecided",
    ]
