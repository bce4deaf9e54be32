# Each target makes its own virtual environment, and remakes it when pyproject.toml changes.
PYTHON ?= python3

# pip is told to compile nothing, so Python must keep the bytecode of what it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench test-floors test-pythons test-windows test-arm test-gpu bench-gpu

# A recording becomes Whisper's features, and a vectorized function maps the fibres of a brain scan.
demo: .venv-demo/ready
	mkdir -p build
	.venv-demo/bin/dynops stft examples/speech.wav --preset whisper \
		-o build/speech.npy --plot build/speech.png
	.venv-demo/bin/python examples/diffusion_tensors.py build/fibres.png

test: lint
	.venv-dev/bin/pytest -n auto --dist worksteal -m "not slow"

# Reruns for other CPUs, long compile matrices, downloaded models and the benchmarks.
test-slow: .venv-dev/ready
	.venv-dev/bin/pytest -n auto --dist worksteal -m slow

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

bench: .venv-bench/peers
	.venv-bench/bin/python -m benchmarks

# Peers that may be missing, and are then skipped. OpenVINO's only other need is its telemetry,
# and torchaudio's compiled part needs CUDA but is not used. IPP looks for names that its wheel lacks.
.venv-bench/peers: .venv-bench/ready
	-.venv-bench/bin/python -m pip install --quiet --no-deps openvino torchaudio
	rm -rf .venv-bench/lib/*/site-packages/torchaudio/lib
	-micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge libxsmm=1.17 fftw eigen
	-.venv-bench/bin/python -m pip install --quiet --no-deps --prefix $@ ipp==2026.1.0 ipp-include==2026.1.0
	-for library in $(CURDIR)/$@/lib/libipp*.so.12; do ln -sf $$library $$library.1; done

# The oldest NumPy, llvmlite and PyTorch that pyproject.toml allows.
test-floors: .venv-floors/ready
	.venv-floors/bin/pytest -n auto --dist worksteal --ignore tests/cuda

# Every other Python that pyproject.toml admits, from conda-forge. It needs micromamba.
PYTHONS ?= 3.12 3.13 3.14 3.15
TESTS ?= -m "not slow"

test-pythons: $(PYTHONS:%=.venv-python%/ready)
	for version in $(PYTHONS); do \
		.venv-python$$version/bin/pytest -n auto --dist worksteal --ignore tests/cuda $(TESTS) || exit; \
	done

.venv-python%/ready: pyproject.toml
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=$* pip
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[test]" \
		"torch==2.13.0; python_version < '3.15'"
	touch $@

# These two need a GPU. They use the Python at hand, with PyTorch and Triton, and install nothing.
# Each stops after GPU_SECONDS, which leaves it time to start and end within eight minutes.
# REHEARSAL=1 runs them on the emulator instead, and writes the table to a copy of the manual.
GPU_SECONDS ?= 440
GPU_PYTHON = PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" PYTHONUNBUFFERED=1 \
	OMP_NUM_THREADS=1 $(PYTHON)
# test_code.py only compiles, which needs no GPU.
GPU_TESTS ?= tests/cuda --ignore tests/cuda/test_code.py
GPU_WORK ?=

# A warning from another release of PyTorch is listed, and does not cost a test its result.
test-gpu:
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 TORCHINDUCTOR_COMPILE_THREADS=1 COLUMNS=160 $(GPU_PYTHON) \
		-m pytest -p xdist -n logical --maxschedchunk 1 -q --tb short -W default \
		--continue-on-collection-errors -p tests.cuda.timed_run --seconds=$(GPU_SECONDS) \
		$(if $(REHEARSAL),--rehearsal) $(GPU_TESTS)

bench-gpu:
	$(if $(REHEARSAL),BENCH_TRIAL="$${BENCH_TRIAL:-build/rehearsal}") $(GPU_PYTHON) \
		-m benchmarks.gpu_speed --seconds $(GPU_SECONDS) $(GPU_WORK)

# It needs Wine and micromamba. Wine's own C library lacks functions, its NUMA calls are stubs, and
# Python cannot start there unless its standard streams are pipes.
WINE = WINEPREFIX=$(CURDIR)/.venv-windows/wine WINEDEBUG=-all KMP_AFFINITY=disabled \
	WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d" wine
WINDOWS_PIP = $(PYTHON) -m pip install --quiet --no-compile --only-binary :all: \
	--platform win_amd64 --python-version 3.11 --target .venv-windows/Lib/site-packages
# Under Wine, transformers and ruff do not load, and PyTorch corrupts its own heap on random STFTs.
NEED_TRANSFORMERS = $(shell grep -rlE "^(from|import) transformers" --include "test_*.py" tests/ops)
WINDOWS_TESTS ?= tests/ops tests/io tests/cli $(NEED_TRANSFORMERS:%=--ignore %) \
	-k "not same_refusals and not refusing_what_it_refuses and not is_tidy"

test-windows: SHELL = bash -o pipefail
test-windows: .venv-windows/ready
	true | PYTHONPATH=Z:$(CURDIR)/src $(WINE) .venv-windows/python.exe -m pytest -n 2 $(WINDOWS_TESTS) 2>&1 | cat

# Newer pydantic needs a system library that Wine 8 lacks.
.venv-windows/ready: pyproject.toml
	rm -rf .venv-windows
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-windows --platform win-64 \
		--channel conda-forge python=3.11
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir .venv-windows .
	$(WINDOWS_PIP) .venv-windows/dynops-*.whl pydantic==2.7.0 colorama hypothesis pytest pytest-xdist \
		scipy dask kaldi-native-fbank fsspec jinja2 networkx sympy
	$(WINDOWS_PIP) --no-deps torch==2.13.0
	$(WINE) winecfg -v win10
	touch $@

# It needs qemu-aarch64-static and micromamba. This PyTorch's build for Arm has no GPU libraries.
ARM = $(CURDIR)/.venv-arm
ARM_PIP = $(PYTHON) -m pip install --quiet --no-compile --only-binary :all: --python-version 3.11 \
	$(foreach glibc,2_28 2_27 2_26 2_24 2_17,--platform manylinux_$(glibc)_aarch64) \
	--platform manylinux2014_aarch64 --target $(ARM)/lib/python3.11/site-packages
ARM_TESTS ?= tests/ops tests/kit/vectorize -m "not slow"

test-arm: .venv-arm/ready
	PYTHONPATH=$(CURDIR)/src $(ARM)/bin/emulated -m pytest -n auto --dist worksteal $(ARM_TESTS)

# Python takes the script for its own executable, so the processes that it starts are emulated too.
.venv-arm/ready: pyproject.toml
	rm -rf .venv-arm
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --yes --quiet --prefix $(ARM) \
		--platform linux-aarch64 --channel conda-forge python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir .venv-arm .
	$(ARM_PIP) "$$(echo $(ARM)/dynops-*.whl)[test]" torch==2.9.1
	printf '#!/bin/sh\nexec qemu-aarch64-static -cpu neoverse-n1 -L %s -0 "$$0" %s "$$@"\n' \
		$(ARM)/aarch64-conda-linux-gnu/sysroot $(ARM)/bin/python3.11 > $(ARM)/bin/emulated
	chmod +x $(ARM)/bin/emulated
	touch $@

PINS_floors = numpy==1.26.0 llvmlite==0.45.0 torch==2.6.0
EXTRAS_floors = [test]
EXTRAS_dev = [dev]
EXTRAS_bench = [bench]

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --editable ".$(EXTRAS_$*)" $(PINS_$*)
	touch $@
