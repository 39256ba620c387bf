//! The real commit code over faulty storage.

#![cfg(test)]

mod buckets;
mod disks;
mod displaced;
mod double_faults;
mod engine;
mod histories;
mod kit;
mod layers;
mod lives;
mod outcomes;
mod races;

mod stale;
mod stores;
mod terms;
mod waiting;
