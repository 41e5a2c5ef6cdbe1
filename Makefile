# Every target sets up what it needs. To choose an interpreter: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS_INSTALLED := .venv/.peers-installed

.PHONY: help demo test lint deployed answers client templates interop spreadsheet interpreters simulate crash constraints
.PHONY: bench variations languages apps workflows lifecycle live reload neighbours fairness timers journal load queries events client-speed

help:
	@echo "make demo         run the demo"
	@echo "make test         run the tests"
	@echo "make lint         check style, types and the direction of imports"
	@echo "make deployed     test the dashboard and client.js on PostgreSQL, behind nginx"
	@echo "make answers      record the answers to the examples in /docs"
	@echo "make client       write the client's table of methods from the routes, and client.js from client.ts"
	@echo "make templates    build and run each language's template; needs their toolchains"
	@echo "make interop      try the TypeScript MCP client and generated clients; needs Node.js 20"
	@echo "make spreadsheet  open and save dumped workbooks with LibreOffice; needs its soffice"
	@echo "make interpreters compare two builds, try libraries, run CPython's tests (CPYTHON=python3.13)"
	@echo "make simulate     run 10,000 seeds of the simulation (FIRST=0 SEEDS=10000)"
	@echo "make crash        kill real servers under load, on each database (KILLS=50)"
	@echo "make bench        race the checkout against its peers and a release; needs PostgreSQL"
	@echo "make variations   the checkout under other conditions; needs PostgreSQL, PgBouncer and wrk"
	@echo "make languages    measure Python and TypeScript against Rust; needs PostgreSQL"
	@echo "make apps         measure apps against declared reads, and as they grow; needs PostgreSQL"
	@echo "make workflows    measure workflows against plain calls and DBOS; needs PostgreSQL"
	@echo "make lifecycle    measure migrations and erasure among 1,000,000 records; needs PostgreSQL"
	@echo "make live         measure live results and sign-in beside checkouts; needs PostgreSQL"
	@echo "make reload       measure the time from a save to its first answer under greenroom dev"
	@echo "make neighbours   measure what large work costs other callers; needs PostgreSQL"
	@echo "make fairness     the same for memory tasks, large bodies and pages of tools"
	@echo "make timers       measure what timers cost, and how late they fire; needs PostgreSQL"
	@echo "make journal      measure what the journal costs, and its pages; needs PostgreSQL"
	@echo "make queries      measure queries and indexes among 1,000,000 records; needs PostgreSQL"
	@echo "make events       measure events and webhooks; needs PostgreSQL"
	@echo "make load         measure greenroom load (ROWS='100000 1000000'); needs PostgreSQL"
	@echo "make client-speed measure a call through the client against bare httpx"
	@echo "make constraints  pin the newest allowed dependencies in constraints.txt"

demo: $(INSTALLED)
	$(BIN)/greenroom demo

test: $(INSTALLED)
	$(BIN)/greenroom prepare
	$(BIN)/python -m compileall -q greenroom tests/support
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

deployed: $(INSTALLED)
	GREENROOM_TEST_DEPLOYED=1 $(BIN)/pytest --timeout 600 tests/dashboard tests/web/test_pages.py

answers: $(INSTALLED)
	GREENROOM_TEST_RECORD=1 $(BIN)/pytest tests/http/test_examples.py -k real_answer

client: $(INSTALLED)
	$(BIN)/python -m tests.client.generator
	$(BIN)/python -m tests.support.browser_script

templates: $(INSTALLED)
	GREENROOM_TEST_TEMPLATES=1 $(BIN)/pytest tests/cli -k builds

interop: $(INSTALLED)
	GREENROOM_TEST_INTEROP=1 $(BIN)/pytest tests/interop tests/web/test_typed_client.py

spreadsheet: $(INSTALLED)
	GREENROOM_TEST_SPREADSHEET=1 $(BIN)/pytest tests/cli/test_workbook_round_trip.py

interpreters: $(INSTALLED)
	GREENROOM_TEST_INTERPRETERS=1 GREENROOM_TEST_CPYTHON=$(CPYTHON) $(BIN)/pytest -s tests/interpreters

simulate: $(INSTALLED)
	$(BIN)/python -m tests.support.histories $(or $(FIRST),0) $(or $(SEEDS),10000)

crash: $(INSTALLED)
	GREENROOM_TEST_KILLS=$(or $(KILLS),50) $(BIN)/pytest -s tests/transactions/test_crashes.py \
		tests/deployments/test_killed_migrations.py -k killed

bench: $(PEERS_INSTALLED)
	$(BIN)/python benchmarks/checkout.py $(ONLY)

variations: $(PEERS_INSTALLED)
	$(BIN)/python benchmarks/variations.py $(ONLY)

languages: $(INSTALLED)
	$(BIN)/python benchmarks/languages.py $(ONLY)

apps: $(INSTALLED)
	$(BIN)/python benchmarks/apps.py $(ONLY)

workflows: $(PEERS_INSTALLED)
	$(BIN)/python benchmarks/workflows.py $(ONLY)

lifecycle: $(INSTALLED)
	$(BIN)/python benchmarks/lifecycle.py $(ONLY)

live: $(INSTALLED)
	$(BIN)/python benchmarks/live.py $(ONLY)

reload: $(INSTALLED)
	$(BIN)/python benchmarks/reload.py

neighbours: $(INSTALLED)
	$(BIN)/python benchmarks/neighbours.py $(ONLY)

events: $(INSTALLED)
	$(BIN)/python benchmarks/events.py $(ONLY)

fairness: $(INSTALLED)
	$(BIN)/python benchmarks/fairness.py $(ONLY)

timers: $(INSTALLED)
	$(BIN)/python benchmarks/timers.py $(ONLY)

journal: $(INSTALLED)
	$(BIN)/python benchmarks/journal.py $(ONLY)

queries: $(INSTALLED)
	$(BIN)/python benchmarks/queries.py $(ONLY)

load: $(INSTALLED)
	$(BIN)/python benchmarks/load.py $(if $(ROWS),--rows $(ROWS))

client-speed: $(INSTALLED)
	$(BIN)/python benchmarks/client.py

# One resolution for every supported Python and platform, which pip alone cannot make.
constraints: | $(BIN)/pip
	command -v uv >/dev/null || $(BIN)/pip install --quiet uv
	PATH="$$PATH:$(BIN)" uv pip compile pyproject.toml --quiet --upgrade --all-extras \
		--universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

$(PEERS_INSTALLED): $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	@touch $@

# pip rather than python: a venv whose creation failed halfway has only the latter.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || { \
		echo "Greenroom needs Python 3.11 to 3.14, and $(PYTHON) is another or missing." >&2; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
