# Each target sets up .venv for itself. Choose the interpreter with `make PYTHON=python3.15 ...`.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/demo.installed
	$(BIN)/python examples/digits.py

test: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
