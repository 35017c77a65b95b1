# Every target makes the virtual environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
# A variable, since a comma would end an argument of `call`.
EXTRAS = cli,plot
.PHONY: test-gpu bench-gpu demo demo-monitor test lint fuzz test-integrations test-floors bench

# $(call environment,FOLDER,PIP ARGUMENTS)
define environment
	$(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet "pip>=25.1"
	$(1)/bin/python -m pip install --quiet $(2)
	touch $@
endef

.venv/demo: pyproject.toml
	$(call environment,.venv,--editable . --group demo)
.venv/monitor: pyproject.toml
	$(call environment,.venv,--editable ".[cli]" --group demo)
.venv/test: pyproject.toml
	$(call environment,.venv,--editable ".[$(EXTRAS)]" --group test --group lint)
.venv/fuzz: .venv/test
	$(call environment,.venv,--group fuzz)
.venv-full/integrations: pyproject.toml
	$(call environment,.venv-full,--editable ".[$(EXTRAS)]" --group integrations)
.venv-full/bench: .venv-full/integrations
	$(call environment,.venv-full,--group bench)
# The lowest version that pyproject.toml allows of each dependency and extra, with whatever else the tests need.
.venv-floors/floors: pyproject.toml
	mkdir -p .venv-floors
	$(PYTHON) .ci/floors.py > .venv-floors/requirements.txt
	$(call environment,.venv-floors,--editable . --requirement .venv-floors/requirements.txt)
.venv-nannyml/bench: pyproject.toml
	$(call environment,.venv-nannyml,--group nannyml)
.venv-gpu/gpu: pyproject.toml
	$(call environment,.venv-gpu,--editable . --group gpu)

demo: .venv/demo
	.venv/bin/python examples/quickstart.py

demo-monitor: .venv/monitor
	.venv/bin/python examples/drift.py

test: .venv/test
	.venv/bin/python -m pytest -q -n 2 --dist worksteal tests --ignore tests/integrations

lint: .venv/test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

fuzz: .venv/fuzz
	.venv/bin/python -m tests.fuzz states $(or $(SECONDS),60)
	.venv/bin/python -m tests.fuzz store $(or $(SECONDS),60)

test-integrations: .venv-full/integrations
	.ci/system-packages
	.venv-full/bin/python -m pytest -q tests/integrations

test-floors: .venv-floors/floors
	.ci/system-packages
	.venv-floors/bin/python -m pytest -q tests

bench: .venv-full/bench .venv-nannyml/bench
	.ci/system-packages
	.venv-full/bin/python -m benchmarks $(SECTIONS)

# These two need an NVIDIA GPU and a driver for CUDA 13, and fail without. CI does not run them.
test-gpu: .venv-gpu/gpu
	.venv-gpu/bin/python -m pytest -q tests/integrations/gpu.py

bench-gpu: .venv-gpu/gpu
	.venv-gpu/bin/python -m benchmarks.gpu
