PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO := .venv-demo/$(BIN)
DEV := .venv/$(BIN)

# uv compiles nothing as it installs, so without cached bytecode each test process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint gpu-kit

# Installs the package as a user would, without torch, and drafts a public radiograph.
demo:
	test -d .venv-demo || $(PYTHON) -m venv .venv-demo
	rm -rf build
	$(DEMO)/python -m pip install --quiet ".[demo]"
	$(DEMO)/kgrrg generate "$$($(DEMO)/python -c 'import data_store; print(data_store.__path__[0])')/data/RG1_J2KI.dcm"

test: .venv/installed
	$(DEV)/python -m pytest --numprocesses auto --maxprocesses 4

# The link lets mypy find the root's modules under the name that they are installed as.
lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	mkdir -p .mypy_path && ln -sfn .. .mypy_path/kgrrg
	cd .mypy_path && MYPYPATH=..:../benchmarks ../$(DEV)/mypy --config-file ../pyproject.toml --cache-dir ../.mypy_cache \
		-p kgrrg_sdk -p kgrrg.trainer -p kgrrg.export -m kgrrg.cli -p gpu_kit \
		$(patsubst benchmarks/%.py,-m %,$(wildcard benchmarks/*.py))

# A folder to carry to a machine with a GPU and no network. For its options: make gpu-kit KIT=--help
gpu-kit: .venv/installed
	PYTHONPATH=benchmarks $(DEV)/python -m gpu_kit.build gpu-kit $(KIT)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/python -m pip install --quiet uv
	$(DEV)/python -m uv pip install --quiet --editable ".[dev]"
	touch $@
