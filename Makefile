# Each target sets up what it needs in .venv. PYTHON must be 3.15 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Files go in their own order, since sorting them by size would leave the slowest until last.
IN_PARALLEL = -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
CORE = tests/numerics tests/objectives tests/engine tests/solver tests/runtime/test_cache.py \
       tests/fitting/test_pure_jax.py tests/reference/test_published_slugs.py

.PHONY: demo test test-core lint docs package benchmark device

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-test
	$(BIN)/pytest $(IN_PARALLEL)

test-core: $(VENV)/installed-test
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest $(IN_PARALLEL) $(CORE)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/zensical build --clean --strict

package: $(VENV)/installed-dev
	$(BIN)/python -m build

benchmark: $(VENV)/installed-test
	$(BIN)/python -m benchmarks.speed --peers all

# The numerical core and the benchmark, on whatever device the installed JAX finds.
device: test-core
	$(BIN)/python -m benchmarks.speed core workflows --peers none

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
