# uv finds or downloads the interpreter that .python-version names. If uv is not installed, any
# python3 installs it into .uv.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin

.PHONY: install demo test lint schemas reference peers constraints

install: .venv/.installed

# It runs outside the checkout, because pyenv's python3 fails here if it lacks .python-version's.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

.venv/.installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(BIN)/python --version 2>&1 | grep -qF " $$(cat .python-version)." \
		|| "$(UV)" venv --quiet --clear --seed .venv
	"$(UV)" pip install --quiet --python .venv --compile-bytecode \
		--constraints constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/slugline demo $(ARGS)

# Many tests wait for servers, so four processes suit two cores. tests/conftest.py orders the files.
test: install
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python schemas/generate.py

reference: install
	$(BIN)/python docs/generate.py

peers: install
	"$(UV)" pip install --quiet --python .venv --upgrade --target .venv/peers \
		--requirements benchmarks/requirements.txt

# Pins the latest releases that resolve. torch chooses its own CUDA libraries for each platform.
constraints: | $(UV)
	"$(UV)" pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml \
		| grep -viE '^(nvidia-|cuda-|triton=|setuptools=)' > constraints.new
	mv constraints.new constraints.txt
