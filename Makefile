PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint bench gpu generate

demo: .venv/.base
	$(BIN)/tallymark score examples/digits.csv

test: .venv/.test
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m pip install --quiet --no-deps pysubgroup  # It asks for NumPy 1, and runs on 2.
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks $(TABLES)

gpu: .venv/.bench
	$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")'
	$(BIN)/pytest -n 2 --dist worksteal
	TALLYMARK_TRITON=1 $(BIN)/python -m benchmarks gpu

generate: .venv/.test
	$(BIN)/python tools/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
