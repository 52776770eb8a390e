name: test
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  pip:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[dev]"
      - run: python -m pytest -n 2

  detectron2:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint test

  image:
    strategy:
      fail-fast: false
      matrix:
        variant: [cpu, cuda]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the CUDA libraries
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: docker build -t csan --build-arg VARIANT=${{ matrix.variant }} .
      - run: docker run --rm csan doctor
      - run: docker run --rm csan demo
