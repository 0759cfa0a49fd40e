name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    # The image has a C compiler, rustup, Docker, Java, Chromium and OpenSSL. The tests install their other programs.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v5
        with:
          # tests/previous-release builds an old commit.
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: tests/requirements.txt

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Install the Rust that Cargo.toml names
        id: rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt --no-self-update
          rustup default "$version"
          echo "version=$version" >>"$GITHUB_OUTPUT"

      - name: Cache the dependencies' build
        uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target/debug/.fingerprint
            target/debug/build
            target/debug/deps
          key: cargo-${{ runner.os }}-${{ steps.rust.outputs.version }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}

      - name: Cache the previous release
        uses: actions/cache@v4
        with:
          path: target/previous-release
          key: previous-release-${{ runner.os }}-${{ hashFiles('tests/upgrade/previous-commit') }}

      - name: Allow the user namespace that the Hive metastore runs in
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0

      - run: .ci/run
