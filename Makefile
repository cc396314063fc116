export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.venv/conda/bin
SHELL := bash
BIN := .venv/bin

.PHONY: demo test quick lint bench setup stubs lock

demo: setup
	$(BIN)/skill-oracle check examples/safe-mutant --baseline examples/baseline
	@echo
	$(BIN)/skill-oracle check examples/unsafe-mutant --baseline examples/baseline; test $$? = 1

test: setup
	scripts/test-tools.sh
	$(BIN)/pytest -n auto --dist worksteal

quick: setup
	$(BIN)/pytest -n auto --dist worksteal tests/{rules,proto} tests/test_{docs,layout}.py \
		tests/e2e/test_behaviours.py tests/oracle/{decision,skills} tests/sandbox/{capture,sensors/test_strace.py}

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scripts/link-sources.sh build/sources
	PYTHONPATH=build/sources $(BIN)/lint-imports
	$(BIN)/mypy

# Runs them all, and fails if any misses a target.
bench: export GRPC_VERBOSITY := NONE
bench: setup
	scripts/test-tools.sh
	[ -d .venv/dokimi ] || { $(BIN)/python -m venv .venv/dokimi && .venv/dokimi/bin/pip install --quiet dokimi==0.1.0; }
	status=0; for benchmark in cached empty_trial layer_start changed_lines tracing scaling model_trials simulation explain rescore kills; do \
		$(BIN)/python benchmarks/$$benchmark.py || status=1; done; \
	$(BIN)/python benchmarks/against_dokimi.py --dokimi $(CURDIR)/.venv/dokimi/bin/dokimi --backend embedded \
		oracle/tasks/builtin/traps/run-on-gpu && exit $$status

setup: .venv/.installed
	$(BIN)/skill-oracle setup --yes

.venv/.installed: pyproject.toml requirements.lock
	scripts/bootstrap.sh
	touch $@

stubs: .venv/.installed
	proto/generate.sh proto

lock: .venv/.installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
