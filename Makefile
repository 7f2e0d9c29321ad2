PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-oldest lint

run: .venv/installed
	$(BIN)/simhpc steer stmv --machine bgq --cores 65536 --set decomp_away=0

# The first line compiles the simulator, so that the test processes don't each do so.
test: .venv/installed-dev
	$(BIN)/simhpc run dhfr --machine bgq --cores 64 > /dev/null
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# Every dependency at the minimum that pyproject.toml declares. TESTS=tests runs the whole suite with them.
TESTS ?= tests/cli tests/releases/test_stored.py tests/formats tests/report/test_results.py \
	tests/modeling/test_fit.py tests/machine/test_routes.py tests/engine/test_by_hand.py tests/namd/test_simulation.py \
	tests/calibration/test_command.py tests/sweep/test_workers.py
test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	rm -rf build/oldest
	$(BIN)/uv venv --quiet --python $(BIN)/python build/oldest
	$(BIN)/uv pip install --quiet --python build/oldest --resolution lowest-direct --editable '.[dask,optuna,testing]'
	$(BIN)/uv pip install --quiet --python build/oldest pytest
	NUMBA_CACHE_DIR=$(CURDIR)/build/oldest/kernels build/oldest/bin/pytest $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy simhpc validation
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "simhpc needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
