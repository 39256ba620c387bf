name: Scheduled

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # What takes too long for every change.
  slow:
    name: cargo xtask ${{ matrix.task }}
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        task:
          # Each run tries seeds that no earlier one has.
          - simulate --seeds 100000 --start ${{ github.run_number }}00000
          - model
          - mutants --jobs 2
          - fuzz --seconds 1200
          - package
          - wheel
          - test --release --opt-in opt_in
    steps:
      - uses: actions/checkout@v4
        with:
          # An opt-in test builds an earlier release.
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: cargo xtask ${{ matrix.task }}
      - if: failure() && startsWith(matrix.task, 'fuzz')
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-findings
          path: target/xtask/fuzz/findings
