//! Segmented indices on a table. Their files are the business of `tiltyard-index`.
//!
//! | Job | Modules |
//! |-|-|
//! | What users call | [`manage`], [`definition`], [`job`] |
//! | Building | [`upkeep`], [`build`], [`remap`], [`carry`] |
//! | Committing | [`segment`], [`publish`] |
//! | Choosing segments and keys | [`inventory`], [`query`], [`keys`] |
//! | Reading | [`search`], [`vectors`], [`cache`], [`files`], [`inspect`] |

mod build;
mod cache;
mod carry;
mod definition;
mod files;
mod inspect;
mod inventory;
mod job;
mod keys;
mod manage;
mod partitioned;
mod publish;
mod query;
mod remap;
mod search;
mod segment;
mod upkeep;
mod vectors;

pub(crate) use cache::Cache;
pub(crate) use carry::Carried;
pub use definition::{BTree, IndexKind, NewIndex, VectorModel};
pub(crate) use inspect::{coverage, verify};
pub use inventory::{IndexSummary, SegmentSummary};
pub use job::IndexJob;
pub(crate) use partitioned::{lacking, recipe_metric};
pub use publish::Indexed;
pub(crate) use remap::Remapper;
pub use search::IndexSearch;
pub(crate) use search::{Hits, by_filter, by_keys};
pub use segment::Segment;
pub(crate) use upkeep::behind;
pub(crate) use vectors::VectorIndex;
