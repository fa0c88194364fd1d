PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VLLM_VENV ?= .venv-vllm
VLLM_TESTS := tests/integrations/vllm
SGLANG_VENV ?= .venv-sglang
SGLANG_TESTS := tests/integrations/sglang
OLDEST_VENV ?= .venv-oldest
# Installing this project writes into its folder, so under `make -j` the environments take turns at that.
IN_TURN := $(if $(shell command -v flock),flock pyproject.toml)
INSTALL := $(IN_TURN) $(BIN)/python -m pip install --quiet --constraint constraints.txt
NUMBA_NEWEST := $(abspath $(VENV))/numba-newest
SLOW := model or triton or host

.PHONY: demo quick test test-quick test-slow test-numba test-oldest test-vllm test-sglang kernels bench lint format

demo: $(VENV)/.runs
	$(BIN)/guiderail generate --model HuggingFaceTB/SmolLM2-135M-Instruct --json examples/person.schema.json \
		"Describe Ada Lovelace, the mathematician born in London in 1815, as JSON."

quick: lint test-quick

test: $(VENV)/.develops
	$(BIN)/pytest

# These two divide `make test` by the markers in tests/conftest.py. The first runs with no model in reach, so
# that a test which needs one and is not marked fails.
test-quick: $(VENV)/.develops
	HF_HUB_OFFLINE=1 HF_HUB_CACHE=$(VENV)/no-models $(BIN)/pytest --quiet -n auto --maxprocesses 4 -m 'not ($(SLOW))'

test-slow: $(VENV)/.develops
	$(BIN)/pytest -m '$(SLOW)'

# The kernels' tests with the newest numba in front of the installed one, and a kernel cache of its own.
test-numba: $(VENV)/.develops $(NUMBA_NEWEST)/.installed
	PYTHONPATH=$(NUMBA_NEWEST) NUMBA_CACHE_DIR=$(NUMBA_NEWEST)/cache \
		$(BIN)/pytest --quiet -m 'not ($(SLOW))' tests/fsm tests/runtime

test-vllm: $(VLLM_VENV)/.runs
	. $(VLLM_TESTS)/cpu/env.sh && $(VLLM_VENV)/bin/pytest --confcutdir=$(VLLM_TESTS) $(VLLM_TESTS)

test-sglang: $(SGLANG_VENV)/.runs
	. $(SGLANG_TESTS)/cpu/env.sh && $(SGLANG_VENV)/bin/pytest --confcutdir=$(SGLANG_TESTS) $(SGLANG_TESTS)

# What TensorRT-LLM's users need, on the bottom of every range. The three tests left out ask of transformers
# what its version 4 does not do.
test-oldest: $(OLDEST_VENV)/.runs
	$(OLDEST_VENV)/bin/pytest --quiet tests/fsm/vocabulary tests/test_requirements.py \
		tests/integrations/test_trtllm.py tests/integrations/test_transformers.py \
		-k 'not (lookup or own_eos_ids or continuous_batching)'

# All environments but that of test-numba have one numba, and so share the kernels that lie beside the source.
# Stages that run side by side would each compile them. With this among the goals, they wait for it.
kernels: $(VENV)/.develops
	$(BIN)/python -m guiderail warm
test-quick test-slow test-oldest test-vllm test-sglang: | $(filter kernels,$(MAKECMDGOALS))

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

$(NUMBA_NEWEST)/.installed: .ci/numba-newest.txt | $(BIN)/python
	rm -rf $(NUMBA_NEWEST)
	$(BIN)/python -m pip install --quiet --no-deps --target $(NUMBA_NEWEST) --requirement $<
	touch $@

$(VLLM_VENV)/.hosts: $(addprefix $(VLLM_TESTS)/cpu/,install.sh cpushim.py) constraints.txt
	PYTHON=$(PYTHON) $(VLLM_TESTS)/cpu/install.sh $(VLLM_VENV)
	touch $@

$(VLLM_VENV)/.runs: pyproject.toml $(VLLM_VENV)/.hosts
	$(IN_TURN) $(VLLM_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(SGLANG_VENV)/.hosts: $(addprefix $(SGLANG_TESTS)/cpu/,install.sh requirements.txt sgl_kernel.py)
	PYTHON=$(PYTHON) $(SGLANG_TESTS)/cpu/install.sh $(SGLANG_VENV)
	touch $@

$(SGLANG_VENV)/.runs: pyproject.toml $(SGLANG_VENV)/.hosts
	$(IN_TURN) $(SGLANG_VENV)/bin/python -m pip install --quiet --no-warn-conflicts --editable .
	touch $@

$(OLDEST_VENV)/.hosts: .ci/oldest.txt
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install --quiet --requirement $<
	touch $@

$(OLDEST_VENV)/.runs: pyproject.toml $(OLDEST_VENV)/.hosts
	$(IN_TURN) $(OLDEST_VENV)/bin/python -m pip install --quiet --constraint .ci/oldest.txt --editable '.[gpu]'
	touch $@
