PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV_PIP := $(BIN)/python scripts/uv_pip.py
INSTALL := $(UV_PIP) install --quiet --compile-bytecode --python $(BIN)/python
LOCK := $(UV_PIP) compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo test install lint generate lock bench letters soak

demo: $(VENV)/runtime.stamp
	$(BIN)/triad demo

test: $(VENV)/dev.stamp
	$(BIN)/pytest --numprocesses 2 --dist loadscope

install: $(VENV)/runtime.stamp

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/dev.stamp
	scripts/generate

bench: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks

letters: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.letters

soak: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.soak

lock: $(VENV)/dev.stamp
	$(LOCK) pyproject.toml -c requirements/constraints.in -o requirements/runtime.txt
	$(LOCK) requirements/serve.in -o requirements/serve.txt
	$(LOCK) pyproject.toml --all-extras requirements/dev.in -o requirements/dev.txt
	$(LOCK) pyproject.toml --all-extras requirements/testing.in --resolution lowest-direct --upgrade -o requirements/lowest.txt

$(VENV)/runtime.stamp: pyproject.toml requirements/runtime.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "TRIAD needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $$(grep '^uv==' requirements/dev.txt)
	$(INSTALL) -r requirements/runtime.txt
	$(INSTALL) --no-deps --editable .
	touch $@

$(VENV)/dev.stamp: $(VENV)/runtime.stamp requirements/dev.txt
	$(INSTALL) -r requirements/dev.txt
	touch $@
