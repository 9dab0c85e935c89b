PYTHON ?= python3
VENV := .venv
INSTALLED := $(VENV)/.installed
PYTEST := OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: run test test-slow lint benchmark

run: $(INSTALLED)
	$(VENV)/bin/python train.py

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(INSTALLED)
	$(VENV)/bin/python -m pip install --quiet -c constraints.txt -e '.[benchmarks]'
	$(VENV)/bin/python -m benchmarks.search_speed
	$(VENV)/bin/python -m benchmarks.training_speed
	$(VENV)/bin/python -m benchmarks.psa_speed
	$(VENV)/bin/python -m benchmarks.table_speed
	$(VENV)/bin/python -m benchmarks.sweep_speed

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@
