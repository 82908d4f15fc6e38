VENV ?= .venv
BIN = $(VENV)/bin
SCALE ?= quick
TEST_EXTRAS = dev,operon,joblib,slurm,optuna,llm,hub,lora

.PHONY: setup demo test lint reproduce-tables

setup: $(VENV)/.installed

demo: setup
	$(BIN)/w2c train-discrete task=xor

# A whole file goes to one process, so that the runs which its tests share are made once. ARGS=-n0 uses a single process.
test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce-tables: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.reproduce --scale $(SCALE) --data "$(DATA)" --models "$(MODELS)" $(ARGS)

$(VENV)/.installed: pyproject.toml
	scripts/setup.sh $(VENV)
	touch $@

$(VENV)/.installed-dev: pyproject.toml
	scripts/setup.sh $(VENV) $(TEST_EXTRAS)
	touch $@ $(VENV)/.installed
