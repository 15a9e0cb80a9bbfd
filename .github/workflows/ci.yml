name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install OpenGL for the video tests
        run: sudo apt-get update && sudo apt-get install --yes libosmesa6
      - run: .ci/run
        env:
          # PyPI's Linux build of PyTorch brings gigabytes of CUDA libraries.
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  platforms:
    strategy:
      fail-fast: false
      matrix:
        # PyTorch has no wheels for Intel Macs, and macos-latest has Apple silicon.
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions:
          - { python: "3.10", torch: "torch==2.6.0" } # The oldest that pyproject.toml allows,
          - { python: "3.13", torch: "torch" } # and the newest.
    name: ${{ matrix.os }}, Python ${{ matrix.versions.python }}, ${{ matrix.versions.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - name: Install OpenGL for the video tests
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes libosmesa6
      - run: python -m pip install "${{ matrix.versions.torch }}" --index-url https://download.pytorch.org/whl/cpu
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest -n auto --maxprocesses 4
