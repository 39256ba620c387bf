//! The requests that a [`Storage`] sends. All but conditional puts are repeated after passing errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload, RenameOptions, RenameTargetMode,
};
use tiltyard_format::MAX_MANIFEST_BYTES;
use tracing::instrument::WithSubscriber;

use super::Storage;
use super::delivery::FailedWrite;
use super::watched::{DELETION, LISTING, READ, WRITE};
use crate::retry::retry_request;
use crate::{Error, Heartbeat, Result, Stalled, Subject, bounded};

/// How many files are read side by side.
pub(crate) const PARALLEL_READS: usize = 16;
/// As many keys as S3 deletes in one request.
const DELETE_BATCH: usize = 1000;

fn absent_as_none<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Storage {
    /// The whole of a file of up to 2 GiB.
    pub async fn read(&self, path: &Path) -> Result<Bytes> {
        let file = self.read_if_present(path).await?;
        file.map(|(bytes, _)| bytes).ok_or_else(|| Error::not_found(Subject::File, self.describe(path)))
    }

    /// Like [`Self::read`], with the file's metadata, and `None` if there is no such file.
    pub async fn read_if_present(&self, path: &Path) -> Result<Option<(Bytes, ObjectMeta)>> {
        retry_request(&self.env, || async {
            let Some(file) = absent_as_none(self.watched().get(path).await)? else { return Ok(None) };
            if file.meta.size > MAX_MANIFEST_BYTES {
                return Err(Error::corrupt(self.describe(path), "it is larger than the limit of 2 GiB"));
            }
            let meta = file.meta.clone();
            Ok(absent_as_none(file.bytes().await)?.map(|bytes| (bytes, meta)))
        })
        .await
    }

    /// A file's metadata, or `None` if there is no such file.
    pub async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        retry_request(&self.env, || async { absent_as_none(self.watched().head(path).await) }).await
    }

    pub(crate) async fn head_all(&self, paths: &[Path]) -> Result<Vec<Option<ObjectMeta>>> {
        match &self.file_system {
            Some(disk) => self.wait_for(READ, paths.first().unwrap_or(&self.root), disk.head_all(paths)).await,
            None => try_join_all(paths.iter().map(|path| self.head(path))).await,
        }
    }

    /// Writes a file, replacing any that is there. Returns its ETag.
    pub async fn write(&self, path: &Path, bytes: impl Into<PutPayload>) -> Result<Option<String>> {
        let payload = bytes.into();
        retry_request(&self.env, || async { Ok(self.watched().put(path, payload.clone()).await?.e_tag) }).await
    }

    /// Sends one conditional put, never in parts. [`Error::AlreadyExists`] does not prove that the file is someone
    /// else's, since the store's client may have repeated the request.
    pub async fn create(&self, path: &Path, bytes: impl Into<PutPayload>) -> Result<Option<String>> {
        Ok(self.put_once(path, bytes.into(), PutMode::Create).await?)
    }

    pub(crate) async fn put_once(
        &self,
        path: &Path,
        bytes: PutPayload,
        mode: PutMode,
    ) -> Result<Option<String>, FailedWrite> {
        let mut options = PutOptions::from(mode);
        let put = |delivery| {
            options.extensions.insert(delivery);
            async move { self.watched().put_opts(path, bytes, options).await }
        };
        Ok(self.tracked(put).await?.e_tag)
    }

    /// Makes sure that a file exists, replacing none as far as the store can see to that. Returns the file's
    /// ETag if it then holds `bytes`, and [`Error::AlreadyExists`] if it holds others. Any other refusal promises that
    /// no write of this call has taken effect, or will.
    pub(crate) async fn fill(&self, path: &Path, bytes: &PutPayload) -> Result<Option<String>> {
        let in_doubt = AtomicBool::new(false);
        let answer = retry_request(&self.env, || async {
            let answer = self.try_to_fill(path, bytes, &in_doubt).await;
            in_doubt.fetch_or(answer.as_ref().is_err_and(|error| !error.is_refusal()), Ordering::Relaxed);
            answer
        });
        answer.await.map_err(|error| FailedWrite { error, in_doubt: in_doubt.load(Ordering::Relaxed) }.into())
    }

    async fn try_to_fill(&self, path: &Path, bytes: &PutPayload, in_doubt: &AtomicBool) -> Result<Option<String>> {
        let put = async |mode| {
            let answer = self.put_once(path, bytes.clone(), mode).await;
            in_doubt.fetch_or(answer.as_ref().is_err_and(|failed| failed.in_doubt), Ordering::Relaxed);
            answer.map_err(|failed| failed.error)
        };
        let lacks_condition = &self.probes.lacks_conditional_put;
        let supported = !lacks_condition.load(Ordering::Relaxed)
            && match put(PutMode::Create).await {
                Err(Error::AlreadyExists { .. }) => true,
                Err(Error::Unsupported(_)) => {
                    lacks_condition.store(!self.is_known_create_only(), Ordering::Relaxed);
                    false
                }
                other => return other,
            };
        // The file in the way may be ours, if the store's client repeated the request.
        in_doubt.fetch_or(supported, Ordering::Relaxed);
        match self.read_if_present(path).await? {
            Some((present, meta)) if present == Bytes::from(bytes.clone()) => {
                self.fsync_directory_of(path).await.map(|()| meta.e_tag)
            }
            Some(_) => Err(Error::already_exists(Subject::File, self.describe(path))),
            None if supported => Err(Error::unavailable(format!("another write of {path} is under way"))),
            None => put(PutMode::Overwrite).await,
        }
    }

    pub(crate) async fn rename_if_absent(&self, from: &Path, to: &Path) -> Result<(), FailedWrite> {
        let mut options = RenameOptions::new().with_target_mode(RenameTargetMode::Create);
        let rename = |delivery| {
            options.extensions.insert(delivery);
            async move { self.watched().rename_opts(from, to, options).await }
        };
        self.tracked(rename).await
    }

    /// Writes a file that only speeds things up, so that it need be neither whole nor durable.
    pub(crate) async fn write_advisory(&self, path: &Path, bytes: Bytes) -> Result<()> {
        match &self.file_system {
            Some(disk) => self.wait_for(WRITE, path, disk.write_in_place(path, bytes)).await,
            None => self.write(path, bytes).await.map(drop),
        }
    }

    /// Makes the presence or absence of `path` and its siblings survive a power loss.
    pub async fn fsync_directory_of(&self, path: &Path) -> Result<()> {
        let Some((disk, directory)) = self.file_system().zip(path.parent()) else { return Ok(()) };
        self.wait_for("the sync of", &directory, disk.fsync_directory(&directory)).await
    }

    /// Removes the directories that hold no file, from `root` down, where the store has such things.
    pub async fn remove_empty_directories(&self, root: &Path) -> Result<()> {
        let Some(disk) = self.file_system() else { return Ok(()) };
        self.wait_for(DELETION, root, disk.remove_empty_directories(root)).await
    }

    /// Removes the temporary files that crashed writers left before `before`, and returns them.
    pub(crate) async fn remove_leftovers(&self, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>> {
        let Some(disk) = self.file_system() else { return Ok(Vec::new()) };
        self.wait_for(LISTING, &self.root, disk.remove_leftovers(&self.root, before, dry_run)).await
    }

    /// Runs `work` as the file system [sees fit](super::FileSystem::drive). There a call that hangs can hold up its
    /// own timer, so the whole is watched from outside. After an error that call may still take effect, but no other.
    pub async fn drive<T: Send + 'static>(&self, work: BoxFuture<'static, T>) -> Result<T> {
        let Some(disk) = self.file_system() else { return Ok(work.await) };
        let (work, result) = work.with_current_subscriber().remote_handle();
        let driven = async { disk.drive(Heartbeat::current().attend(work).boxed()).await };
        self.wait_for("the disk of", &self.root, driven.map(Ok)).await?;
        Ok(result.await)
    }

    /// Removes a file, if it is there.
    pub async fn delete(&self, path: &Path) -> Result<()> {
        retry_request(&self.env, || self.delete_once(path)).await
    }

    /// S3's client deletes even one file by a bulk request, which a server that lacks it may answer with "not found".
    pub(crate) async fn delete_once(&self, path: &Path) -> Result<()> {
        let Some(single) = self.conditional_delete.as_ref().filter(|_| self.file_system.is_none()) else {
            return absent_as_none(self.watched().delete(path).await).map(drop);
        };
        let mut failure = None;
        if !self.probes.lacks_bulk_delete.load(Ordering::Relaxed) {
            match self.watched().delete(path).await.map_err(Error::from) {
                Err(error @ (Error::NotFound { .. } | Error::Unsupported(_) | Error::Storage(_))) => {
                    failure = Some(error)
                }
                answer => return answer,
            }
        }
        match (self.wait_for(DELETION, &self.root, single.delete_one(path)).await, failure) {
            (Err(Error::Unsupported(_)), Some(Error::NotFound { .. })) => Ok(()),
            (Err(Error::Unsupported(_)), Some(failure)) => Err(failure),
            (answer, _) => answer.inspect(|()| self.probes.lacks_bulk_delete.store(true, Ordering::Relaxed)),
        }
    }

    /// Removes those of the files that are there, in no particular order.
    pub async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        for batch in paths.chunks(DELETE_BATCH) {
            if self.probes.lacks_bulk_delete.load(Ordering::Relaxed) || !self.delete_in_bulk(batch).await? {
                // A bulk request does not say which files it missed, or whether they were merely absent.
                for few in batch.chunks(16) {
                    try_join_all(few.iter().map(|path| self.delete(path))).await?;
                }
            }
        }
        Ok(())
    }

    /// Whether all have gone.
    async fn delete_in_bulk(&self, paths: &[Path]) -> Result<bool> {
        let (mut results, mut complete) =
            (self.watched().delete_stream(stream::iter(paths.to_vec()).map(Ok).boxed()), true);
        while let Some(result) = results.next().await {
            match result {
                Err(error) if Stalled::caused(&error) => return Err(error.into()),
                result => complete &= result.is_ok(),
            }
        }
        Ok(complete)
    }

    /// Removes files that nothing refers to. A failure only leaves them to cleanup, so it is logged and no more.
    pub async fn discard(&self, paths: &[Path]) {
        if let Err(error) = self.delete_all(paths).await {
            tracing::warn!(%error, "unused files were left for cleanup");
        }
    }

    /// Every file below `directory`, at any depth, in no particular order.
    pub async fn list(&self, directory: &Path) -> Result<Vec<ObjectMeta>> {
        self.list_some(directory, usize::MAX).await
    }

    pub(crate) async fn list_some(&self, directory: &Path, limit: usize) -> Result<Vec<ObjectMeta>> {
        retry_request(&self.env, || async { Ok(self.watched().list(Some(directory)).take(limit).try_collect().await?) })
            .await
    }

    /// The start of a listing, from a short page if the store can give one, and whether that is all of it.
    pub(crate) async fn first_page(&self, directory: &Path, limit: usize) -> Result<(Vec<ObjectMeta>, bool)> {
        let Some(paged) = &self.paged_listing else {
            let files = self.list_some(directory, limit).await?;
            let complete = files.len() < limit;
            return Ok((files, complete));
        };
        let prefix = format!("{directory}/");
        retry_request(&self.env, || async {
            let options = PaginatedListOptions { max_keys: Some(limit), ..Default::default() };
            let page = paged.list_paginated(Some(&prefix), options).err_into();
            let page = self.wait_for(LISTING, directory, page).await?;
            Ok((page.result.objects, page.page_token.is_none()))
        })
        .await
    }

    /// Up to `limit` paths below `directory`, relative to it. On a local disk this looks at no file.
    pub async fn names(&self, directory: &Path, limit: usize) -> Result<Vec<String>> {
        if let Some(disk) = &self.file_system {
            return self.wait_for(LISTING, directory, disk.file_names(directory, limit)).await;
        }
        let files = self.list_some(directory, limit).await?;
        Ok(files.iter().filter_map(|file| relative(&file.location, directory).map(str::to_owned)).collect())
    }
}

/// [Discards](Storage::discard) files of several tables. Neighbours in one bucket share a request.
pub(crate) async fn discard_together(files: &[(&Storage, Path)]) {
    let mut requests: Vec<(&Storage, Vec<Path>)> = Vec::new();
    for (storage, path) in files {
        match requests.last_mut() {
            Some((first, paths)) if Arc::ptr_eq(&first.store, &storage.store) && first.file_system.is_none() => {
                paths.push(path.clone());
            }
            _ => requests.push((storage, vec![path.clone()])),
        }
    }
    bounded::join_all(requests.iter().map(|(storage, paths)| storage.discard(paths))).await;
}

/// What follows `directory` in `path`.
pub(crate) fn relative<'a>(path: &'a Path, directory: &Path) -> Option<&'a str> {
    let rest = path.as_ref().strip_prefix(directory.as_ref())?;
    if directory.is_root() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Does one piece of work for each table, and gives the results in order. All run to their end even if one fails.
pub(crate) async fn side_by_side<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    bounded::join_all(work).await.into_iter().collect()
}
