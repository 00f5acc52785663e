name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # The minimum Rust version. The compile-error snapshots are of its messages.
      RUSTUP_TOOLCHAIN: "1.100"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # One test builds the last release.
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/run
