# Each target installs what it needs into a virtual environment under .venv, and builds in place.
#
#   make demo         run the main jobs, verify them and print their throughput
#   make test         the tests that need no TensorFlow
#   make test-large   the tests that need several GB of memory or disk
#   make lint         the linters, the type checker, and the checks of stubs and descriptors
#   make docs         build the documentation site into build/site, and check its links
#   make interop      the tests against TensorFlow, PyTorch, JAX, Spark and gRPC (needs g++, Java)
#   make bench        the benchmarks against TensorFlow (needs g++)
#   make sanitize     the tests of `make test` under AddressSanitizer and UBSan (needs clang)
#   make fuzz         each fuzz target for FUZZ_SECONDS, under the same sanitizers (needs clang)
#   make portable     the codecs' tests on a build without x86's vector and checksum instructions
#   make arm64        the codecs' tests on arm64 under QEMU (see tools/test_arm64.sh)
#   make package      install a manylinux wheel built from the sdist, and a git URL, and run each
#   make protos       regenerate the descriptors after a change in protos/
#   make clean        remove everything that these targets created
#
# PYTHON selects the interpreter, as in `make test PYTHON=python3.15`.
# ARGS is passed to pytest, as in `make bench ARGS="--quick"` or `make interop ARGS="-m large"`.

PYTHON ?= python3
FUZZ_SECONDS ?= 10

# TensorFlow and atheris have no build for Python 3.15.
ifneq ($(filter interop bench sanitize fuzz,$(MAKECMDGOALS)),)
PYTHON := python3.14
endif
# TensorFlow needs an older NumPy than the other targets use, so it has its own environment.
ifneq ($(filter interop bench,$(MAKECMDGOALS)),)
VENV := .venv/tensorflow
else
VENV := .venv/$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
endif

BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest
PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal
SANITIZED := tools/sanitized.sh $(BIN)/python
EXTENSIONS := $(shell find tfcore -name "*.pyx")
CODEC_TESTS := tests/codec tests/fuzz tests/records/test_examples.py tests/checkpoint/test_golden.py
install_groups = $(patsubst %,$(VENV)/%.installed,$(1))
# All builds share the C files that Cython generates.
export CYTHON_CACHE_DIR ?= $(CURDIR)/build/cython-cache

.PHONY: demo test test-large lint docs interop bench sanitize fuzz portable arm64 package
.PHONY: protos extensions clean
.NOTPARALLEL:

demo: extensions
	$(BIN)/python examples/demo.py

test: extensions $(call install_groups,test)
	$(PYTEST) $(PARALLEL) $(ARGS)

test-large: extensions $(call install_groups,test)
	$(PYTEST) -m large $(ARGS)

lint: extensions $(call install_groups,test lint)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint $(EXTENSIONS) $(shell find tfcore -name "*.px[di]")
	$(BIN)/python -m mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist tools/stubtest_allowlist.txt $(subst /,.,$(basename $(EXTENSIONS)))
	$(BIN)/python tools/extract_doc_examples.py build/doc_examples
	$(BIN)/python -m mypy --allow-untyped-defs --allow-untyped-calls --allow-redefinition \
		build/doc_examples
	$(BIN)/python protos/generate.py --check

docs: extensions $(call install_groups,docs)
	$(BIN)/zensical build --clean --strict

interop: extensions $(call install_groups,interop)
	$(PYTEST) tests/interop $(PARALLEL) $(ARGS)

bench: extensions $(call install_groups,bench)
	$(PYTEST) bench $(ARGS)

sanitize: $(call install_groups,build test fuzz)
	$(SANITIZED) -m pytest --capture=sys $(PARALLEL) $(ARGS)

# The corpus, and any failing input, stay in build/sanitized/corpus.
fuzz: $(call install_groups,build fuzz)
	targets=$$($(SANITIZED) -m tests.fuzz) && for target in $$targets; do \
		$(SANITIZED) -m tests.fuzz $$target corpus/$$target \
			-max_total_time=$(FUZZ_SECONDS) -verbosity=0 || exit; \
	done

portable: $(call install_groups,build test)
	CFLAGS="-O1 -g0 -U__SSE2__" tools/build_copy.sh $(BIN)/python portable
	cd build/portable && PYTHONPATH=$$PWD $(abspath $(BIN))/python -m pytest \
		$(CODEC_TESTS) $(PARALLEL) $(ARGS)

arm64: $(call install_groups,build)
	tools/test_arm64.sh $(BIN)/python $(CODEC_TESTS) $(ARGS)

package: $(call install_groups,package)
	tools/check_package.sh $(BIN)/python

protos: $(call install_groups,lint)
	$(BIN)/python protos/generate.py

# setup.py compiles only what changed.
extensions: $(call install_groups,build)
	$(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf .venv build dist *.egg-info
	find tfcore -name '*.so' -delete
	rm -rf .benchmarks .cache .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# The .pth file makes the checkout importable from any directory.
$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/tfcore.pth"
	touch $@

$(VENV)/%.installed: pyproject.toml | $(VENV)/created
	$(PIP_INSTALL) --group $*
	touch $@
