#!/usr/bin/env bash
# Cross-compiles for arm64, and runs tests under QEMU on conda-forge's arm64 Python.
# Needs micromamba, and Debian's qemu-user-static and g++-aarch64-linux-gnu.
#
# Usage, from the checkout: tools/test_arm64.sh PYTHON [PYTEST_ARGUMENT...]
set -euo pipefail
python=$1
shift
root=$PWD/build/arm64-root
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')

if [[ ! -x $root/python ]]; then
    micromamba create --quiet --yes --prefix "$root" --platform linux-aarch64 \
        --channel conda-forge "python=$version"
    "$python" -m pip install --quiet --target "$root/packages" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        --group build --group test
    # Tests that start `sys.executable` run this script too.
    cat > "$root/python" <<END
#!/bin/sh
export PYTHONHOME="$root" PYTHONPATH="$PWD/build/arm64:$root/packages"
exec qemu-aarch64-static -L /usr/aarch64-linux-gnu -0 "$root/python" "$root/bin/python3" "\$@"
END
    chmod +x "$root/python"
fi

CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.so \
    CFLAGS="-I$root/include/python$version" tools/build_copy.sh "$python" arm64
cd build/arm64
exec "$root/python" -m pytest "$@"
