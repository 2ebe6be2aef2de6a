"""Builds the Cython extensions. The rest of the packaging is in pyproject.toml."""

import os
import runpy
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGE = Path("tfcore")
LIMITS = PACKAGE / "_limits.py"
# Cython's own support code, such as memoryviews, is compiled once, into this module.
SHARED_UTILITY_MODULE = "tfcore._codec._cython"

DIRECTIVES = {
    # The reader and the writer check bounds themselves.
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    # Each class defines its own pickling, so that stored pickles do not depend on its C fields.
    "auto_pickle": False,
}
MACROS: list[tuple[str, str | None]] = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ("TFCORE_MAX_RANK", str(runpy.run_path(str(LIMITS))["MAX_RANK"])),  # sizes C arrays
]
# An optimization level in CFLAGS replaces the default one.
OPTIMIZATION_FLAGS = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3", "-g0"]


def make_extension(source: Path) -> Extension:
    """Return the extension that is built from `source` and the files that it includes."""
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(PACKAGE / "_codec" / "wire"), numpy.get_include()],
        depends=sorted(map(str, [LIMITS, *PACKAGE.rglob("*.h")])),
        define_macros=MACROS,
        # Cython repeats the attributes of intrinsics.h in pointer types, where they do not apply.
        extra_compile_args=["-Wno-attributes", *OPTIMIZATION_FLAGS],
    )


# Cython's worker processes import this file.
if __name__ == "__main__":
    shared_source = Path(*SHARED_UTILITY_MODULE.split(".")).with_suffix(".c")
    setup(
        ext_modules=cythonize(  # type: ignore[no-untyped-call]
            [make_extension(source) for source in (*sorted(PACKAGE.rglob("*.pyx")), shared_source)],
            build_dir="build/cython",
            cache="CYTHON_CACHE_DIR" in os.environ,
            compiler_directives=DIRECTIVES,
            nthreads=os.process_cpu_count(),
            quiet=True,
            shared_utility_qualified_name=SHARED_UTILITY_MODULE,
        ),
        options={"build_ext": {"parallel": os.process_cpu_count()}},
    )
