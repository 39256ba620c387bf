//! Runs the real `tiltyard` binary.
#![cfg(test)]

mod bad_input;
mod beside_pylance;
mod catalogs;
mod commands;
mod formats;
#[cfg(target_os = "linux")]
mod large_rows;
mod long_jobs;
mod maintenance;
#[cfg(unix)]
mod manual;
mod process;
mod races;
mod releases;
mod serve;
mod shell;
mod storage;
