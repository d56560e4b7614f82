PYTHON ?= python3
BIN := .venv/bin
FOLDERS := core adapters recipes reports cli
EXAMPLES := $(wildcard examples/*.py examples/*/*.py)
# Few of the installed modules are ever imported, so each is compiled on first use, and kept.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint types browser

demo: .venv/base
	$(BIN)/toughen run timeseries/demo method=standard
	$(BIN)/toughen run timeseries/demo

test: lint browser
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy $(EXAMPLES)

# The tests open reports in Chromium. Where neither way installs it, they skip and say so.
browser: .venv/dev
	-@command -v chromium >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq chromium >/dev/null; } \
		|| $(BIN)/playwright install --no-shell chromium

types:
	@mkdir -p build/types/toughen
	@$(foreach folder,$(FOLDERS),ln -sfn ../../../$(folder) build/types/toughen/$(folder);)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]" --editable examples/pointclouds
	@touch $@ .venv/base
