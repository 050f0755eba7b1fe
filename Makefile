PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: train test test-all lint setup

train: .venv/runs
	@sh scripts/ensure_opengl.sh $(BIN)/python
	$(BIN)/python train.py --domain cheetah --task run $(ARGS)

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed
	@sh scripts/ensure_opengl.sh $(BIN)/python

.venv/runs: pyproject.toml constraints.txt
	$(PYTHON) scripts/set_up.py
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/set_up.py classic-control datasets onnx slurm dev
	touch $@ .venv/runs
