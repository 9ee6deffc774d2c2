PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all test-servers test-agents recordings test-vm simulate mutants soak bench lint format revision lock server tools peers units compiled

demo: compiled server  ## A real fleet in a scratch home, crashed and recovered
	@$(BIN)/python scripts/demo.py

test: compiled server tools  ## Every test that is not marked slow; pass pytest's own options in ARGS
	$(BIN)/pytest -q -n 6 --dist worksteal --quick $(ARGS)

test-all: compiled server tools peers  ## Every test; ARGS='-m slow' runs only those that `test` leaves out
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

test-servers: compiled tools  ## The broker's suites on nats-server 2.9, 2.10 and the newest
	@scripts/test-servers $(ARGS)

test-agents: compiled server  ## The real coding tools against a mock model, offline; not part of CI
	@scripts/setup agents
	scripts/offline $(BIN)/pytest -v -o testpaths=smoke/agents --timeout 600 $(ARGS)

recordings: compiled server  ## Record a session of each real coding tool anew; ARGS names some
	@scripts/setup agents
	scripts/offline $(BIN)/python -m smoke.agents.record $(ARGS)

test-vm: $(READY)  ## The systemd units and power cuts, in a Debian guest; not part of CI
	@scripts/setup vm
	$(BIN)/pytest -v --timeout 3600 --durations 0 --durations-min 1 -rP smoke/vm $(ARGS)

simulate: $(READY)  ## 10,000 seeds; ARGS='--replay SEED' shows one
	$(BIN)/python -m smoke.simulation $(ARGS)

mutants: $(READY) server tools  ## Each deliberate fault must be caught; ARGS names some
	$(BIN)/python -m smoke.mutants $(ARGS)

soak: compiled server  ## Thousands of cycles, after which nothing may have grown
	$(BIN)/pytest -q -rP --show-capture=stdout smoke/soak.py

bench: compiled server peers  ## Against supervisord, pm2, circus, tmux and bare loops; ARGS=--help
	$(BIN)/python -m smoke.bench $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy scripts deploy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

revision: $(READY)  ## Add a contract revision for the present models
	$(BIN)/python -m cotal.revisions

units: $(READY)  ## Rewrite deploy/systemd/ from the templates
	$(BIN)/python scripts/units.py deploy/systemd

lock:  ## Pin the newest versions that pyproject.toml allows
	@PYTHON=$(PYTHON) scripts/setup lock

# As pip does for an installation. Under PYTHONDONTWRITEBYTECODE, each command would compile itself.
compiled: $(READY)
	@$(BIN)/python -m compileall -q contracts manager cli

server:
	@scripts/setup server

tools: $(READY)
	@scripts/setup tools

peers:
	@scripts/setup peers

$(READY): pyproject.toml requirements-dev.txt
	@PYTHON=$(PYTHON) scripts/setup venv
	@touch $@
