# Short commands over scripts/setup.sh and CMake. docs/building.md describes them.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
FUZZ_SECONDS ?= 10
QUESTION ?= What is the capital of France?
SUITE ?= trixie

SHELL := /bin/bash
export PATH := $(CURDIR)/.deps/venv/bin:$(CURDIR)/.deps/native/bin:$(PATH):$(CURDIR)/.deps/metal/ziglang
export CMAKE_PREFIX_PATH := $(CURDIR)/.deps/native$(if $(CMAKE_PREFIX_PATH),:$(CMAKE_PREFIX_PATH))
export INGOT_BUILD := $(abspath $(BUILD))
export LSAN_OPTIONS := suppressions='$(CURDIR)/tests/device/leaks.supp':print_suppressions=0
export TSAN_OPTIONS := suppressions='$(CURDIR)/tests/device/races.supp'

C_FILES = $(shell find $(wildcard include src cli python examples bench tests) -name '*.[ch]' -o -name '*.cpp')
SANITIZED := -DINGOT_SANITIZE=address,undefined -DINGOT_PYTHON=OFF

# $(call build,FOLDER,CMAKE OPTIONS,TARGET)
build = cmake -S . -B $1 -G Ninja --log-level=WARNING $2 $(CMAKE_FLAGS) && cmake --build $1 -j $(JOBS) -t $(or $3,all)
ctest = INGOT_CACHE_DIR="$(abspath $1)/kernel-cache" ctest --test-dir $1 --output-on-failure --no-tests=error

.PHONY: all demo install wheel test test-slow test-sanitized test-threads test-integration test-packaging fuzz lint format clean
.PHONY: chat test-models bench
.PHONY: metal-build test-metal cross-macos lint-metal
.PHONY: test-windows test-arm64 test-drivers
.PRECIOUS: .deps/drivers/%.done .deps/%.python .deps/%.cross
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: .deps/native.done
	$(call build,$(BUILD))

.deps/native.done: scripts/setup.sh
	scripts/setup.sh native
	mkdir -p .deps && touch $@

.deps/metal.done: scripts/setup.sh .deps/test.python
	scripts/setup.sh metal
	touch $@

.deps/%.python: pyproject.toml .deps/native.done
	scripts/setup.sh python $*
	touch $@

.deps/programs.done: .deps/integration.python
	scripts/setup.sh programs
	touch $@

.deps/%.cross: scripts/cross-setup.sh | .deps/test.python
	scripts/cross-setup.sh $* $(JOBS)
	touch $@

.deps/drivers/%.done: tests/drivers/setup.sh | .deps/test.python
	tests/drivers/setup.sh .deps/drivers/$* $*
	touch $@

$(BUILD)/demo/resnet50.onnx: scripts/resnet.py | .deps/demo.python
	python scripts/resnet.py resnet50 $(@D)

demo: all $(BUILD)/demo/resnet50.onnx
	$(BUILD)/ingot run $(BUILD)/demo/resnet50.onnx --input $(BUILD)/demo/coffee.png --crop 0.95 \
	  --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --top 5 --labels $(BUILD)/demo/labels.txt

$(BUILD)/chat/genai_config.json: scripts/smollm.py | .deps/models.python
	python scripts/smollm.py $(@D)

chat: all $(BUILD)/chat/genai_config.json
	PYTHONPATH=$(BUILD)/python python -m ingot chat $(BUILD)/chat --prompt "$(QUESTION)"

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

wheel: .deps/test.python
	python -m pip wheel --no-deps --wheel-dir dist .

test: all .deps/test.python
	$(call ctest,$(BUILD))
	@# Unlike -m, -k adds to the markers that pyproject.toml leaves out.
	pytest -k 'not slow'

test-slow: all .deps/test.python
	pytest -k slow
	@# Lavapipe's subgroups follow its vector width: 4 and 16 here, and 8 by default.
	for width in 128 512; do LP_NATIVE_VECTOR_WIDTH=$$width pytest tests/test_kernels.py -k plain-other || exit; done
	@# It has no matrix units at 4, and those at 16 crash.
	LP_NATIVE_VECTOR_WIDTH=512 LD_LIBRARY_PATH=$(BUILD)/tests/emulated pytest tests/test_kernels.py \
	  -k '(matrix-free or planes) and (37 or shape0 or shape4 or in_parts) and not (group or row or maps)'
	LP_NATIVE_VECTOR_WIDTH=512 LD_LIBRARY_PATH=$(BUILD)/tests/emulated pytest tests/test_quantised_products.py \
	  tests/test_caches.py -k '(other-rows1 or other-rows2 or a_cache_that_grows or long_cache) and float16'

