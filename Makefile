PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes longer than compiling on first use the few that we import.
INSTALL := $(BIN)/pip install -q --no-compile

.PHONY: demo test test-slow lint docs

demo: .venv/.runtime
	$(BIN)/evreg demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-slow: .venv/.dev .venv/.models
	$(BIN)/pytest -q -n auto --dist loadfile -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m tools.command_reference
	$(BIN)/evreg schemas schemas

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch $@ .venv/.runtime

.venv/.models: .venv/.dev
	$(INSTALL) -e '.[models]' torch==2.13.0
	touch $@
