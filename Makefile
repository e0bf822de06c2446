# Each target sets up what it needs in $(VENV), once. Choose a Python with `make PYTHON=python3.13`.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs bench
.NOTPARALLEL:

demo: $(VENV)/.core
	"$(BIN)/mithridate" audit --learner neural-ucb --monitor none \
		--attack noise --attack advbandit --attack random-clicks --attack informed-fraud,reserve=0.7

test: $(VENV)/.dev
	"$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

docs: $(VENV)/.dev
	"$(BIN)/python" -m docs.make_reference
	"$(BIN)/python" -m benchmarks.results

bench: $(VENV)/.bench
	"$(BIN)/python" -m benchmarks

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one, as in `make PYTHON=python3.11`")'
	$(PYTHON) -m venv "$(VENV)"
	@touch "$@"

$(VENV)/.core: pyproject.toml constraints.txt $(VENV)/.created
	$(INSTALL) --editable .
	@touch "$@"

$(VENV)/.dev: pyproject.toml constraints.txt $(VENV)/.created
	$(INSTALL) --editable '.[dev]'
	@touch "$@" "$(VENV)/.core"

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) torch==2.13.0 coba==8.1.0
	@touch "$@"
