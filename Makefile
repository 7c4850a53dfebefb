PYTHON ?= python3
# TORCH=cpu installs torch's CPU build, which leaves out about 5 GB of CUDA libraries.
TORCH ?=
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL = .venv/bin/uv pip install --python .venv/bin/python --compile-bytecode \
	--constraint constraints.txt $(if $(TORCH),--torch-backend $(TORCH)) --editable
PYTEST = .venv/bin/pytest --numprocesses auto --maxprocesses 4

.PHONY: repro test test-slow lint bench pins

repro: .venv/ready
	.venv/bin/dvc repro
	.venv/bin/dvc metrics show metrics/evaluate
	.venv/bin/dvc metrics show metrics/verify

test: .venv/ready
	$(PYTEST) -m "not slow"

test-slow: .venv/ready
	$(PYTEST) -m slow

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/ready
	$(INSTALL) ".[bench]"
	.venv/bin/python -m benchmarks $(WORKLOADS)

pins:
	.venv/bin/uv pip compile pyproject.toml --all-extras --universal --upgrade --no-annotate \
		--custom-compile-command "make pins" --output-file constraints.txt

# Exits with a message unless the interpreter has the version in .python-version.
CHECK_VERSION = import sys; required = open(".python-version").read().strip(); \
	actual = "%d.%d" % sys.version_info[:2]; \
	sys.exit(actual != required and "gdlib needs Python %s, but $(PYTHON) is %s. Run: make PYTHON=python%s" \
	% (required, actual, required))

.venv/ready: pyproject.toml constraints.txt .python-version
	@.venv/bin/python -c '$(CHECK_VERSION)' 2>/dev/null && test -x .venv/bin/pip || { \
		PATH="$(subst $(CURDIR)/.venv/bin:,,$(PATH))"; $(PYTHON) -c '$(CHECK_VERSION)' && \
		echo "Creating .venv" && $(PYTHON) -m venv --clear .venv; }
	.venv/bin/python -m pip install --constraint constraints.txt uv
	$(INSTALL) ".[dev]"
	touch $@
