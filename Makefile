PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLUGIN_SOURCES := $(shell find plugin_src -type f)
# This machine's GPUs, or else one, to keep the build short.
GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| sed -nE 's/^([0-9]+)\.([0-9])$$/\1\2-real/p' | sort -u | paste -sd ';')
export CUDAARCHS ?= $(or $(GPUS),90-real)
PLUGIN := $(VENV)/.plugin-$(subst ;,+,$(CUDAARCHS))
CXX_SOURCES := $(PLUGIN_SOURCES) $(wildcard tests/gpu/*.cc)
# The suites that exercise the kernels' addressing, on inputs small enough for a sanitizer.
SANITIZED_TESTS ?= $(patsubst %,tests/ops/test_%.py, \
	normalize masks lrn means percentiles resample refusals properties batch_shapes small_groups \
	float_range)
AUGMENTATION_TESTS := tests/pipelines/stages/test_augmentations.py
STAGE_TESTS := $(patsubst %,tests/pipelines/stages/test_%.py, \
	affine blur_and_intensities foreground grids nodata)
# The two that run a whole Loader do not finish in minutes under racecheck.
RACE_TESTS := tests/gpu/test_gpu_kernels.py tests/ops/test_resample.py $(AUGMENTATION_TESTS) \
	tests/pipelines/stages/test_blur_and_intensities.py \
	--deselect $(AUGMENTATION_TESTS)::test_train_strong_resumes_exactly \
	--deselect $(AUGMENTATION_TESTS)::test_labels_say_what_the_images_hold_and_padding_is_left_out
# The suites that start no other interpreter, and use small samples.
QUICK_TESTS := tests/reference tests/released tests/pipelines/recipes tests/pipelines/previews \
	$(patsubst %,tests/ops/test_%.py,known_values refusals) \
	$(patsubst %,tests/pipelines/%.py,test_messages checking/test_honesty \
		$(addprefix sources/test_,files folders skipping changed_files new_source) \
		$(addprefix stages/test_,crops_and_flips resizing image_masks) \
		$(addprefix loading/test_,cache fields padding draws_by_position))
SANITIZER := compute-sanitizer --error-exitcode 1 --kernel-name kns=dali_norm --tool
GPU_PYTEST := $(BIN)/python -m pytest -q -m gpu --require-gpu

.PHONY: demo test test-quick test-gpu test-install lint format sanitize-cpu sanitize-gpu benchmark

demo: $(PLUGIN)
	$(BIN)/dali-norm check samples/photos

test: $(VENV)/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 8

test-quick: $(VENV)/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not gpu" -k "not numba" $(QUICK_TESTS)

test-gpu: $(VENV)/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 8 --require-gpu

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.tools
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)

# Python itself is not instrumented, so the runtimes are preloaded and its leaks are ignored.
sanitize-cpu: $(VENV)/.tools
	CUDAARCHS=75-virtual $(BIN)/pip install -q --no-deps --upgrade --target build/sanitized . \
		-C cmake.define.DALI_NORM_SANITIZE=ON -C install.strip=false
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 DALI_PRELOAD_PLUGINS=$(CURDIR)/build/sanitized/dali_norm/libdali_norm.so \
		$(BIN)/pytest -q --capture=sys -m "not gpu" -k "plugin-cpu or native" $(SANITIZED_TESTS) \
		tests/pipelines/sources/test_native_reading.py

# With DALI's memory pool off, each batch is an allocation of its own, whose ends are checked.
sanitize-gpu: $(VENV)/.tools
	DALI_USE_DEVICE_MEM_POOL=0 $(SANITIZER) memcheck $(GPU_PYTEST) $(SANITIZED_TESTS) $(STAGE_TESTS)
	$(SANITIZER) racecheck $(GPU_PYTEST) $(RACE_TESTS)

benchmark: $(VENV)/.tools
	$(BIN)/python benchmarks/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip

$(PLUGIN): pyproject.toml CMakeLists.txt $(PLUGIN_SOURCES) | $(BIN)/pip
	@echo "Installing DALI and compiling the plugin for $(CUDAARCHS). This takes a few minutes."
	rm -f $(VENV)/.plugin-*
	$(BIN)/pip install -q --no-compile -e .
	touch $@

# By its name, the package is there already, so pip adds the extras and compiles nothing.
$(VENV)/.tools: $(PLUGIN)
	@echo "Installing the test tools."
	$(BIN)/pip install -q --no-compile "dali-norm[test,torch,lint]"
	touch $@
