//! A segment that has been built and not yet committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::{Fragment, Index, Manifest, pb};

use super::files::Directory;
use super::inventory::fragments_among;
use crate::fragment::deleted_rows;
use crate::view::View;

/// A piece of an index whose files are in a table's directory, but which no version names yet.
///
/// Send it to the process that commits, as bytes or through serde, where it is a string. Commit it with
/// [`Dataset::commit_segments`](crate::Dataset::commit_segments) within six days: cleanup removes older strays.
#[derive(Debug, Clone)]
pub struct Segment {
    pub(super) index: Index,
    /// The indexed fields, as they were.
    fields: Vec<pb::Field>,
    /// For each covered fragment, the names of the data files that held those fields. Data files never change, so the
    /// segment is right for a fragment as long as these are the same, whatever was committed in between.
    sources: BTreeMap<u32, String>,
    /// The addresses of deleted rows that another program's builder left out. A restore can bring them back.
    omitted: RoaringTreemap,
}

#[derive(Message)]
struct Wire {
    #[prost(message, repeated, tag = "1")]
    fields: Vec<pb::Field>,
    #[prost(btree_map = "uint32, string", tag = "2")]
    sources: BTreeMap<u32, String>,
    #[prost(bytes = "vec", tag = "3")]
    omitted: Vec<u8>,
    /// Last, so that bytes cut short at any point lack it.
    #[prost(bytes = "bytes", tag = "15")]
    index: Bytes,
}

impl Segment {
    /// `index` describes the data of `view`.
    pub(super) fn new(view: &View, index: Index) -> Result<Self> {
        let manifest = view.manifest();
        let lacking = |what: String| {
            let (name, version) = (index.name(), manifest.version);
            Error::invalid_input(format!("a segment of `{name}` names {what}, which version {version} does not have"))
        };
        let metadata = index.metadata();
        let field = |id: &i32| manifest.schema.field(*id).cloned().ok_or_else(|| lacking(format!("field {id}")));
        let fields = metadata.fields.iter().map(field).collect::<Result<Vec<_>>>()?;
        let coverage = Self::check(&index)?;
        let sources = sources(manifest, &coverage, &fields)?;
        if let Some(id) = coverage.iter().find(|id| !sources.contains_key(id)) {
            return Err(lacking(format!("fragment {id}")));
        }
        Ok(Self { index, fields, sources, omitted: RoaringTreemap::new() })
    }

    /// `index` describes the live rows of `view`.
    pub(super) async fn adopt(view: &View, index: Index) -> Result<Self> {
        let segment = Self::new(view, index)?;
        let mut omitted = Vec::new();
        for (id, fragment) in fragments_among(view.manifest(), &segment.fragments().collect()) {
            omitted.push((id, Arc::unwrap_or_clone(deleted_rows(view, &fragment).await?)));
        }
        omitted.retain(|(_, rows)| !rows.is_empty());
        Ok(Self { omitted: RoaringTreemap::from_bitmaps(omitted), ..segment })
    }

    /// The coverage of `index`, if it has all that a new segment needs.
    fn check(index: &Index) -> Result<RoaringBitmap> {
        check_name(index.name())?;
        let needs = |what: &str| Error::invalid_input(format!("a segment of `{}` needs {what}", index.name()));
        index.uuid().map_err(|_| needs("a UUID"))?;
        if index.metadata().fields.is_empty() || index.metadata().index_details.is_none() {
            return Err(needs("its fields and its index details"));
        }
        if !index.metadata().covering_fields.is_empty() || index.metadata().base_id.is_some() {
            let name = index.name();
            return Err(Error::unsupported(format!("a segment of `{name}` has covering fields or a base path")));
        }
        index.coverage().ok().flatten().ok_or_else(|| needs("a fragment bitmap"))
    }

    /// The name of the index that it is a part of.
    pub fn name(&self) -> &str {
        self.index.name()
    }

