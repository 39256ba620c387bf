#![doc = include_str!("../README.md")]

mod pool;
mod schema;
mod settings;
mod store;

pub use store::PostgresStore;
