PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

export PREFECT_SERVER_ANALYTICS_ENABLED := false
export DO_NOT_TRACK := 1

.PHONY: setup demo test lint

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev,images]'
	touch $@

demo: $(READY)
	$(BIN)/polyfuse demo --track --overwrite -o runs/demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# mypy and import-linter need the three folders under their installed names.
build/links:
	mkdir -p $@/polyfuse
	ln -s ../../../fusion_core $@/polyfuse/core
	ln -s ../../../storage $@/polyfuse/storage
	ln -s ../../../flows $@/polyfuse/flows

lint: $(READY) build/links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/links $(BIN)/lint-imports
