//! The manifest file: an index section, a transaction, the manifest message and a footer.

use std::collections::BTreeMap;
use std::slice;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message;
use roaring::RoaringBitmap;

use crate::pieces::Pieces;
use crate::{Error, Fragments, Index, Result, Schema, flags, fragment, pb, schema, wire};

/// The largest manifest file that is read or written. Ten million fragments fit.
pub const MAX_MANIFEST_BYTES: u64 = 1 << 31;

/// The library name in the manifests that Tiltyard writes.
pub const WRITER_NAME: &str = "tiltyard";

pub(crate) const LEGACY_FILE_VERSION: &str = "0.1";

const MAGIC: &[u8; 4] = b"LANC";
const FOOTER_BYTES: usize = 16;
const TRANSACTION_UUID_FIELD: u32 = 2;
/// The first Lance release whose index bitmaps are right.
const FIRST_SOUND_COVERAGE: [u64; 3] = [0, 8, 15];

/// One version of a table.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// Counts from 1.
    pub version: u64,
    /// The columns.
    pub schema: Schema,
    /// The rows.
    pub fragments: Fragments,
    /// Every segment of every index.
    pub indices: Vec<Index>,
    /// When the version was committed, by its writer's clock.
    pub timestamp: Option<SystemTime>,
    /// What a reader must understand. See [`crate::flags`].
    pub reader_flags: u64,
    /// What a writer must understand.
    pub writer_flags: u64,
    /// The highest fragment id that the table has ever handed out.
    pub max_fragment_id: Option<u64>,
    /// The highest field id that the table has ever handed out, in tables that record it.
    pub max_allocated_field_id: Option<i32>,
    /// The next stable row id, in tables that have them.
    pub next_row_id: u64,
    /// The format of the data files. Absent in old tables.
    pub data_format: Option<pb::DataFormat>,
    /// Settings that writers act on.
    pub config: BTreeMap<String, String>,
    /// Notes about the table, which survive an overwrite.
    pub table_metadata: BTreeMap<String, String>,
    /// The places outside the table that some of its files are in.
    pub base_paths: Vec<pb::BasePath>,
    /// The branch that this version is on, unless that is the main one.
    pub branch: Option<String>,
    /// The program that wrote this version. Absent in old tables.
    pub writer: Option<pb::WriterVersion>,
    /// The name of the transaction's record within `_transactions/`, or empty.
    pub transaction_file: String,
    /// The encoded [`pb::Transaction`] that made this version, if the file holds it.
    pub inline_transaction: Option<Bytes>,
    /// The encoded fields that we do not interpret.
    pub(crate) carried: Bytes,
}

impl Manifest {
    /// Version 1 of an empty table whose data files are of `file_version`, such as `2.2`.
    pub fn new(schema: Schema, file_version: &str) -> Self {
        let data_format = pb::DataFormat { file_format: "lance".into(), version: file_version.into() };
        let header = pb::Manifest { version: 1, data_format: Some(data_format), ..Default::default() };
        Self::assemble(header, schema, Fragments::default(), Vec::new())
    }

    /// Parses a whole manifest file. Fragments are checked for their framing only, and share `file`'s memory.
    pub fn decode(file: Bytes) -> Result<Self> {
        let (body, offset) = split_footer(&file)?;
        let message = section(&body, offset, "manifest")?;
        if offset.checked_add(4 + message.len() as u64) != Some(body.len() as u64) {
            return Err(Error::corrupt("the manifest does not end where the footer starts"));
        }

        let (mut schema, mut fragments) = (Schema::default(), Fragments::default());
        let (mut header, mut carried) = (pb::Manifest::default(), Vec::new());
        let mut position = 0;
        while position < message.len() {
            let record = wire::record_at(&message, position)?;
            position = record.whole.end;
            match record.number {
                schema::MANIFEST_FIELD => schema.decode_field(&message[record.payload])?,
                fragment::MANIFEST_FIELD => position = fragments.adopt_run(&message, record.whole.start)?,
                3..=16 | 18..=21 | 23 | 24 => header.merge(&message[record.whole])?,
                _ => carried.extend_from_slice(&message[record.whole]),
            }
        }
        if header.version == 0 {
            return Err(Error::corrupt("the manifest has no version number"));
        }
        schema.metadata = std::mem::take(&mut header.schema_metadata);

        let indices = header.index_section.map(|offset| decode_indices(&body, offset)).transpose()?;
        // A damaged transaction hinders only the writers that must rebase across it.
        let transaction_offset = header.transaction_section.or(header.old_transaction_section);
        let inline_transaction = transaction_offset.and_then(|offset| section(&body, offset, "transaction").ok());
        Ok(Self {
            indices: indices.unwrap_or_default(),
            inline_transaction,
            ..Self::assemble(header, schema, fragments, carried)
        })
    }

