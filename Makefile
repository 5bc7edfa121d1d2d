PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

BENCH := .venv-bench

.PHONY: demo test lint docs bench nexmark chaos seeds nodes soak lock

demo: $(READY)
	$(BIN)/lpel demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link is a warning, and a warning fails the build.
docs: $(READY)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

# Bytewax has wheels for Python 3.11 and 3.12 only. The peers get an environment of their own.
bench: $(BENCH)/ready
	for name in start throughput keyed state quiet waiting scheduler connectors databases mapreduce shared_data; do $(BENCH)/bin/python -m benchmarks.$$name || exit; done

# Needs Java: Debian's default-jre-headless.
nexmark: $(READY) .venv-flink/ready .venv-pathway/ready .venv-bytewax/ready
	$(BIN)/python -m benchmarks.nexmark

.venv-flink/ready: PEER := apache-flink==2.3.0
.venv-pathway/ready: PEER := pathway==0.33.0 'opentelemetry-sdk<1.39'
.venv-bytewax/ready: PEER := bytewax==0.21.1 msgspec
.venv-flink/ready .venv-pathway/ready .venv-bytewax/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PEER)
	touch $@

chaos: $(READY)
	LPEL_KILLS=100 $(BIN)/pytest tests/lpel/client -k random_kills

seeds: $(READY)
	LPEL_SEEDS=10000 $(BIN)/pytest --numprocesses auto tests/lpel/scheduler/test_any_schedule.py tests/lpel/deadline/test_samples.py

# Needs Linux with network namespaces.
nodes: $(READY)
	$(BIN)/python -m benchmarks.nodes

soak: $(READY)
	$(BIN)/python -m benchmarks.soak --peaks
	$(BIN)/python -m benchmarks.soak

$(BENCH)/ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --constraint requirements.lock --editable '.[bench]'
	touch $@

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.exit("RALPEL needs Python 3.11 or later: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q governor hwmodel lpel snet
	touch $@

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
