//! Runs the real `tiltyard` binary.
#![cfg(test)]

mod bad_input;
mod beside_pylance;
mod catalogs;
mod commands;
mod formats;
mod maintenance;
#[cfg(unix)]
mod manual;
#[cfg(target_os = "linux")]
mod mounted_buckets;
mod process;
mod races;
mod releases;
mod serve;
mod shell;
mod storage;
mod waiting;
