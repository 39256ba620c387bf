//! The rules that safety rests on, by example, in memory and on a paused clock.

#![cfg(test)]

mod cleanup;
mod cleanup_races;
mod conflicts;
mod decisions;
mod kit;
mod steps;
