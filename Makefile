# Each target sets up what it needs in a private environment, $(VENV).
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$each && break; done)
QUESTION ?= What is a multi-agent system?
export QUESTION
NODE_MODULES := tests/server/agui_client/node_modules tests/viewer/axe/node_modules

.PHONY: demo test test-model test-install test-cluster test-lowest test-docs lint docs bench bench-all

demo: $(VENV)/.local
	@$(BIN)/coterie run examples/explain.yaml "$$QUESTION"

test: $(VENV)/.dev $(NODE_MODULES)
	$(BIN)/pytest -q -n 2

test-model: $(VENV)/.dev
	$(BIN)/pytest -q -m model

test-install: $(VENV)/.dev
	$(BIN)/pytest -q -m install

# These tests of the command line are about what it prints and reads, whichever the store.
STORELESS = app batch_progress check check_live completion examples json_controls new output

test-cluster: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --postgres tests/store tests/budget tests/journal tests/executors tests/runtime \
		tests/types tests/agent/test_human.py tests/memory tests/batch tests/operations \
		tests/cli $(STORELESS:%=--ignore tests/cli/test_%.py)
	$(BIN)/pytest -q -n 2 --postgres --pgbouncer tests/store \
		-k 'not test_growth and not test_format_1_reruns and not killed_after_any_statement'
	$(BIN)/pytest -q -n 2 -m cluster

test-docs: $(VENV)/.dev $(VENV)/.docs
	$(BIN)/pytest -q -m site tests/test_docs.py

test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	$(PYTHON) .ci/lowest.py > $(VENV)-lowest/constraints.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint $(VENV)-lowest/constraints.txt --editable ".[dev]"
	$(VENV)-lowest/bin/pytest -q -n 2 $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python docs/generate.py
	$(BIN)/zensical build --strict --clean

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed --scale

bench-all: bench
	$(BIN)/python -m benchmarks.promises
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.routing
	$(BIN)/python -m benchmarks.batch
	$(BIN)/python -m benchmarks.data_limits
	$(BIN)/python -m benchmarks.listing
	$(BIN)/python -m benchmarks.operations
	$(BIN)/python -m benchmarks.accounts
	$(BIN)/python -m benchmarks.chat
	$(BIN)/python -m benchmarks.web
	$(BIN)/python -m benchmarks.workspace
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.capacity

# Without Node, the tests that use AG-UI's client or axe-core are skipped.
$(NODE_MODULES): %/node_modules: %/package.json
	@if command -v npm >/dev/null; then cd $* && npm install --silent --no-package-lock && touch node_modules; fi

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Coterie needs Python 3.11 or newer. Name one: make PYTHON=..." >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.local $(VENV)/.dev $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	@echo "Installing Coterie into $(VENV) ..." >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]" >&2
	@$(BIN)/python -m compileall -q src  # for the tests' many processes, even where Python is told to write none
	@touch $@
