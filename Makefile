PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest

# Arguments for `asv run`, such as ARGS="-b copy2d" or ARGS="v1..HEAD". With no -b: the core set.
ARGS ?=

.PHONY: bench test quick lowest lint timers host_noise hard_calls corpus sensitivity tables targets tile_costs model_totals turnaround two_gpus liger_history opinfo dashboard steps machine_code outside builds

bench: .venv/.bench
	$(BIN)/machmeter run $(value ARGS)

test: lint
	$(BIN)/python -m pytest -n auto

quick: lint
	$(BIN)/python -m pytest -n auto -m "not slow"

# The quick tests, with the lowest version of each dependency that pyproject.toml allows.
lowest: .venv/.test
	$(BIN)/python -m venv --clear $(LOWEST)
	$(BIN)/python -m uv pip install --python $(LOWEST) --resolution lowest-direct -e ".[dev,cu12]" -e kernels
	$(LOWEST)/bin/python -m pytest -n auto -m "not slow" $(value ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

timers host_noise hard_calls corpus sensitivity tables targets tile_costs model_totals turnaround two_gpus liger_history opinfo: .venv/.studies
	$(BIN)/python -m studies.$@ $(value ARGS)

dashboard steps machine_code outside builds: .venv/.test
	$(BIN)/python -m studies.$@ $(value ARGS)

INSTALL_INPUTS := pyproject.toml kernels/pyproject.toml scripts/make_venv.py

.venv/.bench: $(INSTALL_INPUTS)
	$(PYTHON) scripts/make_venv.py
	@touch $@

.venv/.test: $(INSTALL_INPUTS)
	$(PYTHON) scripts/make_venv.py dev
	@touch $@ .venv/.bench

.venv/.studies: $(INSTALL_INPUTS)
	$(PYTHON) scripts/make_venv.py studies
	@touch $@ .venv/.bench
