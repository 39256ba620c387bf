//! Runs the real `tiltyard` binary.
#![cfg(test)]

mod backups;
mod bad_input;
mod beside_pylance;
mod catalogs;
#[cfg(unix)]
mod clouds;
mod commands;
mod exactly_once;
mod formats;
mod half_transactions;
mod held_up;
#[cfg(target_os = "linux")]
mod large_rows;
mod loading;
mod long_jobs;
mod lost_commits;
mod maintenance;
#[cfg(unix)]
mod manual;
#[cfg(target_os = "linux")]
mod mounted_buckets;
mod names;
#[cfg(unix)]
mod older_clients;
mod partitions;
#[cfg(target_os = "linux")]
mod postgres;
mod process;
mod races;
mod releases;
mod serve;
mod shell;
mod storage;
mod waiting;
