SCENARIO ?= quickstart
PYTHON ?= python3
VENV ?= .venv
BENCHMARKS ?= transports links virtual radio codec deployment interfaces clock control edges
# Another build of torch: make up TORCH=torch, or TORCH="torch --index-url ..."
TORCH ?=

BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
# torch's one build for macOS has no suffix.
CPU_TORCH := $(shell grep '^torch==' constraints.txt)$(if $(filter Darwin,$(shell uname -s)),,+cpu)

.PHONY: up down test test-long lint docs bench peers torch install install-dev always
.PHONY: reproduce-fountain reproduce-nncodec reproduce-noise

up: install
	$(BIN)/testbed up "$(SCENARIO)"

down: install
	$(BIN)/testbed down

test: lint
	$(PYTEST) -m "not long"

test-long: install-dev
	$(PYTEST) -m long

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py

bench: peers
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

reproduce-fountain reproduce-noise: reproduce-%: install
	$(BIN)/python -m reproductions.$* $(FLAGS)

reproduce-nncodec: peers
	$(BIN)/python -m reproductions.nncodec $(FLAGS)

# Only their compiled cores are called, so their own dependencies stay out.
peers: install
	$(PIP) --no-deps --requirement benchmarks/peers.txt
	$(PIP) --no-deps --no-build-isolation srrcomp==0.1.3  # Its build imports torch.

torch: $(VENV)/.torch
install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# The CPU build comes from pip's own sources where they have it, else from PyTorch's index.
$(VENV)/.torch: constraints.txt $(if $(TORCH),always) | $(BIN)/pip
	@echo "Installing torch"
ifeq ($(TORCH),)
	@$(PIP) --no-deps '$(CPU_TORCH)' 2>/dev/null \
		|| $(PIP) --no-deps '$(CPU_TORCH)' --index-url https://download.pytorch.org/whl/cpu
else
	$(PIP) --force-reinstall $(TORCH)
endif
	@touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.torch
	@echo "Installing testbed"
	$(PIP) --editable .
	$(BIN)/python -m testbed.link.warm
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) --editable '.[dev]'
	@touch $@
