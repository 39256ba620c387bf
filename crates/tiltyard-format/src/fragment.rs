//! Fragments, kept as their encoded bytes.

use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;
use prost::Message;

use crate::pieces::SHARED_BYTES;
use crate::{Result, pb, wire};

const ID: u32 = 1;
const FILES: u32 = 2;
const DELETION_FILE: u32 = 3;
const PHYSICAL_ROWS: u32 = 4;

/// The number of the manifest's field that lists fragments.
pub(crate) const MANIFEST_FIELD: u32 = 2;

/// One encoded [`pb::DataFragment`]. Edits leave every other field as it was, known or not.
#[derive(Clone, PartialEq, Eq)]
pub struct Fragment {
    id: u64,
    bytes: Bytes,
}

impl Fragment {
    /// A new fragment. It gets its id when it is committed.
    pub fn new(files: Vec<pb::DataFile>, physical_rows: u64) -> Self {
        Self::from(&pb::DataFragment { files, physical_rows, ..Default::default() })
    }

    /// The reverse of [`Self::as_bytes`].
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        Ok(Self { id: pb::DataFragment::decode(&*bytes)?.id, bytes })
    }

    /// The encoded message.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The fragment's id within its table.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// All the fields that this crate knows.
    pub fn decode(&self) -> Result<pb::DataFragment> {
        Ok(pb::DataFragment::decode(&*self.bytes)?)
    }

    /// The recorded number of rows, deleted ones included, or 0. See [`crate::Manifest::has_reliable_row_counts`].
    pub fn physical_rows(&self) -> Result<u64> {
        Ok(wire::find(&self.bytes, PHYSICAL_ROWS)?.map_or(0, |record| record.value))
    }

    /// Where the fragment's deleted rows are listed, if it has any.
    pub fn deletion_file(&self) -> Result<Option<pb::DeletionFile>> {
        let record = wire::find(&self.bytes, DELETION_FILE)?;
        Ok(record.map(|record| pb::DeletionFile::decode(&self.bytes[record.payload])).transpose()?)
    }

    /// The same fragment under another id.
    pub fn with_id(&self, id: u64) -> Result<Self> {
        Ok(Self { id, ..self.replace(ID, &wire::varint_field(ID, id))? })
    }

    /// The same fragment with another recorded number of rows.
    pub fn with_physical_rows(&self, rows: u64) -> Result<Self> {
        self.replace(PHYSICAL_ROWS, &wire::varint_field(PHYSICAL_ROWS, rows))
    }

    /// The same fragment with another list of deleted rows.
    pub fn with_deletion_file(&self, file: &pb::DeletionFile) -> Result<Self> {
        self.replace(DELETION_FILE, &wire::bytes_field(DELETION_FILE, &file.encode_to_vec()))
    }

    /// The same fragment with one more data file.
    pub fn with_file(&self, file: &pb::DataFile) -> Result<Self> {
        let mut files = wire::filter(&self.bytes, |record| Ok(record.number == FILES))?;
        wire::put_bytes(&mut files, FILES, &file.encode_to_vec());
        self.replace(FILES, &files)
    }

    /// The same fragment with only the data files that `keep` accepts.
    pub fn retain_files(&self, mut keep: impl FnMut(&pb::DataFile) -> bool) -> Result<Self> {
        let kept = wire::filter(&self.bytes, |record| {
            Ok(record.number != FILES || keep(&pb::DataFile::decode(&self.bytes[record.payload.clone()])?))
        })?;
        Ok(Self { id: self.id, bytes: kept.into() })
    }

    pub(crate) fn replace(&self, number: u32, replacement: &[u8]) -> Result<Self> {
        Ok(Self { id: self.id, bytes: wire::replace(&self.bytes, number, replacement)?.into() })
    }
}

impl From<&pb::DataFragment> for Fragment {
    fn from(fragment: &pb::DataFragment) -> Self {
        Self { id: fragment.id, bytes: fragment.encode_to_vec().into() }
    }
}

impl fmt::Debug for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fragment").field(&self.decode()).finish()
    }
}