    fn assemble(header: pb::Manifest, schema: Schema, fragments: Fragments, carried: Vec<u8>) -> Self {
        Self {
            version: header.version,
            schema,
            indices: Vec::new(),
            timestamp: header.timestamp.and_then(|time| {
                let since_epoch = Duration::from_secs(time.seconds.try_into().ok()?)
                    .checked_add(Duration::from_nanos(time.nanos.try_into().ok()?))?;
                SystemTime::UNIX_EPOCH.checked_add(since_epoch)
            }),
            reader_flags: header.reader_feature_flags,
            writer_flags: header.writer_feature_flags,
            max_fragment_id: header.max_fragment_id.map(u64::from).max(fragments.max_id()),
            fragments,
            max_allocated_field_id: header.max_allocated_field_id,
            next_row_id: header.next_row_id,
            data_format: header.data_format,
            config: header.config,
            table_metadata: header.table_metadata,
            base_paths: header.base_paths,
            branch: header.branch,
            writer: header.writer_version,
            transaction_file: header.transaction_file,
            inline_transaction: None,
            carried: carried.into(),
        }
    }

    /// The whole manifest file.
    pub fn encode(&self) -> Result<Bytes> {
        let pieces = self.pieces()?;
        Ok(if let [whole] = pieces.as_slice() { whole.clone() } else { pieces.concat().into() })
    }

    /// The file in pieces, and what [`Self::decode`] makes of it. Most fragments are neither copied nor read for this,
    /// so it costs about the same however many there are.
    pub fn into_stored(mut self) -> Result<(Vec<Bytes>, Self)> {
        let pieces = self.pieces()?;
        let fragments = std::mem::take(&mut self.fragments);
        self.max_fragment_id = self.max_fragment_id.max(fragments.max_id());
        Ok((pieces, Self { fragments, ..Self::decode(self.encode()?)? }))
    }

    fn pieces(&self) -> Result<Vec<Bytes>> {
        let mut file = Pieces::default();
        let mut header = self.header()?;
        if !self.indices.is_empty() {
            let entries = self.indices.iter().flat_map(|index| wire::bytes_field(1, index.as_bytes())).collect();
            header.index_section = Some(put_section(&mut file, &[entries])?);
        }
        if let Some(transaction) = &self.inline_transaction {
            header.transaction_section = Some(put_section(&mut file, slice::from_ref(transaction))?);
        }

        let mut parts = vec![self.schema.encode_fields().into()];
        parts.extend_from_slice(self.fragments.runs());
        parts.extend([header.encode_to_vec().into(), self.carried.clone()]);

        let offset = put_section(&mut file, &parts)?;
        file.copy(&offset.to_le_bytes());
        file.copy(&[0, 0, 2, 0]);
        file.copy(MAGIC);
        Ok(file.finish())
    }

    fn header(&self) -> Result<pb::Manifest> {
        let max_fragment_id = self.max_fragment_id.max(self.fragments.max_id()).map(u32::try_from).transpose();
        Ok(pb::Manifest {
            version: self.version,
            schema_metadata: self.schema.metadata.clone(),
            timestamp: self.timestamp.map(Into::into),
            reader_feature_flags: self.reader_flags,
            writer_feature_flags: self.writer_flags,
            max_fragment_id: max_fragment_id
                .map_err(|_| Error::Unsupported("the table has used up its 32-bit fragment ids".into()))?,
            transaction_file: self.transaction_file.clone(),
            writer_version: self.writer.clone(),
            next_row_id: self.next_row_id,
            data_format: self.data_format.clone(),
            config: self.config.clone(),
            table_metadata: self.table_metadata.clone(),
            base_paths: self.base_paths.clone(),
            branch: self.branch.clone(),
            max_allocated_field_id: self.max_allocated_field_id,
            ..Default::default()
        })
    }

    /// The id of the transaction that made this version, from the inline record or the record's file name.
    pub fn transaction_id(&self) -> Option<&str> {
        let inline = self.inline_transaction.as_ref().and_then(|transaction| {
            let record = wire::find(transaction, TRANSACTION_UUID_FIELD).ok()??;
            std::str::from_utf8(&transaction[record.payload]).ok()
        });
        inline.or_else(|| Some(self.transaction_file.strip_suffix(".txn")?.split_once('-')?.1))
    }

    /// The version of the table's data files: `0.1` for the legacy format, else such as `2.2`.
    pub fn file_version(&self) -> Result<String> {
        // Lance 0.16 named the legacy format whatever the files were.
        if let Some(format) = self.data_format.as_ref().filter(|format| format.version != LEGACY_FILE_VERSION) {
            return Ok(format.version.clone());
        }
        let first = self.fragments.iter().next().map(|fragment| fragment.decode()).transpose()?;
        let file = first.as_ref().and_then(|fragment| fragment.files.first());
        Ok(file.map_or(LEGACY_FILE_VERSION.into(), version_of))
    }

