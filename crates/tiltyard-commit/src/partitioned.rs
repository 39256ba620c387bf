//! What the tables that make up a partitioned table say of themselves, in their names and their metadata.
//!
//! A partitioned table is a namespace. Its *anchor* is a table without rows, which has the schema, the specs and the
//! idempotency keys, and gets a version from every write. Each partition that a write changes is *stamped* with that
//! version, so a version of the anchor stands for one state of all partitions.

use std::collections::BTreeMap;

use tiltyard_format::Manifest;

use crate::Name;

/// The last part of an anchor's name.
pub const ANCHOR: &str = "__partitioned";
/// The last part of a partition's name.
pub const DATASET: &str = "dataset";

/// Begins all the keys below.
pub(crate) const PREFIX: &str = "tiltyard.partition.";
/// In an anchor: the id of the spec that new rows follow.
pub const CURRENT_SPEC: &str = "tiltyard.partition.current";
/// In an anchor, before an id: each spec that it has ever had.
pub const SPEC: &str = "tiltyard.partition.spec.";
/// In an anchor: the lowest field id that no partition can have used.
pub const NEXT_FIELD_ID: &str = "tiltyard.partition.next_field_id";
/// In an anchor, before a name: an index that every partition is to have.
pub const INDEX: &str = "tiltyard.partition.index.";
/// In an anchor: its drop has begun.
pub const DROPPING: &str = "tiltyard.partition.dropping";
/// In the stand-in for the anchor of a table that another program has partitioned.
pub const FOREIGN: &str = "tiltyard.partition.foreign";
/// In both: the properties of the catalog's rows for the last parts of its name, as a JSON list of objects.
pub const ROWS: &str = "tiltyard.partition.rows";
/// In a partition: the anchor's versions that first and last wrote to it.
pub(crate) const STAMP: &str = "tiltyard.partition.stamp";

/// The name of the anchor of the partitioned table `name`.
pub fn anchor_of(name: &Name) -> Name {
    name.child(ANCHOR)
}

/// The partitioned table whose anchor has this name.
pub fn table_of(anchor: &Name) -> Option<Name> {
    anchor.split_last().filter(|(_, last)| *last == ANCHOR).map(|(table, _)| table)
}

/// What users call the table of this name.
pub fn user_name(name: Name) -> Name {
    table_of(&name).unwrap_or(name)
}

/// Leaves out the partitions whose anchors are among `tables`, and so stand for them.
pub fn leave_out_partitions<T>(tables: &mut Vec<T>, name: impl Fn(&T) -> &Name) {
    let partitioned: Vec<Name> = tables.iter().filter_map(|table| table_of(name(table))).collect();
    tables.retain(|table| !partitioned.iter().any(|of| is_partition(name(table), of)));
}

/// Whether `name` is where a partition of the table `of` would be.
pub fn is_partition(name: &Name, of: &Name) -> bool {
    matches!(name.parts().strip_prefix(of.parts()), Some([spec, .., last]) if spec_id(spec).is_some() && last == DATASET)
}

/// The id of the spec whose partitions are in a namespace of this name.
pub fn spec_id(namespace: &str) -> Option<u32> {
    namespace.strip_prefix('v').filter(|digits| !digits.starts_with(['+', '0']))?.parse().ok()
}

/// Whether this is a version of an anchor.
pub fn is_anchor(manifest: &Manifest) -> bool {
    manifest.table_metadata.contains_key(CURRENT_SPEC)
}

/// The anchor's versions that first and last wrote to a partition.
pub fn stamp(manifest: &Manifest) -> Option<(u64, u64)> {
    let (first, last) = manifest.table_metadata.get(STAMP)?.split_once(' ')?;
    first.parse().ok().zip(last.parse().ok())
}

pub(crate) fn set_stamp(manifest: &mut Manifest, head: Option<&Manifest>, version: u64) {
    let first = head.map_or(version, |head| stamp(head).map_or(0, |(first, _)| first));
    manifest.table_metadata.insert(STAMP.into(), format!("{first} {version}"));
}

/// A restore rewinds no stamp, and frees the id of no spec or field.
pub(crate) fn keep_high_water_marks(restored: &mut Manifest, head: &Manifest) {
    if stamp(head) > stamp(restored) {
        restored.table_metadata.extend(entries(head).filter(|(key, _)| key == STAMP));
    }
    restored.table_metadata.extend(entries(head).filter(|(key, _)| key == NEXT_FIELD_ID || key.starts_with(SPEC)));
}

pub(crate) fn entries(manifest: &Manifest) -> impl Iterator<Item = (String, String)> {
    let own = manifest.table_metadata.iter().filter(|(key, _)| key.starts_with(PREFIX));
    own.map(|(key, value)| (key.clone(), value.clone()))
}

/// The properties in a value of [`ROWS`], outermost first.
pub fn rows(json: &str) -> Vec<BTreeMap<String, String>> {
    serde_json::from_str(json).unwrap_or_default()
}

/// Among the properties of a partitioned table's namespace: its columns.
pub const SCHEMA_PROPERTY: &str = "schema";
/// There too, before an id: each spec.
pub const SPEC_PROPERTY: &str = "partition_spec_v";
/// There too: which bytes a bucket hashes, which the specification leaves open.
pub const HASH_PROPERTY: (&str, &str) = ("tiltyard.bucket_encoding", "iceberg");
