PYTHON ?= python3
# PyPI's Linux torch is the large CUDA build. For the small one:
#   make install TORCH_INDEX=https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=
BIN := .venv/bin
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: install demo test test-slow lint bench lock

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv==0.14.1

# The plain install, which is all that the demo needs.
.venv/installed-plain: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(if $(TORCH_INDEX),$(UV) --index-url $(TORCH_INDEX) --no-deps torch)
	$(UV) --compile-bytecode --editable '.[all,dev]'
	touch .venv/installed-plain $@

demo: .venv/installed-plain
	$(BIN)/glnode testbed up --duration 60s

test: install
	$(BIN)/pytest -q -m 'not slow' --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -q -m slow -rs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

lock:
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt
