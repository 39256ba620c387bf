//! What the engine asks about files that only this crate can read.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use roaring::RoaringBitmap;
use tiltyard_commit::{KeyCheck, Operation, Result, Snapshot, Storage, TableFiles, Transaction};
use tiltyard_format::{Fragment, Index};

use crate::cache::Cache;
use crate::fragment::{read_deletions_in, row_counts};
use crate::view::View;
use crate::write::{Keys, Matching};

/// Reads deletion files of both kinds, and the row counts and index coverage that old manifests lack.
///
/// A [`Dataset`](crate::Dataset)'s own writes use it. Give it to a [`Transaction`] that
/// you build yourself, such as one that commits an index of your own.
pub fn table_files() -> Arc<dyn TableFiles> {
    Arc::new(Files(Arc::default()))
}

pub(crate) fn transaction(base: Option<&Snapshot>, operation: Operation, cache: &Arc<Cache>) -> Transaction {
    Transaction::new(base, operation).with_table_files(Arc::new(Files(cache.clone())))
}

struct Files(Arc<Cache>);

#[async_trait]
impl TableFiles for Files {
    async fn deleted_rows(&self, table: &Storage, fragment: &Fragment) -> Result<RoaringBitmap> {
        let file = fragment.deletion_file()?;
        read_deletions_in(table, &self.0, fragment.id(), file.as_ref()).await.map(Arc::unwrap_or_clone)
    }

    async fn physical_rows(&self, table: &Storage, snapshot: &Snapshot, fragment: &Fragment) -> Result<u64> {
        Ok(row_counts(&View::new(table, snapshot, self.0.clone())?, fragment).await?.0)
    }

    async fn index_coverage(&self, table: &Storage, _: &Snapshot, segment: &Index) -> Result<Option<RoaringBitmap>> {
        crate::index::coverage(table, segment).await
    }

    fn matching(&self, table: &Storage, snapshot: &Snapshot, filter: &str) -> Result<Arc<dyn KeyCheck>> {
        let view = View::new(table, snapshot, Arc::default())?;
        Matching::check(&view.filter(filter)?, view.schema())
    }

    async fn keys_in(
        &self,
        table: &Storage,
        snapshot: &Snapshot,
        fragments: &[Fragment],
        field_ids: &[i32],
    ) -> Result<Arc<dyn KeyCheck>> {
        Ok(Arc::new(Keys::stored_in(&View::new(table, snapshot, self.0.clone())?, fragments, field_ids).await?))
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").finish_non_exhaustive()
    }
}