    /// The fragments that it was built for, ascending.
    pub fn fragments(&self) -> impl Iterator<Item = u32> + '_ {
        self.sources.keys().copied()
    }

    /// The segment as bytes, which later releases of Tiltyard read too.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { index, fields, sources, omitted } = self.clone();
        let mut wire = Wire { fields, sources, omitted: Vec::new(), index: index.as_bytes().clone() };
        // Writing to memory cannot fail.
        let _ = omitted.serialize_into(&mut wire.omitted);
        wire.encode_to_vec()
    }

    /// The reverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let decode = || -> Result<Self, Box<dyn std::error::Error>> {
            let Wire { fields, sources, omitted, index } = Wire::decode(bytes)?;
            let index = Index::from_bytes(index)?;
            if fields.is_empty() || !Self::check(&index)?.iter().eq(sources.keys().copied()) {
                return Err("its parts do not agree".into());
            }
            Ok(Self { index, fields, sources, omitted: RoaringTreemap::deserialize_from(omitted.as_slice())? })
        };
        decode().map_err(|cause| Error::invalid_input(format!("these bytes are not an index segment: {cause}")))
    }

    pub(super) fn built_on(&self) -> u64 {
        self.index.metadata().dataset_version
    }

    pub(super) fn started(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.index.metadata().created_at?))
    }

    /// The fragments of `view` that the segment is right for, or `None` if an indexed column is gone.
    pub(super) async fn valid_in(&self, view: &View) -> Result<Option<RoaringBitmap>> {
        let manifest = view.manifest();
        let is_kept =
            |was: &pb::Field| manifest.schema.field(was.id).is_some_and(|is| is.logical_type == was.logical_type);
        if !self.fields.iter().all(is_kept) {
            return Ok(None);
        }
        let now = sources(manifest, &self.fragments().collect(), &self.fields)?;
        let is_unchanged = |id: &u32| now.get(id) == self.sources.get(id);
        let mut valid: RoaringBitmap = self.fragments().filter(is_unchanged).collect();
        // With no data file in common, only its name says that a field id still stands for the same column.
        let is_renamed = |was: &pb::Field| manifest.schema.field(was.id).is_some_and(|is| is.name != was.name);
        if valid.is_empty() && self.fields.iter().any(is_renamed) {
            return Ok(None);
        }
        let omitted: BTreeMap<_, _> = self.omitted.bitmaps().filter(|(id, _)| valid.contains(*id)).collect();
        for (id, fragment) in fragments_among(manifest, &omitted.keys().collect()) {
            let deleted = deleted_rows(view, &fragment).await?;
            if omitted.get(&id).is_some_and(|omitted| !omitted.is_subset(&deleted)) {
                valid.remove(id);
            }
        }
        Ok(Some(valid))
    }

    /// Makes sure that the segment's files are in `table`, whole.
    pub(super) async fn check_files(&self, table: &Storage) -> Result<()> {
        let directory = Directory::of(table, &self.index)?.storage;
        let missing = |what: String| {
            let name = self.name();
            Error::invalid_input(format!(
                "a segment of `{name}` lacks {what}: was it built for another table, or cleaned up?"
            ))
        };
        let listed = &self.index.metadata().files;
        if listed.is_empty() && directory.list(directory.root()).await?.is_empty() {
            return Err(missing(format!("its directory {directory}")));
        }
        for file in listed {
            let path = directory.path(&file.path)?;
            if directory.head(&path).await?.is_none_or(|found| found.size != file.size_bytes) {
                return Err(missing(format!("the {} bytes of {}", file.size_bytes, directory.describe(&path))));
            }
        }
        Ok(())
    }
}

impl Serialize for Segment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(self.to_bytes()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Segment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Self::from_bytes(&bytes).map_err(serde::de::Error::custom)
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let fault = match name {
        "" => "it is empty",
        _ if name.starts_with("__lance_") => "Lance reserves it",
        _ if name.contains(char::is_control) => "it has a control character",
        _ => return Ok(()),
    };
    Err(Error::invalid_input(format!("an index cannot be named {name:?}: {fault}")))
}

/// For each of `fragments` that exists, the data files that hold `fields`, one per line.
fn sources(manifest: &Manifest, fragments: &RoaringBitmap, fields: &[pb::Field]) -> Result<BTreeMap<u32, String>> {
    // Data files list leaves, so an index on a list or struct depends on the fields below it.
    let fields = manifest.schema.with_descendants(fields.iter().map(|field| field.id));
    let source = |(id, fragment): (u32, Fragment)| {
        let files =
            fragment.decode()?.files.into_iter().filter(|file| file.fields.iter().any(|id| fields.contains(id)));
        Ok((id, files.map(|file| file.path).collect::<Vec<_>>().join("\n")))
    };
    fragments_among(manifest, fragments).into_iter().map(source).collect()
}
