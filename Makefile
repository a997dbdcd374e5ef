PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes longer than compiling on first use the few that we import.
PIP := $(BIN)/pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
# uv is many times quicker, but does not read pip's settings. To use those: make test INSTALL='$(PIP)'
INSTALL := UV_SYSTEM_CERTS=1 $(BIN)/uv pip install -q --python $(BIN)/python

.PHONY: demo test test-slow venv lint docs

demo: .venv/.runtime
	$(BIN)/evreg demo

# Some tests wait for a time-out, so there is one worker more than there are cores.
test: .venv/.dev
	$(BIN)/pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal

# Many of these wait for a server or a download, so there are more workers than a small machine has cores.
test-slow: venv
	$(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder -m slow

venv: .venv/.dev .venv/.models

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

$(BIN)/uv: | $(BIN)/python
	$(PIP) uv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e '.[dev]'
	touch $@ .venv/.runtime

# pip takes torch, since its settings may name a build without CUDA, which is gigabytes smaller.
.venv/.models: .venv/.dev
	$(PIP) --no-deps torch==2.13.0
	$(INSTALL) -e '.[models]'
	touch $@
