name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      MTL_DEBUG_LAYER: 1
    steps:
      - uses: actions/checkout@v4
      # A hosted runner's virtual GPU may lack Metal 3. The tests then run on lavapipe, and the job says so.
      - name: Install a software Vulkan driver
        run: |
          brew install --quiet mesa vulkan-validationlayers
          echo "VK_DRIVER_FILES=$(find -L "$(brew --prefix mesa)/share" -name 'lvp_icd*.json')" >>"$GITHUB_ENV"
      - run: make all .deps/test.python
      - name: Test
        run: |
          export PATH=$PWD/.deps/venv/bin:$PATH
          build/ingot devices
          if build/ingot devices --json | grep -q '"metal"'; then
            build/ingot selftest --device metal
            ctest --test-dir build --output-on-failure
            pytest -m metal tests/metal/test_metal_models.py
          else
            echo "::warning::This runner has no Metal 3 device, so the Metal back end was built but not run."
            ctest --test-dir build --output-on-failure --exclude-regex '^metal_'
          fi
          # Many of these need fp64, which Metal lacks.
          INGOT_DEVICE=llvmpipe pytest
