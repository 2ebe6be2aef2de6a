"""The programs in examples/ that use a Dataset and need no PyTorch."""

from pathlib import Path

from tests.runtime.support import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_dask_shards():
    assert run_python(EXAMPLES / "dask_shards.py") == "[18334  8333  3333]\n"
