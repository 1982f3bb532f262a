VERSION := $(shell cat .python-version)
PYTHON := python$(VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python .venv

# uv installs without compiling, so what the tests import must be compiled once and kept.
unexport PYTHONDONTWRITEBYTECODE

# Linting, compiling and downloading each keep at most one core busy.
MAKEFLAGS += --jobs=2

.PHONY: demo test lint compile weights chromium install-base install-all venv

demo: install-base
	$(BIN)/hubel demo

test: chromium lint compile weights
	$(BIN)/pytest

lint: install-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Or each test process would compile the same libraries.
compile: install-all
	$(BIN)/pytest --collect-only --quiet --numprocesses=0

# Or each test process would download the same files.
weights: compile
	$(BIN)/python tests/support/prerequisites.py weights

chromium: venv
	$(BIN)/python tests/support/prerequisites.py chromium

install-base: venv
	$(INSTALL) --editable .

install-all: venv
	$(INSTALL) --editable ".[all,dev]"

venv:
	@if ! test -x $(BIN)/python$(VERSION); then \
		$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' || { \
			echo "Python $(VERSION) is required, and '$(PYTHON)' does not run it. Install it with" \
				"'uv python install $(VERSION)' or from https://www.python.org/downloads/, or give" \
				"its path: make $(MAKECMDGOALS) PYTHON=/path/to/python$(VERSION)" >&2; \
			exit 1; \
		}; \
		echo "Creating .venv with $(PYTHON), in place of any other version's."; \
		$(PYTHON) -m venv --clear .venv; \
	fi
	@test -x $(BIN)/uv || { \
		$(BIN)/python -m ensurepip > /dev/null && $(BIN)/python -m pip install --quiet uv; \
	}
