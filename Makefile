PYTHON ?= python3
VENV := .venv
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed
# uv takes seconds where pip takes minutes. It is given pip's index, which it would not look up.
# Editors and type checkers cannot follow the import hook of setuptools' usual editable mode.
INSTALL = $(VENV)/bin/uv pip install --quiet --python $(VENV) -c constraints.txt \
	--config-settings-package gnn-pl:editable_mode=compat \
	$(addprefix --default-index=,$(or $(PIP_INDEX_URL),$(shell $(VENV)/bin/pip config get global.index-url 2>/dev/null)))
# An import compiles the bytecode of the modules that the commands use, and of no others.
COMPILE = $(VENV)/bin/python -m compileall -q gnn_pl && PYTHONDONTWRITEBYTECODE= $(VENV)/bin/python -c \
	'import gnn_pl.cli.job, gnn_pl.cli.model_commands, gnn_pl.report.page, gnn_pl.data.datasets.builtin'
PYTEST := OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: run test test-slow lint docs benchmark

run: $(RUNNABLE)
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

# Writes site/index.html. A broken link, anchor or image fails the build.
docs: $(INSTALLED)
	$(VENV)/bin/zensical build --strict --clean

benchmark: $(INSTALLED)
	$(INSTALL) -e '.[benchmarks]'
	$(VENV)/bin/python -m benchmarks.search_speed
	$(VENV)/bin/python -m benchmarks.training_speed
	$(VENV)/bin/python -m benchmarks.bundle_speed --all
	$(VENV)/bin/python -m benchmarks.mending_speed
	$(VENV)/bin/python -m benchmarks.wire_speed
	$(VENV)/bin/python -m benchmarks.psa_speed
	$(VENV)/bin/python -m benchmarks.table_speed
	$(VENV)/bin/python -m benchmarks.sweep_speed
	$(VENV)/bin/python -m benchmarks.process_speed

# torch is left to pip, whose settings may point to a build without CUDA.
$(VENV)/.pip: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --no-deps --no-compile -c constraints.txt torch uv
	touch $@

$(RUNNABLE): $(VENV)/.pip pyproject.toml
	$(INSTALL) -e .
	$(COMPILE)
	touch $@

# Hydra's Ray launcher asks for cloudpickle<3, which only its AWS launcher uses. joblib needs 3.
$(INSTALLED): $(RUNNABLE)
	$(INSTALL) -e '.[dev]'
	$(INSTALL) --no-deps hydra-ray-launcher
	$(COMPILE)
	touch $@
