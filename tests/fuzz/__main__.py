"""Fuzzes one target: `python -m tests.fuzz TARGET CORPUS [libFuzzer's options]`.

Run it through tools/sanitized.sh, whose build reports coverage. No arguments lists the targets.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tfcore"]):
    from tests.fuzz.targets import TARGETS


def main(program, name, corpus, *options):
    function, seeds = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds()):
        Path(corpus, f"seed-{index}").write_bytes(seed)
    limits = "-max_len=4096", "-timeout=20", "-malloc_limit_mb=64", "-print_final_stats=1"
    atheris.Setup([program, corpus, f"-artifact_prefix={corpus}-", *limits, *options], function)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv) if sys.argv[1:] else print(*TARGETS, sep="\n")
