//! Input in a bucket. Each file is read from a temporary copy that has no name, and so outlives no process.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use futures::TryStreamExt;
use tiltyard::object_store::{GetOptions, ObjectMeta};
use tiltyard::{Error, Storage};
use tiltyard_input::Source;
use tokio::runtime::Handle;

use super::{Found, TABLE_FOLDERS};

/// So many copies are kept from one pass to the next. Beyond that, files are fetched twice.
const KEPT_FILES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Downloads(Arc<Mutex<VecDeque<(String, File)>>>);

impl Downloads {
    /// The file at the storage's root, or else all below it.
    pub(super) async fn list(&self, storage: &Storage) -> Result<Vec<Found>> {
        let single = if storage.root().as_ref().is_empty() { None } else { storage.head(storage.root()).await? };
        let files = match single.filter(|file| file.size > 0) {
            Some(file) => vec![file],
            None => storage.list(storage.root()).await?,
        };
        let source = |file: ObjectMeta| {
            let below = file.location.prefix_match(storage.root()).into_iter().flatten();
            let below = below.map(|part| part.as_ref().to_owned()).collect();
            let (name, downloads, storage, runtime) =
                (storage.describe(&file.location), self.clone(), storage.clone(), Handle::current());
            (below, Source::fetched(name, move || downloads.open(&storage, &file, &runtime)))
        };
        Ok(files.into_iter().filter(|file| file.size > 0).map(source).collect())
    }

    fn open(&self, storage: &Storage, file: &ObjectMeta, runtime: &Handle) -> io::Result<File> {
        let (name, mut kept) =
            (storage.describe(&file.location), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let mut copy = match kept.iter().find(|(own, _)| *own == name) {
            Some((_, copy)) => copy.try_clone()?,
            None => {
                let copy = runtime.block_on(download(storage, file)).map_err(io::Error::other)?;
                kept.truncate(KEPT_FILES - 1);
                kept.push_front((name, copy.try_clone()?));
                copy
            }
        };
        copy.rewind().map(|()| copy)
    }
}

/// Like [`super::table_above`], as far as the folders above may be listed.
pub(super) async fn table_above(mut folder: Storage) -> Option<&'static str> {
    while folder.root().filename()?.contains('=') {
        folder = folder.parent()?;
    }
    for mark in TABLE_FOLDERS {
        if !folder.list(&folder.path(mark).ok()?).await.ok()?.is_empty() {
            return Some(mark);
        }
    }
    None
}

async fn download(storage: &Storage, file: &ObjectMeta) -> Result<File> {
    // A second pass must see what the first did.
    let options = GetOptions { if_match: file.e_tag.clone(), ..GetOptions::default() };
    let mut parts = storage.object_store().get_opts(&file.location, options).await.map_err(Error::from)?.into_stream();
    let mut copy = tempfile::tempfile()?;
    while let Some(part) = parts.try_next().await.map_err(Error::from)? {
        copy.write_all(&part)?;
    }
    Ok(copy)
}
