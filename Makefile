# Every target sets up .venv for itself, except gpu-check, which uses the torch that is installed.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

INSTALLED := .venv/installed
BENCH ?= bench
VIDEO ?= demo/sample.mp4
# The shell reads the name from its environment, so it may hold any character.
export FLOWWARP_DEMO_VIDEO := $(value VIDEO)

.PHONY: demo tiny tiny-keyframes tiny-scenes test test-long lint bench bench-commands table1 docs bench-docs gpu-check

demo: $(INSTALLED) $(if $(filter file,$(origin VIDEO)),demo/sample.mp4)
	mkdir -p demo
	$(BIN)/flowwarp warp -o demo/noise.safetensors --preview demo/preview.mp4 -- "$$FLOWWARP_DEMO_VIDEO"
	@echo "Open the preview: $(CURDIR)/demo/preview.mp4"

tiny: demo/tiny/model/model_index.json
	$(BIN)/python examples/tiny/proof.py demo/tiny/model demo/tiny

tiny-keyframes: | demo/tiny/tables.md
	$(BIN)/python examples/tiny/keyframes.py demo/tiny/model demo/tiny

demo/tiny/tables.md:
	$(MAKE) tiny

tiny-scenes: | demo/tiny/tables.md
	$(BIN)/python examples/tiny/dragging.py demo/tiny/model demo/tiny

test: $(INSTALLED)
	$(BIN)/pytest

test-long: $(INSTALLED)
	$(BIN)/pytest -m long

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)
	mkdir -p build
	$(BIN)/pytest $(BENCH) --quiet --benchmark-quiet --benchmark-json=build/bench.json $(OPTIONS)
	$(BIN)/python bench/report.py build/bench.json

table1:
	$(MAKE) bench BENCH=bench/test_table1.py

bench-commands:
	$(MAKE) bench BENCH="bench/test_cold.py bench/test_files.py::test_stages bench/test_scenes.py bench/test_diffusion.py"

docs: $(INSTALLED)
	$(BIN)/python docs/tables.py

bench-docs: $(INSTALLED)
	$(BIN)/python bench/report.py

gpu-check:
	$(PYTHON) bench/gpu_check.py $(OPTIONS)

demo/sample.mp4: examples/sample_clip.py | $(INSTALLED)
	mkdir -p demo
	$(BIN)/python examples/sample_clip.py $@

demo/tiny/model/model_index.json: examples/tiny/pretrain.py examples/tiny/patterns.py | $(INSTALLED)
	rm -rf demo/tiny/lora # it belongs to the old model
	$(BIN)/python examples/tiny/pretrain.py demo/tiny/model

# Without build isolation, so that torch is installed only once.
$(INSTALLED): pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*/*)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "setuptools>=77" cmake ninja pybind11 torch
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@
