//! The format crate against its own output, bytes from a later writer, and damage.

mod lineage;
mod manifest;
mod names;
