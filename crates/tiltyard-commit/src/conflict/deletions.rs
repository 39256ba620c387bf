//! Merges a transaction's deleted rows with those that are deleted already.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use roaring::RoaringBitmap;
use tiltyard_format::names::deletion_file_path;
use tiltyard_format::pb::deletion_file::FileType;
use tiltyard_format::{Fragment, Manifest, pb};

use crate::fragments::by_id;
use crate::storage::PARALLEL_READS;
use crate::transaction::operation::RowsByFragment;
use crate::{Error, Result, Storage, TableFiles};

/// Remembers what it read and wrote, so that a further attempt repeats only what a rival changed.
pub(crate) struct Deletions {
    files: Arc<dyn TableFiles>,
    fragments: BTreeMap<u64, Known>,
}

struct Known {
    existing_file: Option<pb::DeletionFile>,
    existing_rows: RoaringBitmap,
    /// The file that we made of those rows and ours.
    merged: Option<pb::DeletionFile>,
}

/// What a transaction's deletions make of one version's fragments.
#[derive(Default)]
pub(crate) struct Merged {
    /// By id. `None` where no row is left.
    pub(crate) fragments: BTreeMap<u64, Option<Fragment>>,
    /// Every deletion file of ours that they name.
    pub(crate) paths: Vec<Path>,
    /// Those that are still to be written.
    pub(crate) uploads: Vec<(Path, Bytes)>,
}

impl Deletions {
    pub(crate) fn new(files: Arc<dyn TableFiles>) -> Self {
        Self { files, fragments: BTreeMap::new() }
    }

    /// Gets to know the deleted rows of `fragments`, which are of `version`.
    pub(crate) async fn load(&mut self, table: &Storage, version: &Manifest, fragments: &[Fragment]) -> Result<()> {
        let mut reads = Vec::new();
        for fragment in fragments {
            let existing_file = fragment.deletion_file()?;
            if self.fragments.get(&fragment.id()).is_some_and(|known| known.existing_file == existing_file) {
                continue;
            }
            let files = self.files.clone();
            reads.push(async move {
                let existing_rows = match existing_file {
                    Some(_) => files.deleted_rows(&table.home_of_deletions(version, fragment)?, fragment).await?,
                    None => RoaringBitmap::new(),
                };
                Ok::<_, Error>((fragment.id(), Known { existing_file, existing_rows, merged: None }))
            });
        }
        let loaded: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        self.fragments.extend(loaded);
        Ok(())
    }

    /// Whether any of `rows` is deleted already, in a fragment that has been loaded.
    pub(crate) fn overlap(&self, fragment_id: u64, rows: &RoaringBitmap) -> bool {
        self.fragments.get(&fragment_id).is_some_and(|known| !known.existing_rows.is_disjoint(rows))
    }

    pub(crate) async fn merge(&mut self, table: &Storage, head: &Manifest, rows: &RowsByFragment) -> Result<Merged> {
        let touched: Vec<Fragment> = by_id(head, |id| rows.contains_key(&id)).into_values().collect();
        self.load(table, head, &touched).await?;

        let mut merged = Merged::default();
        for fragment in touched {
            let id = fragment.id();
            let (Some(ours), Some(known)) = (rows.get(&id), self.fragments.get_mut(&id)) else { continue };
            let mut all = &known.existing_rows | ours;
            let physical_rows = fragment.physical_rows()?;
            if let Some(last) = all.max().filter(|last| u64::from(*last) >= physical_rows) {
                let message = format!("cannot delete row {last} of fragment {id}, which has {physical_rows} rows");
                return Err(Error::invalid_input(message));
            }
            if all.len() == physical_rows {
                merged.fragments.insert(id, None);
                continue;
            }

            let is_new = known.merged.is_none();
            let file = known.merged.get_or_insert_with(|| pb::DeletionFile {
                file_type: FileType::Bitmap.into(),
                read_version: head.version,
                id: table.env().random(),
                num_deleted_rows: all.len(),
                ..Default::default()
            });
            let path = table.path(&deletion_file_path(id, file).unwrap_or_default())?;
            if is_new {
                all.optimize();
                let mut bytes = Vec::with_capacity(all.serialized_size());
                all.serialize_into(&mut bytes).map_err(Error::storage)?;
                merged.uploads.push((path.clone(), bytes.into()));
            }
            merged.paths.push(path);
            merged.fragments.insert(id, Some(fragment.with_deletion_file(file)?));
        }
        Ok(merged)
    }
}
