PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test dev lint test-gate-long

## Take the example through Dagster, step by step.
run: $(INSTALLED)
	@$(BIN)/python -m example_project.tour

test: $(INSTALLED)
	$(BIN)/pytest -n auto

## Open the example in Dagster's UI, on http://127.0.0.1:3000.
dev: $(INSTALLED)
	@mkdir -p .dagster
	@test -f .dagster/dagster.yaml || printf 'telemetry:\n  enabled: false\n' > .dagster/dagster.yaml
	PATH="$(CURDIR)/$(BIN):$$PATH" DAGSTER_HOME="$(CURDIR)/.dagster" dagster dev -w workspace.yaml

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

## The gate's state machine, for at least 10,000 runs of the engine.
test-gate-long: $(INSTALLED)
	$(BIN)/python -m tests.gate_machine.long_run

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[ui,lake,example,dev]'
	@touch $@
