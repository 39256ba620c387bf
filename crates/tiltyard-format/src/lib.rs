//! The bytes of a Lance table's metadata. No I/O, no Arrow.
//!
//! ```
//! use tiltyard_format::{Fragment, Manifest, Naming, Schema, pb};
//!
//! let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
//! let file = pb::DataFile { path: "a.lance".into(), fields: vec![0], ..Default::default() };
//!
//! let mut manifest = Manifest::new(Schema::new(vec![id], Default::default()), "2.2");
//! manifest.fragments.push(&Fragment::new(vec![file], 10));
//!
//! let read = Manifest::decode(manifest.encode()?)?;
//! assert_eq!(read.fragments.len(), 1);
//! assert_eq!(Naming::V2.file_name(read.version), "18446744073709551614.manifest");
//! # Ok::<(), tiltyard_format::Error>(())
//! ```
//!
//! A manifest grows with its table, so [`Fragments`] stay encoded and are spliced into the next version. That is fast,
//! and it keeps the fields that this crate does not know. [`Manifest`], [`Schema`] and [`Index`] keep theirs too.

#![warn(clippy::disallowed_methods)]

mod defects;
mod error;
pub mod flags;
mod fragment;
mod index;
mod lineage;
mod manifest;
pub mod names;
mod pieces;
mod schema;
mod shallow_clone;
mod wire;

/// The protobuf messages. They gain fields and variants as Lance does, so end struct literals with
/// `..Default::default()`, and matches with a wildcard.
#[expect(missing_docs, reason = "generated")]
pub mod pb {
    include!("generated.rs");
}

pub use error::{Error, Result};
pub use fragment::{Fragment, Fragments};
pub use index::Index;
pub use lineage::{Lineage, Runs};
pub use manifest::{MAX_MANIFEST_BYTES, Manifest, WRITER_NAME};
pub use names::Naming;
pub use schema::Schema;
