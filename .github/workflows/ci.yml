# Runs the checks, and builds the packages as artifacts of the run. It publishes nothing.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Fixed, so that a new release of Rust brings no new lints to an unrelated change.
  RUSTUP_TOOLCHAIN: 1.95.0
  MATURIN: maturin[zig]>=1.9.4,<2

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # torchft's tests run in a network namespace, which Ubuntu otherwise denies to users.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # The script fetches what the runner lacks, with the runner's conda.
      - run: .ci/run

  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Zig links against glibc 2.17, whichever version the runner has.
          - { runner: ubuntu-24.04, flags: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, flags: --zig --compatibility manylinux2014 }
          - { runner: macos-15, flags: "" }
          - { runner: macos-15-intel, flags: "" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python -m pip install "$MATURIN"
      - run: maturin build --release --strip ${{ matrix.flags }} --out dist
      - run: .ci/wheel-check.sh dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error

  source:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python -m pip install "$MATURIN"
      - run: maturin sdist --out dist
      - name: Build from the source package alone
        run: python -m pip wheel --wheel-dir rebuilt dist/*.tar.gz
        env:
          MATURIN_PEP517_ARGS: --profile dev
      - run: .ci/wheel-check.sh rebuilt/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz
          if-no-files-found: error
