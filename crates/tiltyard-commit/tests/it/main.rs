//! The real commit code over faulty storage.

#![cfg(test)]

mod buckets;
mod disks;
mod double_faults;
mod histories;
mod kit;
mod outcomes;
mod races;
mod stale;
mod stores;
mod terms;
