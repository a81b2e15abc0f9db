name: Linux, macOS and Windows

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install as the README says
        run: pip install .
      - name: Install the tools for testing
        run: pip install --constraint constraints.txt ".[dev]"
      - name: Run the README's commands
        run: pytest tests/test_docs.py -k readme
      # Many of the other tests send signals that Windows lacks, or compare with numbers from Linux.
      - name: Test files, the store and workers
        if: runner.os != 'Linux'
        run: pytest -m "not slow" tests/io tests/store/test_store.py tests/runner/test_sites.py
      - name: Run the linters and the whole quick suite
        if: runner.os == 'Linux'
        run: make lint test
