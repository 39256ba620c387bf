name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # One abi3 wheel for each platform, and the `tiltyard` command beside it.
  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-22.04 }
          - { platform: linux-aarch64, runner: ubuntu-22.04-arm }
          - { platform: macos-aarch64, runner: macos-15 }
          - { platform: windows-x86_64, runner: windows-2025 }
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: cargo build --release --locked --package tiltyard-cli
      - name: Name the command by its platform
        run: |
          suffix=$([[ $RUNNER_OS == Windows ]] && echo .exe || true)
          mkdir command
          cp "target/release/tiltyard$suffix" "command/tiltyard-${{ matrix.platform }}$suffix"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --manifest-path crates/tiltyard-python/Cargo.toml --out wheels --target-dir target/wheel
          manylinux: 2_28
      - name: Run the manual's examples on the wheel
        run: |
          python -m pip install wheels/*.whl --requirement xtask/python/requirements.txt
          python -m pytest crates/tiltyard-python/tests/test_manual.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.platform }}
          path: wheels
      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.platform }}
          path: command

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - uses: actions/download-artifact@v4
        with:
          pattern: command-*
          merge-multiple: true
          path: commands
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/* commands/*
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: pypa/gh-action-pypi-publish@release/v1