test-sanitized: .deps/test.python
	$(call build,$(BUILD)/sanitized,$(SANITIZED))
	$(call ctest,$(BUILD)/sanitized)
	INGOT_BUILD=$(BUILD)/sanitized pytest tests/cli

test-threads: .deps/native.done
	$(call build,$(BUILD)/threads,-DINGOT_SANITIZE=thread -DINGOT_PYTHON=OFF,test_device test_queues)
	cd $(BUILD)/threads && INGOT_CACHE_DIR=kernel-cache tests/device/test_device 'threads_*'
	cd $(BUILD)/threads && INGOT_CACHE_DIR=kernel-cache tests/device/test_queues

test-integration: all .deps/programs.done
	pytest -m integration

test-models: all .deps/models.python
	pytest -m models tests/models

test-packaging: .deps/test.python all
	pytest -m packaging

# Options of bench/run.py go in BENCH, as in BENCH="batch1 --only own".
bench: all .deps/bench.python
	python bench/run.py $(BENCH)

# The Metal back end from x86-64 Linux; see docs/metal.md.
metal-build: .deps/metal.done
	$(call build,$(BUILD)/metal,-DINGOT_METAL=ON,metal_tests)

test-metal: metal-build
	$(call ctest,$(BUILD)/metal) -R '^metal_'
	INGOT_BUILD=$(BUILD)/metal pytest -m metal tests/metal

cross-macos: metal-build
	scripts/cross-macos.sh $(BUILD)/metal $(JOBS)

# Other systems, from x86-64 Debian; see docs/platforms.md.
test-arm64: SKIPPED := -E 'staged|wide|faults' # Each takes minutes under QEMU.
test-windows test-arm64: test-%: .deps/%.cross
	$(call build,$(BUILD)/$*,--toolchain cmake/toolchains/$*.cmake)
	scripts/cross-run.sh $* env $(call ctest,$(BUILD)/$*) $(SKIPPED)
	INGOT_BUILD=$(BUILD)/$* scripts/cross-run.sh $* pytest -m cross tests/cross

# Vendors' compilers, from Debian's SUITE: trixie, sid or sid-arm64. See docs/platforms.md.
FOR_ARM64 = $(filter %-arm64,$(SUITE))
test-drivers: all .deps/drivers/trixie.done .deps/drivers/$(SUITE).done $(if $(FOR_ARM64),.deps/arm64.cross)
	$(if $(FOR_ARM64),$(call build,$(BUILD)/$(SUITE),--toolchain cmake/toolchains/arm64.cmake -DINGOT_PYTHON=OFF,ingot_standin cli/all))
	SUITE=$(SUITE) INGOT_BUILD=$(BUILD)$(if $(FOR_ARM64),/$(SUITE)) pytest -m drivers -rP tests/drivers

# Needs clang with libFuzzer.
fuzz: all .deps/test.python
	CC=clang CXX=clang++ $(call build,$(BUILD)/fuzz,$(SANITIZED) -DINGOT_FUZZ_SECONDS=$(FUZZ_SECONDS),fuzzers)
	PYTHONPATH=$(BUILD)/python:tests:scripts python tests/fuzz/seeds.py $(BUILD) $(BUILD)/fuzz/tests/fuzz/fuzz_onnx.corpus
	$(call ctest,$(BUILD)/fuzz) -R '^fuzz_'

lint: all .deps/lint.python
	clang-format --dry-run --Werror $(C_FILES)
	@# What strict C11 lets through, and only the platform layer may use.
	! grep -rnE --include='*.[ch]' --exclude={builtins.h,platform.h} --exclude-dir={platform,metal} \
	  '\<__(attribute__|builtin_|extension__|typeof__|int128)|\<(getenv|fopen)\(|<(unistd|pthread|dlfcn|sys/.*)\.h>' \
	  src cli python examples bench
	ruff format --check .
	ruff check .
	mypy
	python scripts/tidy.py $(BUILD) $(JOBS)

lint-metal: metal-build .deps/lint.python
	python scripts/tidy.py $(BUILD)/metal $(JOBS) metal

format: .deps/lint.python
	clang-format -i $(C_FILES)
	ruff check --quiet --fix-only .
	ruff format .

clean:
	rm -rf $(BUILD) dist