/// A manifest's fragments. Cloning it and adding to it cost the same however many there are.
#[derive(Clone, Default)]
pub struct Fragments {
    /// Each run is a sequence of whole manifest fields, whose framing and ids have been checked.
    runs: Vec<Bytes>,
    len: usize,
    max_id: Option<u64>,
    /// Some id does not exceed all those before it.
    is_unordered: bool,
}

impl Fragments {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The highest id present.
    pub fn max_id(&self) -> Option<u64> {
        self.max_id
    }

    /// Every fragment in order, still encoded.
    pub fn iter(&self) -> impl Iterator<Item = Fragment> + Send + '_ {
        self.runs.iter().flat_map(fragments_of)
    }

    /// Those that `other` does not have, byte for byte. Where one list has only grown into the other, as with an append,
    /// no more than the difference is looked into.
    pub fn not_in(&self, other: &Self) -> Vec<Fragment> {
        if let ([ours], [theirs]) = (&self.runs[..], &other.runs[..]) {
            if theirs.starts_with(ours) {
                return Vec::new();
            }
            if ours.starts_with(theirs) && !self.is_unordered {
                return fragments_of(&ours.slice(theirs.len()..)).collect();
            }
        }
        let known: HashSet<Bytes> = other.iter().map(|fragment| fragment.bytes).collect();
        self.iter().filter(|fragment| !known.contains(&fragment.bytes)).collect()
    }

    /// The fragment with this id, found by a linear search.
    pub fn get(&self, id: u64) -> Option<Fragment> {
        self.iter().find(|fragment| fragment.id == id)
    }

    /// Adds a fragment at the end. Lance expects ids to ascend.
    pub fn push(&mut self, fragment: &Fragment) {
        self.extend([fragment.clone()]);
    }

    /// Takes over the fragments that `message` lists from `start` on, and returns where they end.
    pub(crate) fn adopt_run(&mut self, message: &Bytes, start: usize) -> Result<usize> {
        let mut end = start;
        while end < message.len() {
            let record = wire::record_at(message, end)?;
            if record.number != MANIFEST_FIELD {
                break;
            }
            self.count(id_of(&message[record.payload])?);
            end = record.whole.end;
        }
        self.runs.push(message.slice(start..end));
        Ok(end)
    }

    /// An id that two fragments have. It costs nothing while ids ascend, as they should.
    pub(crate) fn repeated_id(&self) -> Option<u64> {
        let mut seen = HashSet::new();
        self.is_unordered.then(|| self.iter().map(|fragment| fragment.id).find(|id| !seen.insert(*id)))?
    }

    pub(crate) fn runs(&self) -> &[Bytes] {
        &self.runs
    }

    fn count(&mut self, id: u64) {
        self.len += 1;
        self.is_unordered |= Some(id) <= self.max_id;
        self.max_id = self.max_id.max(Some(id));
    }
}

fn fragments_of(run: &Bytes) -> impl Iterator<Item = Fragment> + Send + '_ {
    wire::records(run).flatten().map(|record| {
        let bytes = run.slice(record.payload);
        Fragment { id: id_of(&bytes).unwrap_or_default(), bytes }
    })
}

fn id_of(fragment: &[u8]) -> Result<u64> {
    Ok(wire::find(fragment, ID)?.map_or(0, |record| record.value))
}

impl Extend<Fragment> for Fragments {
    fn extend<I: IntoIterator<Item = Fragment>>(&mut self, fragments: I) {
        // A short run is continued, or a writer's runs would grow as numerous as its appends.
        let mut run = self.runs.pop_if(|last| last.len() < SHARED_BYTES).map(Vec::from).unwrap_or_default();
        for fragment in fragments {
            wire::put_bytes(&mut run, MANIFEST_FIELD, &fragment.bytes);
            self.count(fragment.id);
        }
        self.runs.push(run.into_boxed_slice().into());
    }
}

impl FromIterator<Fragment> for Fragments {
    fn from_iter<I: IntoIterator<Item = Fragment>>(fragments: I) -> Self {
        let mut all = Self::default();
        all.extend(fragments);
        all
    }
}

impl fmt::Debug for Fragments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fragments").field("len", &self.len).field("max_id", &self.max_id).finish()
    }
}
