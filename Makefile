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
	$(BIN)/pytest -n auto --dist worksteal -m "not slow" tests/e2e/test_behaviours.py tests/{rules,proto} \
		tests/test_{docs,layout}.py tests/oracle/{decision,skills,importers} tests/sandbox/{capture,sensors/test_strace.py}

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scripts/link-sources.sh build/sources
	PYTHONPATH=build/sources $(BIN)/lint-imports
	$(BIN)/mypy

# Runs them all, prints the seconds of each, and fails if any misses a target. Each is a script with its arguments.
DOKIMI := $(CURDIR)/.venv/dokimi
BENCHMARKS := cached.py empty_trial.py quiet_trial.py layer_start.py changed_lines.py tracing.py scaling.py \
	"against_dokimi.py --dokimi $(DOKIMI)/bin/dokimi --backend embedded oracle/tasks/builtin/traps/run-on-gpu" \
	model_trials.py explain.py "rescore.py --traces 10000" simulation.py kills.py
bench: export GRPC_VERBOSITY := NONE
bench: setup $(DOKIMI)/bin/dokimi
	scripts/test-tools.sh
	@status=0; for benchmark in $(BENCHMARKS); do \
		began=$$SECONDS; $(BIN)/python benchmarks/$$benchmark; code=$$?; ((code == 0)) || status=1; \
		echo "== $${benchmark%% *}: $$((SECONDS - began)) s, exit code $$code"; \
	done; echo "== all benchmarks: $$SECONDS s"; exit $$status

$(DOKIMI)/bin/dokimi: | .venv/.installed
	$(BIN)/python -m venv $(DOKIMI)
	$(DOKIMI)/bin/pip install --quiet --disable-pip-version-check dokimi==0.1.0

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
