PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

export PREFECT_SERVER_ANALYTICS_ENABLED := false
export DO_NOT_TRACK := 1

.PHONY: setup demo test test-lowest test-newest lint

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev,images]'
	touch $@

demo: $(READY)
	$(BIN)/polyfuse demo --track --overwrite -o runs/demo

# The tests start hundreds of processes, which should neither compile the source anew nor spin idle threads.
test: export PYTHONDONTWRITEBYTECODE :=
test: export OPENBLAS_NUM_THREADS := 1
test: export OMP_NUM_THREADS := 1
test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The tests that need no server, with warnings as errors, on the oldest or the newest versions that
# pyproject.toml allows. Each makes an environment of its own: make test-newest PYTHON=python3.15
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/$@
	$(BIN)/uv pip compile --quiet --python build/$@ --resolution $(RESOLUTION) --extra images \
		pyproject.toml > build/$@/versions.txt
	$(BIN)/uv pip install --quiet --python build/$@ --constraint build/$@/versions.txt --editable '.[dev,images]'
	build/$@/bin/pytest -m 'not servers' -W error $(TESTS)

# mypy and import-linter need the folders under their installed names.
build/links: api
	rm -rf $@ && mkdir -p $@/polyfuse
	cd $@/polyfuse && ln -s ../../../api/*.py* ../../../storage ../../../flows . && ln -s ../../../fusion_core core

lint: $(READY) build/links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/links $(BIN)/lint-imports
