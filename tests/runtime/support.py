"""Helpers for the runtime tests: recorded test vectors and Python subprocesses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import tfcore

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "runtime"


def load_vectors(name):
    return [
        json.loads(line) for line in (DATA_DIRECTORY / f"{name}.jsonl").read_text().splitlines()
    ]


def run_python(*arguments):
    """Run a Python subprocess that imports the tfcore under test, and return its stdout."""
    environment = {**os.environ, "PYTHONPATH": str(Path(tfcore.__file__).parents[1])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=environment, text=True, timeout=120)
