//! Index segments, of any type.

use bytes::Bytes;
use prost::Message;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::{Error, Result, pb, wire};

const FIELDS: u32 = 2;
const DATASET_VERSION: u32 = 4;
const FRAGMENT_BITMAP: u32 = 5;
const BASE_ID: u32 = 9;

/// One segment of an index. It is written back as it was read, fields that we do not know included.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    metadata: pb::IndexMetadata,
    bytes: Bytes,
}

impl Index {
    /// The type URL in the details of a BTREE segment.
    pub const BTREE_DETAILS: &str = "/lance.table.BTreeIndexDetails";

    /// The reverse of [`Self::as_bytes`].
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        Ok(Self { metadata: pb::IndexMetadata::decode(&*bytes)?, bytes })
    }

    /// The encoded message.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// All the fields that this crate knows.
    pub fn metadata(&self) -> &pb::IndexMetadata {
        &self.metadata
    }

    /// The name that all segments of the index share.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The segment's identity, which names its directory.
    pub fn uuid(&self) -> Result<Uuid> {
        let uuid = self.metadata.uuid.as_ref().and_then(|id| Uuid::from_slice(&id.uuid).ok());
        uuid.ok_or_else(|| Error::corrupt(format!("index {:?} has no valid UUID", self.name())))
    }

    /// Whether this is Lance's own bookkeeping, such as a deferred remap, and not an index on columns.
    pub fn is_system(&self) -> bool {
        matches!(self.name(), "__lance_frag_reuse" | "__lance_mem_wal")
    }

    /// The fragments the segment covers, or `None` if that is unknown. Ids of fragments that are gone may remain.
    pub fn coverage(&self) -> Result<Option<RoaringBitmap>> {
        if self.metadata.fragment_bitmap.is_empty() {
            return Ok(None);
        }
        RoaringBitmap::deserialize_from(self.metadata.fragment_bitmap.as_slice())
            .map(Some)
            .map_err(|error| Error::corrupt(format!("index {:?} has a bad fragment bitmap: {error}", self.name())))
    }

    /// The `X` of its details' type, `/some.package.XIndexDetails`. The oldest segments have none.
    pub fn kind(&self) -> Option<&str> {
        let name = self.metadata.index_details.as_ref()?.type_url.rsplit(['.', '/']).next()?;
        Some(name.strip_suffix("IndexDetails").unwrap_or(name))
    }

    /// Whether, in a table with stable row ids, its entries are those ids and not addresses.
    pub fn holds_row_ids(&self) -> bool {
        let version = self.metadata.index_version.unwrap_or(0);
        matches!((self.kind(), version), (Some("Vector" | "Inverted"), _) | (Some("BTree" | "Bitmap"), 0))
    }

    pub(crate) fn with_base_id(&self, id: u32) -> Result<Self> {
        // Unlike other fields, this one is written even if it is 0.
        let mut field = Vec::new();
        prost::encoding::uint32::encode(BASE_ID, &id, &mut field);
        Self::from_bytes(wire::replace(&self.bytes, BASE_ID, &field)?.into())
    }

    /// The same segment, as built on another version.
    pub fn with_dataset_version(&self, version: u64) -> Result<Self> {
        let field = wire::varint_field(DATASET_VERSION, version);
        Self::from_bytes(wire::replace(&self.bytes, DATASET_VERSION, &field)?.into())
    }

    /// The same segment, on fields that have the same values under other ids.
    pub fn with_fields(&self, ids: &[i32]) -> Result<Self> {
        let mut field = Vec::new();
        prost::encoding::int32::encode_packed(FIELDS, ids, &mut field);
        Self::from_bytes(wire::replace(&self.bytes, FIELDS, &field)?.into())
    }

    /// The same segment with other, or unknown, coverage.
    pub fn with_coverage(&self, coverage: Option<&RoaringBitmap>) -> Result<Self> {
        let mut field = Vec::new();
        if let Some(coverage) = coverage {
            let mut bitmap = Vec::with_capacity(coverage.serialized_size());
            coverage.serialize_into(&mut bitmap).map_err(|error| Error::corrupt(error.to_string()))?;
            wire::put_bytes(&mut field, FRAGMENT_BITMAP, &bitmap);
        }
        Self::from_bytes(wire::replace(&self.bytes, FRAGMENT_BITMAP, &field)?.into())
    }
}

impl From<pb::IndexMetadata> for Index {
    fn from(metadata: pb::IndexMetadata) -> Self {
        Self { bytes: metadata.encode_to_vec().into(), metadata }
    }
}
