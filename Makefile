# `make` alone lists the targets. Each sets up what it needs, given Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# One more than the cores: the worker with the node mostly waits for pods.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min((os.cpu_count() or 1) + 1, 8))')
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test quick e2e chaos fuzz lint format generate lock release-fixtures bench

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 12

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Headrace needs Python 3.11 or later: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements/dev.txt uv

$(READY): pyproject.toml requirements/dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements/dev.txt \
		--build-constraint requirements/build.txt --editable .
	@touch $@

setup: $(READY) ## Make the virtual environment, with the locked versions

demo: $(READY) ## Run the shop example with no cluster, and print the result
	@PATH="$(abspath $(BIN)):$$PATH" hack/demo

test: $(READY) ## Run every test, installing and starting the servers they need
	$(PYTEST) --durations 10 $(ARGS)

quick: $(READY) ## Run the tests that need no server and are not marked slow
	$(PYTEST) --quiet --exitfirst -m 'not (api_server or node or server or slow)' $(ARGS)

e2e: $(READY) ## Build the image, install the chart on a real node, and test there
	$(BIN)/pytest --verbose -m node $(ARGS)

chaos: $(READY) ## Kill engines 500 times for each store, and run 2,000 cases of each oracle; see KILLS, CASES and SEED
	CHAOS_KILLS=$(or $(KILLS),500) CHAOS_SEED=$(or $(SEED),1) $(BIN)/pytest --capture=no tests/chaos $(ARGS)
	CHAOS_INPUTS=25 CHAOS_SEED=$(or $(SEED),1) $(BIN)/pytest tests/stages/processors/test_equivalence.py
	CHAOS_CASES=$(or $(CASES),2000) CHAOS_SEED=$(or $(SEED),1) $(PYTEST) --quiet --dist load tests/oracles

fuzz: $(READY) ## Fuzz each of our parsers for BUDGET seconds (30); ONLY=wrangler runs one
	$(BIN)/python -m tests.fuzz $(or $(BUDGET),30) $(ONLY)

lint: $(READY) ## Check style, types, layers and the chart
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@command -v helm >/dev/null || hack/cluster install api-only
	PATH="$$PATH:$$(hack/cluster tools)" helm lint --strict charts/headrace

format: $(READY) ## Format the code, and apply ruff's fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(READY) ## Write the CRDs, the editor schemas and the reference pages
	$(BIN)/python -m hack.generate $(ONLY)

lock: | $(BIN)/uv ## Pin the dependencies of pyproject.toml; ARGS=--upgrade moves the pins, PEERS=1 adds the benchmarks' peers
	$(COMPILE) $(ARGS) pyproject.toml --extra all --extra dev --output-file requirements/dev.txt
	$(COMPILE) pyproject.toml --extra all --constraint requirements/dev.txt --output-file requirements/runtime.txt
	$(COMPILE) $(ARGS) requirements/build.in --output-file requirements/build.txt
	for tool in requirements/tools/*.in $(if $(PEERS),requirements/peers/*.in); do \
		$(COMPILE) $(ARGS) $$tool --output-file $${tool%.in}.txt || exit; done

release-fixtures: $(READY) ## Store what this version writes and promises, for later ones to be tested against
	$(BIN)/python -m tests.releases.write

bench: $(READY) ## Run the benchmarks; ONLY=events runs one, and ARGS=--no-peers goes to it
	@set -e; for name in $(or $(ONLY),$(basename $(notdir $(shell grep -l __main__ benchmarks/*.py)))); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name $(ARGS); done
