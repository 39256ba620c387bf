//! What every kind of index can do.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use futures::stream::BoxStream;
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::Result;

use crate::{Files, IvfSegment, Moves, PageCache, Probe, bitmap, btree, ivf, zone_map};

/// Values of the indexed column, and the address of each one's row.
#[derive(Debug)]
pub struct Chunk {
    /// The values.
    pub keys: ArrayRef,
    /// The fragment's id in the high half, and the row's offset there in the low half.
    pub addresses: UInt64Array,
}

/// Every row of some fragments, deleted ones too, in order. No chunk is empty, or has rows of two fragments.
pub type Chunks<'a> = BoxStream<'a, Result<Chunk>>;

/// What a build may use.
#[derive(Clone, Debug)]
pub struct Resources {
    /// How many bytes of entries are held in memory.
    pub memory_bytes: usize,
    /// Where the rest go.
    pub spill_directory: PathBuf,
}

/// How a manifest describes a segment.
#[derive(Clone, Debug)]
pub struct Format {
    /// The type of its details.
    pub type_url: &'static str,
    /// The details, encoded.
    pub details: Vec<u8>,
    /// The version of its layout.
    pub version: i32,
}

/// A kind of index with its parameters: all that it takes to write a segment.
#[async_trait]
pub trait Kind: Debug + Send + Sync {
    /// What the manifest must say of such a segment.
    fn format(&self) -> Format;

    /// Writes a segment over `rows`, whose keys are of `key_type`.
    async fn write(
        &self,
        key_type: &DataType,
        rows: Chunks<'_>,
        files: &dyn Files,
        resources: &Resources,
    ) -> Result<()>;
}

/// An open segment.
#[async_trait]
pub trait Segment: Send + Sync {
    /// The type of the column that it was built on.
    fn key_type(&self) -> &DataType;

    /// How it is searched.
    fn search(&self) -> Search<'_>;

    /// Reads and checks all of it, and returns the fragments that it has rows of.
    async fn fragments(&self) -> Result<RoaringBitmap>;

    /// Writes the segment as it is after a compaction. `moved` are the rows of the new fragments, for a kind whose
    /// entries cannot be translated.
    async fn remap(&self, moves: &Moves, moved: Chunks<'_>, files: &dyn Files) -> Result<()>;
}

/// The two ways to search a [`Segment`].
#[derive(Clone, Copy)]
pub enum Search<'a> {
    /// For the rows with certain keys.
    Keys(&'a dyn KeySearch),
    /// For the rows nearest to a vector.
    Vectors(&'a IvfSegment),
}

/// For each page that may hold a probe's keys, the positions of the probe's ranges that reach into it.
pub type Wanted = BTreeMap<usize, Vec<usize>>;

/// Finds rows by their keys. A page is whatever the kind reads or rules out as one: sorted keys, a bitmap, a zone.
#[async_trait]
pub trait KeySearch: Send + Sync {
    /// How many pages there are.
    fn pages(&self) -> usize;

    /// Whether it finds no other rows than those with the keys.
    fn is_exact(&self) -> bool {
        true
    }

    /// The pages that may hold keys of `probe`.
    fn locate(&self, probe: &Probe) -> Result<Wanted>;

    /// The addresses of the rows that may have a key of `probe`, among those of `fragments`.
    async fn find(&self, probe: &Probe, wanted: &Wanted, fragments: &RoaringBitmap) -> Result<RoaringTreemap>;
}

/// What a manifest says that a segment is. Only its files tell which kind of vector index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Family {
    BTree,
    Bitmap,
    ZoneMap,
    Vector,
}

impl Family {
    /// From the `X` of the details' type `XIndexDetails`, and the version of the layout.
    pub fn of(name: &str, version: i32) -> Option<Self> {
        // Version 1 of the first two has the same files, and holds addresses even where rows have stable ids.
        let known = [
            (Self::BTree, 0),
            (Self::BTree, 1),
            (Self::Bitmap, 0),
            (Self::Bitmap, 1),
            (Self::ZoneMap, 1),
            (Self::Vector, 1),
        ];
        known.into_iter().find(|known| (known.0.name(), known.1) == (name, version)).map(|(family, _)| family)
    }

    /// The name that [`Self::of`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::BTree => "BTree",
            Self::Bitmap => "Bitmap",
            Self::ZoneMap => "ZoneMap",
            Self::Vector => "Vector",
        }
    }

    /// What writes its segments, unless that takes a model.
    pub fn kind(self) -> Option<Arc<dyn Kind>> {
        match self {
            Self::BTree => Some(Arc::new(btree::BTree)),
            Self::Bitmap => Some(Arc::new(bitmap::Bitmap)),
            Self::ZoneMap => Some(Arc::new(zone_map::ZoneMap)),
            Self::Vector => None,
        }
    }

    /// Whether a column of this type can be indexed so.
    pub fn takes(self, data_type: &DataType) -> bool {
        match self {
            Self::Vector => ivf::Element::of(data_type).is_some(),
            _ if matches!(data_type, DataType::Interval(_)) => false,
            _ => {
                data_type.is_primitive()
                    || data_type.is_string()
                    || data_type.is_binary()
                    || *data_type == DataType::Boolean
            }
        }
    }

    /// `None` for a segment that is sound, but laid out in a way that we do not read.
    pub async fn open(self, files: &dyn Files, cache: &PageCache) -> Result<Option<Box<dyn Segment>>> {
        fn boxed(segment: Option<impl Segment + 'static>) -> Option<Box<dyn Segment>> {
            segment.map(|segment| Box::new(segment) as _)
        }
        Ok(match self {
            Self::BTree => boxed(btree::Tree::open(files, cache.shelf()).await?),
            Self::Bitmap => boxed(bitmap::Bitmaps::open(files).await?),
            Self::ZoneMap => boxed(zone_map::Zones::open(files).await?),
            Self::Vector => boxed(IvfSegment::open(files, cache.shelf()).await?),
        })
    }
}
