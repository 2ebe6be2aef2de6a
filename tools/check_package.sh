#!/usr/bin/env bash
# Installs tfcore as users do, and runs the demo and the command outside the checkout: first a
# wheel built from the sdist, then the last commit by its git URL.
#
# Usage, from the checkout: tools/check_package.sh PYTHON, with the `package` group installed.
set -euo pipefail

python=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

fail() {
    echo "$*" >&2
    exit 1
}

# check_install NAME PIP_ARGUMENTS...
check_install() (
    venv=$work/$1
    shift
    "$python" -m venv "$venv"
    cd "$work"
    "$venv/bin/python" -m pip install --quiet "$@"
    if "$venv/bin/python" -c 'import Cython' 2> /dev/null; then
        fail "Cython was installed with tfcore"
    fi
    package=$("$venv/bin/python" -c 'import tfcore; print(tfcore.__path__[0])')
    [[ $package -ef $(echo "$venv"/lib/*/site-packages/tfcore) ]] || fail "imported $package"
    for file in py.typed protos/__init__.pyi; do
        [[ -f $package/$file ]] || fail "$file was not installed"
    done
    for source in $sources; do
        compgen -G "$package/${source%.pyx}.*.so" > /dev/null || fail "$source was not built"
        [[ -f $package/${source%x}i ]] || fail "the stub of $source was not installed"
    done
    "$venv/bin/python" -c 'import tfcore; tfcore.ResourceHandle().to_proto()'
    "$venv/bin/python" demo.py
    report=$("$venv/bin/tfcore" --verify model)
    [[ $report == *float32* ]] || fail "the command printed: $report"
)

# Checks that each optional feature names its extra when it is missing, and works with it installed.
check_extras() (
    cd "$work"
    bin=$work/wheel/bin
    read_images="import tfcore; next(iter(tfcore.tfds.builder('episodes', data_dir='tfds').as_dataset('train')))"
    write_url="import tfcore; tfcore.records.write_examples({'x': [1]}, 'memory://x')"
    declare -A commands=(
        [images]="python -c \"$read_images\""
        [fsspec]="python -c \"$write_url\""
        [parquet]="tfcore logs --convert scalars.parquet"
        [safetensors]="tfcore model --convert model.safetensors --by path"
    )
    for extra in "${!commands[@]}"; do
        output=$(eval "$bin/${commands[$extra]}" 2>&1) && fail "$extra worked without its extra"
        [[ $output == *"tfcore[$extra]"* ]] || fail "the error does not name $extra: $output"
    done
    "$bin/python" -m pip install --quiet "$(echo "$1"/*.whl)[images,fsspec,grpc,parquet,safetensors]"
    for command in "${commands[@]}"; do eval "$bin/$command"; done
)

sources=$(cd tfcore && find . -name '*.pyx')
[[ $sources ]] || fail "there are no extensions to check"
cp examples/demo.py "$work"
cp -r tests/data/checkpoints/objects "$work/model"
cp -r tests/data/events "$work/logs"
cp -r tests/data/tfds "$work/tfds"

echo "A wheel built from the sdist"
if ! "$python" -m build --outdir "$work/dist" > "$work/build.log" 2>&1; then
    cat "$work/build.log"
    fail "the build failed"
fi
wheels=$work/dist
if [[ $(uname) == Linux ]]; then
    wheels=$work/manylinux
    PATH=$(dirname "$python"):$PATH "$python" -m auditwheel repair -w "$wheels" "$work"/dist/*.whl
fi
CC=false CXX=false check_install wheel --only-binary :all: "$wheels"/*.whl
check_extras "$wheels"

echo "An install from a git URL"
check_install git "git+$("$python" -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')"
