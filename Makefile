# Every target sets up what it needs. CONTRIBUTING.md says what each one runs.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.dev
export ANSIBLE_HOME := $(CURDIR)/.ansible
# Each of Ansible's workers would compile the plugins anew.
unexport PYTHONDONTWRITEBYTECODE

ALL_SCENARIOS := $(sort $(patsubst molecule/%/molecule.yml,%,$(wildcard molecule/*/molecule.yml)))
# The unit tests and a baked image hold what cloud_init's one short test shows.
SCENARIOS := $(filter-out cloud_init,$(ALL_SCENARIOS))
BENCHMARKS ?= $(sort $(basename $(notdir $(wildcard tests/benchmarks/[a-z]*.py))))
NAME ?= default
VENV := .venv/.synced
LOCK := PATH="$$PATH:.tools/bin" uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-header --no-annotate pyproject.toml

# The longest first. These mostly wait, and have deadlines of their own, so they get both cores.
BEFORE_VMS := integration-cluster integration-rest lab-image
# These only compute, and take what a VM leaves of the second core.
BESIDE_VMS := integration-packages check

.PHONY: check-gpu test test-all scenario bench demo dist docs lock lab-tools vms beside-vms $(BEFORE_VMS) $(BESIDE_VMS)
ifeq ($(MAKELEVEL),0)
.NOTPARALLEL:
endif

check: $(VENV)
	ruff check .
	ruff format --check .
	mypy
	mypy scripts
	ansible-lint
	pytest tests/unit

test: $(VENV) lab-tools
	$(MAKE) --no-print-directory --jobs=3 --output-sync=target $(BEFORE_VMS)
	$(MAKE) --no-print-directory --jobs=2 vms beside-vms

vms:
	MAKEFLAGS= scripts/scenarios $(SCENARIOS)

beside-vms:
	nice -n 15 $(MAKE) --no-print-directory --output-sync=target $(BESIDE_VMS)

# These run make themselves, for kernel modules, and cannot reach our job server.
integration-packages integration-cluster:
	MAKEFLAGS= pytest tests/integration/$(@:integration-%=%)

integration-rest:
	MAKEFLAGS= pytest tests/integration --ignore=tests/integration/packages --ignore=tests/integration/cluster

lab-image:
	MAKEFLAGS= python -m tests.lab build

# A later -m replaces the one in pyproject.toml that leaves the exhaustive tests out.
test-all:
	PYTEST_ADDOPTS='-m "exhaustive or not exhaustive"' $(MAKE) --no-print-directory test SCENARIOS='$(ALL_SCENARIOS)'

scenario: $(VENV) lab-tools
	scripts/scenarios '$(NAME)'

bench: $(VENV) lab-tools
	set -e; for name in $(BENCHMARKS); do python -m tests.benchmarks.$$name; done

# For any machine with a GPU, so it installs nothing.
check-gpu:
	@PYTHONPATH=.dev python3 -B scripts/check_gpu.py

demo: $(VENV) lab-tools
	python -m tests.demo

dist: $(VENV)
	ansible-galaxy collection build --force --output-path dist

docs: $(VENV)
	python scripts/variables_page.py > docs/variables.md
	python scripts/compatibility_page.py > docs/compatibility.md
	python scripts/modules_page.py > docs/modules.md
	python scripts/checks_page.py > docs/checks.md

lock: $(VENV)
	$(LOCK) --group dev --output-file requirements-dev.lock
	$(LOCK) --group publishing --output-file tests/integration/packaging/publishing.lock

lab-tools:
	@scripts/install-debs $$(grep -v '^#' tests/lab/host-packages.txt)

$(VENV): requirements-dev.lock pyproject.toml
	scripts/make-venv
	touch $@
