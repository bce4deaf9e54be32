# Each target makes its own virtual environment, and remakes it when pyproject.toml changes.
PYTHON ?= python3

# pip is told to compile nothing, so Python must keep the bytecode of what it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: .venv-demo/ready
	mkdir -p build
	.venv-demo/bin/dynops stft examples/speech.wav --n-fft 400 --hop-length 160 \
		-o build/speech.npy --plot build/speech.png

test: lint
	.venv-dev/bin/pytest -n auto --dist worksteal

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

EXTRAS_dev = [dev]
EXTRAS_bench = [bench]

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --editable ".$(EXTRAS_$*)"
	touch $@
