PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs

demo: .venv/.runtime
	$(BIN)/evreg demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto

test-slow: .venv/.dev .venv/.models
	$(BIN)/pytest -q -m slow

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
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.runtime

.venv/.models: .venv/.dev
	$(BIN)/pip install -q -e '.[models]' torch==2.13.0
	touch $@
