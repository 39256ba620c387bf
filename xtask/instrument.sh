#!/bin/sh
# Wraps rustc for `cargo xtask fuzz`. Cargo applies it to the workspace's crates only, so dependencies are not rebuilt.
exec "$@" -Copt-level=2 -Coverflow-checks=on -Cpasses=sancov-module \
  -Cllvm-args=-sanitizer-coverage-level=3 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
  -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares
