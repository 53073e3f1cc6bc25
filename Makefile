PYTHON ?= python3
BASE ?= stable
HEAD ?= nightly
MATRIX ?= interp
# More options for the command that a target runs, as in: make test ARGS="-k pickle"
ARGS ?=

BIN := .venv/bin
READY := .venv/ready

.PHONY: demo install test test-fast test-slurm lint base-image bench-cpu bench-cuda calibrate scale operators patching reach searching compiling faults

demo: $(READY)
	$(BIN)/runner ab --base 2.0.1 --head 2.1.0 --matrix matrices/interp.yaml $(ARGS)

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

test: $(READY)
	$(BIN)/pytest -m "not slurm and not alone" --numprocesses=2 --dist=loadgroup $(ARGS)
	$(BIN)/pytest -m alone $(ARGS) || test $$? = 5  # 5 means that ARGS chose none of these

# Needs no torch, no Docker and no network.
test-fast: $(READY)
	$(BIN)/pytest tests/fast $(ARGS)

test-slurm: $(READY)
	sh scripts/with-slurm.sh $(BIN)/pytest -m slurm $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

base-image:
	sh docker/base-image.sh

bench-cpu: $(READY)
	$(BIN)/runner ab --base '$(BASE)' --head '$(HEAD)' --matrix '$(MATRIX)' $(ARGS)

# The check comes before the set-up, so that a machine without a GPU hears it at once.
bench-cuda:
	@test -n "$$DOCKER_HOST$$DOCKER_CONTEXT" || nvidia-smi -L >/dev/null 2>&1 || { \
	  echo "There is no GPU: nvidia-smi lists none. Use make bench-cpu, or set DOCKER_HOST to an engine with one." >&2; \
	  exit 3; }
	@$(MAKE) --no-print-directory install
	$(BIN)/runner ab --device cuda --base '$(BASE)' --head '$(HEAD)' --matrix '$(MATRIX)' $(ARGS)

calibrate: $(READY)
	$(BIN)/python -m benchmarks.calibrate $(ARGS)

scale: $(READY)
	$(BIN)/python -m benchmarks.scale $(ARGS)

operators: $(READY)
	$(BIN)/python -m benchmarks.operators $(ARGS)

faults: $(READY)
	$(BIN)/python -m benchmarks.outputs 2.6.0 2.6.0 benchmarks/planted/faults.yaml --planted $(ARGS)

# These take a repository of PyTorch 2.6.0, as in: make reach ARGS=~/pytorch
patching: $(READY)
	$(BIN)/python -m benchmarks.patching $(ARGS)

reach: $(READY)
	$(BIN)/python -m benchmarks.reach $(ARGS)

searching: $(READY)
	$(BIN)/python -m benchmarks.searching $(ARGS)

compiling: $(READY)
	$(BIN)/python -m benchmarks.compiling $(ARGS)
