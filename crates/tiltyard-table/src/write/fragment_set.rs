//! Rows that a worker has written and someone else will commit.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tiltyard_commit::{Error, Result, Snapshot, StagedFiles};
use tiltyard_format::{Fragment, Schema, pb};
use tiltyard_partition::{Partition, Spec};

use super::draft::{Content, Draft};
use super::input::{Input, Required, Written};
use super::partitioned::layout_of;
use super::{Rows, Scratch, WriteOptions, check_writable};
use crate::schema::TableSchema;
use crate::view::View;

/// Data files in a table's directory that no version names yet, from
/// [`Dataset::write_fragments`](crate::Dataset::write_fragments).
///
/// Send it to the process that commits, as bytes or through serde, where it is a string. Commit it with
/// [`Change::append_fragments`](crate::Change::append_fragments) within six days, since cleanup removes older unreferenced
/// files. A second commit of it is refused.
#[derive(Debug, Clone)]
pub struct FragmentSet {
    pub(super) written: Written,
    pub(super) started: SystemTime,
    /// For a partitioned table: the spec, and the partition that each fragment is in.
    pub(super) partitions: Option<(Spec, Vec<Partition>)>,
}

#[derive(Message)]
struct Wire {
    #[prost(message, repeated, tag = "1")]
    fields: Vec<pb::Field>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    schema_metadata: BTreeMap<String, Vec<u8>>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    fragments: Vec<Bytes>,
    #[prost(uint64, tag = "4")]
    started_seconds: u64,
    /// JSON, or empty.
    #[prost(string, tag = "5")]
    partitions: String,
    /// Last, so that bytes cut short at any point lack it.
    #[prost(string, tag = "15")]
    file_version: String,
}

impl FragmentSet {
    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.written.rows()
    }

    /// The fragments, which get their ids when they are committed.
    pub fn fragments(&self) -> &[Fragment] {
        &self.written.fragments
    }

    pub(super) fn first_file(&self) -> Result<Option<String>> {
        let Some(first) = self.fragments().first() else { return Ok(None) };
        Ok(first.decode()?.files.into_iter().next().map(|file| file.path))
    }

    /// The set as bytes, which later releases of Tiltyard read too.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Schema { fields, metadata, .. } = self.written.schema.to_manifest();
        let wire = Wire {
            fields,
            schema_metadata: metadata,
            fragments: self.written.fragments.iter().map(|fragment| fragment.as_bytes().clone()).collect(),
            started_seconds: self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            partitions: self.partitions.iter().map(|partitions| serde_json::json!(partitions).to_string()).collect(),
            file_version: self.written.version.to_string(),
        };
        wire.encode_to_vec()
    }

    /// The reverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let decode = || -> Result<Self, Box<dyn std::error::Error>> {
            let wire = Wire::decode(bytes)?;
            let written = Written {
                version: wire.file_version.parse().map_err(|_| "its data file version is missing or unknown")?,
                schema: TableSchema::from_manifest(&Schema::new(wire.fields, wire.schema_metadata))?,
                fragments: wire.fragments.into_iter().map(Fragment::from_bytes).collect::<Result<_, _>>()?,
            };
            let started = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(wire.started_seconds));
            let partitions =
                (!wire.partitions.is_empty()).then(|| serde_json::from_str(&wire.partitions)).transpose()?;
            Ok(Self { written, started: started.ok_or("its time is out of range")?, partitions })
        };
        decode().map_err(|cause| Error::invalid_input(format!("these bytes are not a fragment set: {cause}")))
    }
}

pub(crate) async fn write_fragments(snapshot: &Snapshot, view: View, rows: Rows) -> Result<FragmentSet> {
    check_writable(view.storage(), snapshot)?;
    let started = view.storage().env().clock().now();
    let files = StagedFiles::new(view.storage());
    let mut scratch = Scratch::new(&files);
    let write = async {
        let options = WriteOptions::default();
        let layout = layout_of(view.storage(), Some(snapshot))?;
        let mut draft = Draft::new(Content::new(view, layout), &mut scratch, &options);
        let written = Input::from(rows).write(&mut draft, Required::NotNullable).await?;
        let partitions = draft.routes_of(&written.fragments)?;
        scratch.upload().await?;
        Ok(FragmentSet { written, started, partitions })
    };
    files.unless_failed(write.await).await
}

impl Serialize for FragmentSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(self.to_bytes()))
    }
}

impl<'de> Deserialize<'de> for FragmentSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        Self::from_bytes(&bytes).map_err(D::Error::custom)
    }
}
