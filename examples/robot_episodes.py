"""Prints the arrays of each episode in a robotics (RLDS) dataset, such as Open X-Embodiment's.

python examples/robot_episodes.py tests/data/tfds/episodes/1.0.0    # or any path or URL
"""

import sys
from collections.abc import Iterator
from typing import Any

from tfcore import tfds


def iter_arrays(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the array of each leaf of a nested dict."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from iter_arrays(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


if __name__ == "__main__":
    directory = sys.argv[1] if sys.argv[1:] else "tests/data/tfds/episodes/1.0.0"
    for index, episode in enumerate(tfds.builder_from_directory(directory).as_dataset("train")):
        print(f"episode {index}")
        for name, array in iter_arrays(episode["steps"]):  # each has a row for each step
            print(f"  {name}: {array.dtype} {array.shape}")
