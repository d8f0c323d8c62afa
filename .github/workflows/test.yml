name: Test
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1" # A new release of a dependency can break an install without any commit here.
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: python:3.11-bookworm # .ci/run installs Debian's packages, as root.
      options: --init --shm-size 2g
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "*"
      - run: .ci/run
        env:
          FLAWLINE_NO_SKIPS: "" # The public data sets are not here, so the tests that read them skip.

  # The whole suite needs Linux's servers and signals. These run the README's first command, and the portable tests.
  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install uv && uv run dvc repro
      - run: uv run flawline predict models/belt/model.onnx data/sample/belt/images --out predictions.csv
      - run: uv run flawline watch models/belt/model.onnx data/sample/belt/images --once
      - run: uv run pytest tests/support tests/evaluation tests/synthesis tests/live/test_dependency_versions.py
