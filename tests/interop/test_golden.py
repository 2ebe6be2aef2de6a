"""The golden files are what the installed TensorFlow writes."""

import subprocess
import sys
from pathlib import Path


def test_golden_files_match_installed_tensorflow():
    command = [sys.executable, "-m", "tests.write_golden", "--check"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
