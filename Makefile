PYTHON ?= python3
# To use an environment that already has everything, as on a GPU node: make test-gpu BIN=/path/to/its/bin READY=
BIN ?= .venv/bin
READY ?= .venv/.ready
CONDA := .envs/kbgn
DETECTRON2 := .envs/detectron2/bin/python
ALLENNLP := .envs/allennlp/.ready
CREATE := micromamba create --yes --quiet --channel conda-forge --prefix

.PHONY: install demo lint test test-gpu test-conda parity docker-test docker-lock bench bench-gpu

install: $(READY)

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[dev]"
	touch $@

$(CONDA)/.ready: environment.yml
	$(CREATE) $(abspath $(CONDA)) --file environment.yml
	$(CONDA)/bin/pip install --quiet hypothesis playwright pytest
	touch $@

$(DETECTRON2):
	$(CREATE) $(abspath .envs/detectron2) "detectron2=0.6=cpu*" h5py

$(ALLENNLP):
	$(CREATE) $(abspath .envs/allennlp) python=3.9 pip
	.envs/allennlp/bin/pip install --quiet allennlp==2.10.1 "numpy<2"
	touch $@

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

test-conda: $(CONDA)/.ready
	$(CONDA)/bin/python -m pytest

parity: $(READY) $(ALLENNLP)
	$(BIN)/python -m benchmarks.elmo --parity

docker-test: $(READY)
	PYTHON=$(BIN)/python docker/test.sh

docker-lock: $(CONDA)/.ready
	sed -i '2,$$d' docker/versions.txt
	ls $(CONDA)/conda-meta | sed -nE 's/^(.+)-([^-]+)-[^-]+\.json$$/\1==\2/p' | LC_ALL=C sort >> docker/versions.txt

bench: $(READY) $(DETECTRON2) $(ALLENNLP)
	$(BIN)/python -m benchmarks

bench-gpu: $(READY)
	$(BIN)/python -m benchmarks --device cuda

bench-regions: $(DETECTRON2)
bench-elmo: $(ALLENNLP)

# Any one module of benchmarks/, as in `make bench-store`.
bench-%: $(READY)
	$(BIN)/python -m benchmarks.$*

# Any one of benchmarks/learning/: text, images, two_hop or vrd.
learn-%: $(READY)
	$(BIN)/python -m benchmarks.learning.$*
