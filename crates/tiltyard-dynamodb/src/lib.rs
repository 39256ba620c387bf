#![doc = include_str!("../README.md")]
//!
//! | To | Use |
//! |-|-|
//! | connect | [`DynamoStore::new`], [`DynamoStore::from_env`], [`DynamoStore::with_s3_credentials`] |
//! | set up the DynamoDB table | [`DynamoStore::create_table`] |
//! | commit through it | [`tiltyard_commit::StoreHandler`] |

mod claims;
mod connect;
mod item;
mod request;
mod schema;
mod store;
mod vacancy;

pub use aws_sdk_dynamodb;
pub use store::DynamoStore;

/// Compiles the examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/stores.md")]
struct Manual;
