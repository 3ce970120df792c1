# Every target sets up .venv for itself.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

INSTALLED := .venv/installed
VIDEO ?= demo/sample.mp4
# The shell reads the name from its environment, so it may hold any character.
export FLOWWARP_DEMO_VIDEO := $(value VIDEO)

.PHONY: demo test test-long lint bench

demo: $(INSTALLED) $(if $(filter file,$(origin VIDEO)),demo/sample.mp4)
	mkdir -p demo
	$(BIN)/flowwarp warp -o demo/noise.safetensors --preview demo/preview.mp4 -- "$$FLOWWARP_DEMO_VIDEO"
	@echo "Open the preview: $(CURDIR)/demo/preview.mp4"

test: $(INSTALLED)
	$(BIN)/pytest

test-long: $(INSTALLED)
	$(BIN)/pip install --quiet diffusers transformers
	$(BIN)/pytest -m long

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python bench/speed.py

demo/sample.mp4: examples/sample_clip.py | $(INSTALLED)
	mkdir -p demo
	$(BIN)/python examples/sample_clip.py $@

# Without build isolation, so that torch is installed only once.
$(INSTALLED): pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*/*)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "setuptools>=77" cmake ninja pybind11 torch
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@
