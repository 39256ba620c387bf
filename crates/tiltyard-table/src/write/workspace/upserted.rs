//! The keys of rows that another program has upserted. They are read only if a concurrent writer has added rows.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use ahash::RandomState;
use arrow::array::Array;
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::{self, BoxStream, StreamExt};
use tiltyard_commit::{KeyCheck, Result, Snapshot, Storage};
use tiltyard_format::Fragment;
use tokio::sync::OnceCell;

use crate::scan::Plan;
use crate::schema::TableSchema;
use crate::view::View;
use crate::write::keys::{Keys, key_columns};

pub(super) struct Upserted {
    view: View,
    fragments: Arc<[Fragment]>,
    columns: TableSchema,
    hasher: RandomState,
    /// Hashes, since a key may be any column. A collision costs only a needless conflict.
    ours: OnceCell<HashSet<u64>>,
}

impl Upserted {
    pub(super) fn new(view: View, fragments: Arc<[Fragment]>, field_ids: &[i32]) -> Result<Self> {
        let columns = key_columns(view.schema(), field_ids)?;
        Ok(Self { view, fragments, columns, hasher: RandomState::new(), ours: OnceCell::new() })
    }

    /// Without the keys that hold a null, which Lance matches with nothing.
    fn hashes<'a>(&'a self, keys: &'a Keys, view: &View, of: &[Fragment]) -> Result<BoxStream<'a, Result<u64>>> {
        let morsels = Plan::new(view).columns(self.columns.names())?.fragments(of.to_vec()).morsels();
        let batches = morsels.and_then(move |morsel| async move {
            let nulls: Vec<_> = morsel.batch.columns().iter().filter_map(Array::logical_nulls).collect();
            let encoded = keys.encode(&morsel.batch)?;
            let whole = encoded.iter().enumerate().filter(|(row, _)| nulls.iter().all(|nulls| nulls.is_valid(*row)));
            Ok(stream::iter(whole.map(|(_, key)| Ok(self.hasher.hash_one(key.data()))).collect::<Vec<_>>()))
        });
        Ok(batches.try_flatten().boxed())
    }
}

#[async_trait]
impl KeyCheck for Upserted {
    async fn any_present(&self, table: &Storage, snapshot: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        let later = View::new(table, snapshot, Arc::default())?;
        // What cannot be compared may be equal.
        let (Ok(keys), true) = (Keys::new(self.columns.clone(), 0), self.columns.is_part_of(later.schema())) else {
            return Ok(true);
        };
        let read_ours = || async { self.hashes(&keys, &self.view, &self.fragments)?.try_collect().await };
        let ours = self.ours.get_or_try_init(read_ours).await?;
        self.hashes(&keys, &later, fragments)?.try_any(|hash| std::future::ready(ours.contains(&hash))).await
    }

    fn field_ids(&self) -> Vec<i32> {
        self.columns.stored().fields.iter().map(|field| field.id).collect()
    }
}

impl fmt::Debug for Upserted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upserted").field("columns", &self.columns.names().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
