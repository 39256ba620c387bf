//! Tests of the table layer through its public API.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a failed step fails the test")]

mod bad_input;
mod columns;
mod compaction;
mod damage;
mod distributed;
mod group;
mod index;
mod large_rows;
mod maintenance;
mod memory;
mod modifying;
mod old_tables;
mod pylance;
mod races;
mod reading;
mod redoing;
mod requests;
mod restaging;
mod sql;
mod support;
mod versions;
