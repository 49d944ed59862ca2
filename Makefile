# Every target does its own set-up; see deploy/setup.sh.
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)

BIN := .venv/bin
WORKERS ?= 3
# A module stays on one worker, so that its tests share one fleet.
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadscope

.PHONY: help demo agent test test-vm quick bench lint schemas constraints
.PHONY: setup-agent setup-demo setup-dev setup-test setup-vm

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 18

demo: setup-demo ## Start a fleet, roll a change across it, and stop
	@$(BIN)/python deploy/demo

agent: setup-agent ## Build an agent that needs no Python on its host, and print its path
	@$(BIN)/python deploy/agent $(if $(VERSION),--version '$(VERSION)')

test: setup-test ## Run every test that needs no virtual machine
	$(PYTEST) -ra --durations 15 $(ARGS)

# Each worker runs one guest, which keeps a core busy. With CI=true, a skip is a failure.
test-vm: WORKERS = 2
test-vm: setup-vm ## Boot, break and roll back virtual machines
	CI=true $(PYTEST) -v --durations 0 --override-ini testpaths=tests/vm $(ARGS)

quick: setup-dev ## Run the tests that need no fleet and no heavy program
	$(PYTEST) -q -m "not slow" $(ARGS)

bench: setup-test .tools/peers/installed ## Measure trueup beside its peers; see ARGS=--help
	@PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

# One of the packages that Salt needs is compiled here, with CFLAGS=-O0.
.tools/peers/installed: tests/benchmarks/peers.txt | setup-test
	$(BIN)/python -m venv --clear $(@D)
	CFLAGS=-O0 $(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

lint: setup-dev ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: setup-dev ## Write schemas/json and the shipped CRDs from the types
	$(BIN)/python -m trueup_schemas.json_files schemas/json
	$(BIN)/python -m trueup.api.cluster.shipped > deploy/cluster/crds.yaml

constraints: ## Pin the versions that are in .venv
	{ sed 1q constraints.txt && $(BIN)/pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

setup-agent setup-demo setup-dev setup-test setup-vm:
	@deploy/setup.sh $(@:setup-%=%)
