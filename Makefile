PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VLLM_VENV ?= .venv-vllm
VLLM_TESTS := tests/integrations/vllm
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-vllm bench lint format

demo: $(VENV)/.runs
	$(BIN)/guiderail generate --model HuggingFaceTB/SmolLM2-135M-Instruct --json examples/person.schema.json \
		"Describe Ada Lovelace, the mathematician born in London in 1815, as JSON."

test: $(VENV)/.develops
	$(BIN)/pytest

test-vllm: $(VLLM_VENV)/.runs
	. $(VLLM_TESTS)/cpu/env.sh && $(VLLM_VENV)/bin/pytest --confcutdir=$(VLLM_TESTS) $(VLLM_TESTS)

# make bench CASES=path/to/maskbench; without CASES, the few cases that the tests use.
bench: $(VENV)/.compares
	$(BIN)/python -m benchmarks.masks $(CASES) $(BENCH_FLAGS) --chart $(if $(CASES),docs,build)/speed.svg

lint: $(VENV)/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.develops
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each stamp records an install that is as new as the requirements.
$(VENV)/.runs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.develops: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.runs

$(VENV)/.compares: $(VENV)/.develops
	$(INSTALL) --editable '.[bench]'
	touch $@

$(VLLM_VENV)/.hosts: $(addprefix $(VLLM_TESTS)/cpu/,install.sh cpushim.py) constraints.txt
	PYTHON=$(PYTHON) $(VLLM_TESTS)/cpu/install.sh $(VLLM_VENV)
	touch $@

$(VLLM_VENV)/.runs: pyproject.toml $(VLLM_VENV)/.hosts
	$(VLLM_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@
