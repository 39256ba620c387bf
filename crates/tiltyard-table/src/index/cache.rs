//! Open segments and their pages. A segment's files never change, so no entry goes stale.

use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;
use tiltyard_commit::{Result, Storage};
use tiltyard_format::Index;
use tiltyard_index::{IvfSegment, KeySearch, PageCache, Search, Segment};
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::files::Directory;
use super::inventory::family;

const CACHED_SEGMENTS: usize = 1024;

/// Most handles never use an index, and opening one should not pay for these.
#[derive(Default)]
pub(crate) struct Cache(OnceLock<Caches>);

struct Caches {
    segments: quick_cache::sync::Cache<Uuid, Option<Arc<Opened>>>,
    pages: PageCache,
}

impl Cache {
    /// `None` for a segment that is sound, but of a kind or layout that we do not read.
    pub(super) async fn open(&self, table: &Storage, segment: &Index) -> Result<Option<Arc<Opened>>> {
        let Some(family) = family(segment) else { return Ok(None) };
        let Caches { segments, pages } = self.0.get_or_init(|| Caches {
            segments: quick_cache::sync::Cache::new(CACHED_SEGMENTS),
            pages: PageCache::default(),
        });
        let open = async {
            let content = family.open(&Directory::of(table, segment)?, pages).await?;
            Ok(content.map(|content| Arc::new(Opened { content, fragments: OnceCell::new() })))
        };
        segments.get_or_insert_async(&segment.uuid()?, open).await
    }
}

pub(super) struct Opened {
    pub(super) content: Box<dyn Segment>,
    fragments: OnceCell<RoaringBitmap>,
}

impl Opened {
    /// The fragments that it has rows of. The first call reads and checks all of it.
    pub(super) async fn fragments(&self) -> Result<&RoaringBitmap> {
        self.fragments.get_or_try_init(|| self.content.fragments()).await
    }

    pub(super) fn keys(&self) -> Option<&dyn KeySearch> {
        if let Search::Keys(keys) = self.content.search() { Some(keys) } else { None }
    }

    pub(super) fn vectors(&self) -> Option<&IvfSegment> {
        if let Search::Vectors(vectors) = self.content.search() { Some(vectors) } else { None }
    }
}
