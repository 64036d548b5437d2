PYTHON ?= python3
# To use an environment that already has everything, as on a GPU node: make test-gpu BIN=/path/to/its/bin READY=
BIN ?= .venv/bin
READY ?= .venv/.ready
DETECTRON2 := .envs/detectron2/bin/python

.PHONY: install demo test lint test-gpu bench bench-gpu bench-recall bench-store

install: $(READY)

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@

$(DETECTRON2):
	micromamba create --yes --quiet --prefix $(abspath .envs/detectron2) --channel conda-forge "detectron2=0.6=cpu*" h5py

demo: $(READY)
	$(BIN)/pipeline demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest

test-gpu: $(READY)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(BIN)/python -m pytest tests/gpu

bench: $(READY) $(DETECTRON2)
	$(BIN)/python -m benchmarks.regions --detectron2-python $(DETECTRON2)

bench-gpu: $(READY)
	$(BIN)/python -m benchmarks.regions --device cuda --count 2000

bench-recall: $(READY)
	$(BIN)/python -m benchmarks.recall

bench-store: $(READY)
	$(BIN)/python -m benchmarks.store