    /// The ids of the fragments that some index covers or, where its coverage is not known, may cover.
    pub fn indexed_fragments(&self) -> Result<RoaringBitmap> {
        let mut covered = RoaringBitmap::new();
        if self.indices.iter().all(Index::is_system) {
            return Ok(covered);
        }
        let live: RoaringBitmap =
            self.fragments.iter().filter_map(|fragment| u32::try_from(fragment.id()).ok()).collect();
        // The record of a deferred remap lists fragments that the indices answer for, but do not list yet.
        for segment in &self.indices {
            match segment.coverage()?.filter(|_| self.has_reliable_coverage()) {
                Some(coverage) => covered |= coverage,
                None if segment.is_system() => {}
                None => return Ok(live),
            }
        }
        Ok(covered & live)
    }

    /// The id for a new field. Dropped columns linger in data files under their ids, so this reads every fragment.
    pub fn next_field_id(&self) -> Result<i32> {
        let mut highest = self.schema.fields.iter().map(|field| field.id).max().max(self.max_allocated_field_id);
        for fragment in self.fragments.iter() {
            highest = highest.max(fragment.decode()?.files.into_iter().flat_map(|file| file.fields).max());
        }
        highest.unwrap_or(-1).max(-1).checked_add(1).ok_or_else(|| Error::corrupt("a field id is out of range"))
    }

    /// Whether rows keep their ids when they move.
    pub fn has_stable_row_ids(&self) -> bool {
        self.reader_flags & flags::STABLE_ROW_IDS != 0
    }

    /// Whether some column holds blobs, which may lie in files beside the data files.
    pub fn has_sidecars(&self) -> bool {
        let is_blob =
            |field: &pb::Field| field.metadata.get("ARROW:extension:name").is_some_and(|it| it == b"lance.blob.v2");
        self.schema.fields.iter().any(is_blob)
    }

    /// Whether the non-zero row counts in fragments are right. Writers that did not name themselves got them wrong.
    pub fn has_reliable_row_counts(&self) -> bool {
        self.writer.is_some()
    }

    /// Whether the indices' fragment bitmaps are right. Lance got them wrong before 0.8.15.
    pub fn has_reliable_coverage(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| {
            let numbers = writer.version.split(['.', '-', '+']).map_while(|number| number.parse::<u64>().ok());
            writer.library != "lance" || numbers.ge(FIRST_SOUND_COVERAGE)
        })
    }
}

/// A data file's version, as a manifest spells it.
pub(crate) fn version_of(file: &pb::DataFile) -> String {
    match (file.file_major_version, file.file_minor_version) {
        (0, 0..=2) => LEGACY_FILE_VERSION.into(),
        (0, _) => "2.0".into(),
        (major, minor) => format!("{major}.{minor}"),
    }
}

/// The file without its footer, and the offset of the manifest section.
fn split_footer(file: &Bytes) -> Result<(Bytes, u64)> {
    let Some((body, footer)) = file.split_last_chunk::<FOOTER_BYTES>() else {
        return Err(Error::corrupt(format!("{} bytes are too few for a manifest", file.len())));
    };
    let [offset @ .., major, major_high, minor, minor_high, m0, m1, m2, m3] = *footer;
    if [m0, m1, m2, m3] != *MAGIC {
        return Err(Error::corrupt("the file does not end in a manifest's footer: it is cut short, or no manifest"));
    }
    let version = (u16::from_le_bytes([major, major_high]), u16::from_le_bytes([minor, minor_high]));
    if !matches!(version, (0, 1 | 2)) {
        return Err(Error::Unsupported(format!("manifest file format {}.{} is unknown", version.0, version.1)));
    }
    Ok((file.slice(..body.len()), u64::from_le_bytes(offset)))
}

fn section(body: &Bytes, offset: u64, what: &str) -> Result<Bytes> {
    let payload = || {
        let (length, rest) = body.get(usize::try_from(offset).ok()?..)?.split_first_chunk::<4>()?;
        rest.get(..u32::from_le_bytes(*length) as usize)
    };
    let payload = payload().ok_or_else(|| Error::corrupt(format!("the {what} section lies outside the file")))?;
    Ok(body.slice_ref(payload))
}

/// Appends a section made of `parts`, and returns its offset.
fn put_section(file: &mut Pieces, parts: &[Bytes]) -> Result<u64> {
    let offset = file.size();
    let length: usize = parts.iter().map(Bytes::len).sum();
    if (offset + 4 + length + FOOTER_BYTES) as u64 > MAX_MANIFEST_BYTES {
        return Err(Error::Unsupported("the manifest would be larger than 2 GiB: compact the table".into()));
    }
    file.copy(&(length as u32).to_le_bytes());
    parts.iter().for_each(|part| file.add(part));
    Ok(offset as u64)
}

fn decode_indices(body: &Bytes, offset: u64) -> Result<Vec<Index>> {
    let entries = section(body, offset, "index")?;
    let mut indices = Vec::new();
    for record in wire::records(&entries) {
        let record = record?;
        if record.number == 1 {
            indices.push(Index::from_bytes(entries.slice(record.payload))?);
        }
    }
    Ok(indices)
}
