# `make demo` and `make test` do all the set-up, in .venv. Add CONDA= to use a plain venv even where conda exists.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))
PYTHON ?= python3
ENV ?= .venv
BIN := $(ENV)/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/csan demo
	@echo; echo 'First put csan on your PATH: export PATH="$(abspath $(BIN)):$$PATH"'

test: $(ENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(ENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(ENV)/.installed

$(ENV)/.created:
ifneq ($(CONDA),)
	@echo "Using $(notdir $(CONDA)) to make $(ENV), with Detectron2."
	$(CONDA) env create --yes --quiet --prefix "$(abspath $(ENV))" --file environment.yml
else
	@echo "Using a venv in $(ENV), without Detectron2, which needs micromamba, mamba or conda."
	$(PYTHON) -m venv $(ENV)
endif
	@touch $@

$(ENV)/.installed: pyproject.toml $(ENV)/.created
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(ENV)/.dev: pyproject.toml $(ENV)/.created
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(ENV)/.installed
