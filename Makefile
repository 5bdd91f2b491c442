PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
FLOORS_VENV ?= .venv-floors
FUZZ_SECONDS ?= 60
BIN := $(VENV)/bin
FLOORS_TESTS := tests/client/test_sending.py tests/client/test_replay.py \
	tests/alerting/test_channels.py tests/e2e/test_demo.py tests/connectors/test_contract.py \
	tests/connectors/decode/test_formats.py tests/connectors/otlp tests/monitor/api/test_metrics.py \
	tests/connectors/prometheus/test_selectors.py \
	tests/monitor/cli/test_offline_commands.py tests/monitor/store/test_old_stores.py \
	tests/monitor/web/test_pages.py

.PHONY: demo test-fast test floors lint format fuzz benchmarks constraints

demo: $(DEMO_VENV)/.installed
	$(DEMO_VENV)/bin/guardband demo

# Every package's own tests, except those that are marked `slow`. It needs no server.
test-fast: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow' tests/rules tests/connectors tests/alerting tests/monitor

# Three workers keep two cores busy, since many tests wait for a server.
test: lint
	$(BIN)/pytest -n 3 --dist worksteal

# The lowest version of each dependency that pyproject.toml allows, under tests that between them use them all.
floors: $(VENV)/.installed
	$(BIN)/python -m uv venv --quiet --clear --python $(BIN)/python $(FLOORS_VENV)
	$(BIN)/python -m uv pip install --quiet --python $(FLOORS_VENV) --resolution lowest-direct \
		--only-binary :all: --requirements pyproject.toml --extra postgres --extra kafka --extra otlp
	$(BIN)/python -m uv pip install --quiet --python $(FLOORS_VENV) --no-deps --editable .
	$(BIN)/python -m uv pip install --quiet --python $(FLOORS_VENV) --constraints constraints.txt \
		hypothesis jsonschema pytest pytest-timeout pytest-xdist
	$(BIN)/python -m uv pip install --quiet --python $(FLOORS_VENV) googleapis-common-protos
	$(FLOORS_VENV)/bin/pytest -n 2 --dist worksteal -k 'not openai and not mlflow' $(FLOORS_TESTS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(VENV)/.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# atheris is built for only some Pythons, so it is not among the tests' own packages.
fuzz: $(VENV)/.installed
	$(BIN)/pip install --quiet atheris
	for parser in expression quantity selector rules; do \
		$(BIN)/python -m tests.hardening.fuzz $$parser -max_total_time=$(FUZZ_SECONDS) || exit 1; \
	done
	GUARDBAND_API_EXAMPLES=100 $(BIN)/pytest --timeout=0 tests/hardening/test_api.py
	GUARDBAND_SWITCH_RUNS=200 $(BIN)/pytest --timeout=0 tests/monitor/policy/test_switch_properties.py

benchmarks: $(VENV)/.installed
	$(BIN)/python -m benchmarks

# Pins what is installed now.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(DEMO_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
