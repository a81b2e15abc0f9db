# Choose another with `make PYTHON=/path/to/python`.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test validate lint benchmark

demo: $(VENV)/installed
	$(BIN)/study run counts factors.mean_events=[1,5,20,100] factors.expected_cv=[0.1,0.3,1.0] replicates=100 out=demo/counts.zarr
	$(BIN)/study run movement replicates=1 out=demo/movement.zarr

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m "not slow"

validate: $(VENV)/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The checkers must see the names that Python does, so they get a copy that is laid out as installed.
	rm -rf build/lint/study && mkdir -p build/lint && cp -Rp study build/lint && cp -Rp analysis conf slurm build/lint/study
	cd build/lint && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml
	cd build/lint && PYTHONPATH=. $(abspath $(BIN))/lint-imports ../../pyproject.toml

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/run.py

$(VENV)/installed: pyproject.toml constraints.txt
	@test -x $(BIN)/python || "$(PYTHON)" -c 'import ensurepip' || { echo "$(PYTHON), with its venv module, is needed."; exit 1; }
	test -x $(BIN)/python || "$(PYTHON)" -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
