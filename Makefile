PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CROPCTL = $(BIN)/cropctl
PYTEST_FLAGS = -q -n auto --maxprocesses 8 --dist loadfile

.PHONY: demo quick test test-stress test-newest same-bytes lint bench docs bytecode clean

## Data preparation: rules to copy.
# Make cannot see into folders, so FORCE always asks cropctl. A run with nothing to do leaves
# manifest.json untouched, and the targets that depend on it stay up to date.

demo: out/classification/manifest.json out/restored/manifest.json
	$(CROPCTL) verify out/classification

out/%/manifest.json: configs/%.yaml FORCE | $(VENV)/installed
	$(CROPCTL) run $<

out/tiles/manifest.json: FORCE | $(VENV)/installed
	$(CROPCTL) tile sample_data/images --masks sample_data/masks -o out/tiles --size 256 --overlap 32

out/restored/manifest.json: out/tiles/manifest.json
	$(CROPCTL) untile out/tiles -o out/restored

FORCE:

## Development

quick: $(VENV)/installed-dev bytecode
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow and not stress"

test: $(VENV)/installed-dev bytecode
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not stress"

test-stress: $(VENV)/installed-dev bytecode
	$(BIN)/pytest $(PYTEST_FLAGS) -m stress

# What depends most on the libraries, on the newest Python and libraries that install.
# These tests may need only the `test` extra.
NEWEST_TESTS = tests/unit/api tests/unit/images tests/unit/kernels tests/unit/labels tests/unit/plan \
	tests/manual/detection/test_classes.py tests/manual/detection/test_tasks.py \
	tests/manual/label_formats/test_misreading.py --ignore=tests/unit/api/test_arrays.py

test-newest:
	$(PYTHON) .ci/newest.py $(PYTEST_FLAGS) $(NEWEST_TESTS)

# Compares the working tree with a revision: make same-bytes REV=main ONLY="labels maps" STAMPS=changed
same-bytes: $(VENV)/installed-dev
	$(BIN)/python -m tests.same_bytes $(or $(REV),HEAD) $(ONLY) $(if $(filter changed,$(STAMPS)),--stamps-may-change)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed-bench bytecode
	$(BIN)/python -m benchmarks $(if $(QUICK),--quick) $(ONLY)

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

# As an install from a wheel has it, whatever PYTHONDONTWRITEBYTECODE says.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q cropctl

clean:
	rm -rf out

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
