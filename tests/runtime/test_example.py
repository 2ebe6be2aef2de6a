from pathlib import Path

from tests.runtime.support import run_python


def test_runtime_example_prints_expected_output():
    assert run_python(Path(__file__).parents[2] / "examples" / "runtime.py").splitlines() == [
        "weights: Div on CPU, T in [DT_FLOAT, DT_DOUBLE]",
        "  TensorHandle(shape=[3], dtype=DT_FLOAT) = 0.5 1.5 2.5",
        "counts: Div on DEFAULT, T in [DT_INT32]",
        "  TensorHandle(shape=[3], dtype=DT_INT32) = 0 1 2",
    ]
