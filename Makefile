# Each target does its own set-up, from the locked versions in requirements/.
PYTHON ?= python3
PIP = -m pip install --quiet --disable-pip-version-check
VENV ?= .venv
BIN = $(VENV)/bin
# The image's Python. The benchmark runs every subject on it.
NEWEST = .tools/python3.14/bin/python3.14
WITH_SLOW = -m 'not js and not ui and not clients and not selfhosted'
NODE_IS_NEW = node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 100 + b < 2215 ? 1 : 0)'

.PHONY: demo test lint test-slow test-js test-ui test-clients test-selfhosted test-3.14 test-lowest fuzz mutants bench soak lock

demo: .venv-demo/ready
	@PYTHONPATH=src .venv-demo/bin/python -m probity.gateway.cli demo $(ARGS)

test: lint
	$(BIN)/pytest -q -n 2 $(ARGS)

test-slow: .venv/ready
	$(BIN)/pytest -q -n 2 -m slow $(ARGS)

test-3.14: $(NEWEST)
	$(MAKE) PYTHON=$(NEWEST) VENV=.venv-3.14 .venv-3.14/ready
	.venv-3.14/bin/pytest -q -n 2 $(WITH_SLOW) $(ARGS)

# The lowest version of each direct dependency that pyproject.toml allows, on the tests that depend most on libraries.
LOWEST_TESTS = tests/decision $(patsubst %,tests/dialects/test_%.py,media translation validation) \
	tests/adapters/test_corrupt_replies.py $(patsubst %,tests/gateway/%,api config datasets telemetry) \
	$(patsubst %,tests/gateway/%.py,cli/test_main cli/test_run_tables journal/test_recording pipeline/test_cache \
	stores/test_redis_backend upstream/test_wreq_transport)
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -q -n 2 $(WITH_SLOW) -k "not schemathesis" $(LOWEST_TESTS) $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check --quiet
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-logo

test-js test-ui: export PATH := $(CURDIR)/.tools/node/bin:$(PATH)
test-js: .venv/ready
	@$(NODE_IS_NEW) 2>/dev/null || micromamba create -q -y -p $(CURDIR)/.tools/node -c conda-forge nodejs=22 \
		|| { echo "This needs Node 22.15 or later, or micromamba to install it."; exit 1; }
	cd tests/js && env npm ci --silent --ignore-scripts
	$(BIN)/pytest -q -m js tests/js

test-ui: .venv/ready
	$(BIN)/pytest -q -m ui tests/ui

test-clients: .venv/ready .venv-clients/ready
	$(BIN)/pytest -q -m clients tests/clients

test-selfhosted: .venv/ready .venv-selfhosted/ready .venv-hosts/ready
	$(BIN)/pytest -q -m selfhosted tests/selfhosted

mutants: .venv/ready
	$(BIN)/python -m tests.mutants

fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m tests.fuzz $(ARGS)

# A subject that ARGS names, after --skip, needs no environment.
bench: .venv/ready .venv-bench/ready $(patsubst %,.venv-%/ready,$(filter-out $(ARGS),litellm))
	.venv-bench/bin/python -m compileall -q adapters decision dialects gateway  # as installing it would
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Needs uv. The image omits the extra `parquet`: pyarrow is large, and a server does not use it.
COMPILE = uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
LOWEST_TEST_TOOLS = google-genai hypothesis jsonschema-rs openai openrouter pillow psutil pytest pytest-xdist respx \
	trustme typesafe-sdk
lock:
	$(COMPILE) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/demo.txt
	$(COMPILE) pyproject.toml --extra postgres --extra otel -c requirements/dev.txt -o requirements/image.txt
	{ $(COMPILE) pyproject.toml --all-extras --resolution lowest-direct; printf '%s\n' $(LOWEST_TEST_TOOLS); } \
		| $(COMPILE) - -o requirements/lowest.txt
	printf 'atheris\npillow' | $(COMPILE) pyproject.toml - -c requirements/dev.txt -o requirements/fuzz.txt
	printf 'pydantic-ai-slim[openai]\nlangchain-openai\nlangchain-typesafe\nlitellm\ndspy' | $(COMPILE) - -o requirements/clients.txt
	echo 'litellm[proxy]' | $(COMPILE) - -o requirements/litellm.txt

$(VENV)/ready: requirements/dev.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) -r $<
	$(BIN)/python $(PIP) --no-deps --no-build-isolation -e .
	@touch $@

$(NEWEST):
	if command -v python3.14; then mkdir -p $(@D) && ln -s "$$(command -v python3.14)" $@; \
		else micromamba create -q -y -p $(CURDIR)/.tools/python3.14 -c conda-forge python=3.14 pip; fi

.venv-bench/ready: requirements/demo.txt
.venv-litellm/ready: requirements/litellm.txt
.venv-fuzz/ready: requirements/fuzz.txt
.venv-bench/ready .venv-litellm/ready .venv-fuzz/ready: | $(NEWEST)
	$(NEWEST) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP) -r $^
	@touch $@

# decision-toolkit needs Python 3.12.
.venv-hosts/ready: requirements/hosts.txt
	if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then $(PYTHON) -m venv .venv-hosts; \
		else micromamba create -q -y -p $(CURDIR)/.venv-hosts -c conda-forge python=3.12 pip; fi
	.venv-hosts/bin/python $(PIP) --no-deps -r $<
	@touch $@

.venv-%/ready: requirements/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python $(PIP) -r $<
	@touch $@
