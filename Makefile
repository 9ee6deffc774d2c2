PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint format revision lock server

demo: $(READY) server  ## A real fleet in a scratch home, crashed and recovered
	@$(BIN)/python scripts/demo.py

test: $(READY) server  ## Unit and smoke tests; pass pytest's own options in ARGS
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy scripts
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

revision: $(READY)  ## Add a contract revision for the present models
	$(BIN)/python -m cotal.revisions

lock:  ## Pin the newest versions that pyproject.toml allows
	@PYTHON=$(PYTHON) scripts/setup lock

server:
	@scripts/setup server

$(READY): pyproject.toml requirements-dev.txt
	@PYTHON=$(PYTHON) scripts/setup venv
	@touch $@
