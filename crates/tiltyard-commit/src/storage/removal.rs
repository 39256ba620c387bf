//! Deletions that cannot hit a later file of the same name.
//!
//! A table that is created where another was dropped uses the same names for its manifests and tags. A deletion that
//! was meant for the old ones can be held up for any time, so it says which file it means.
//!
//! A server that is not Amazon's may ignore `If-Match`, so the file is looked at first too. On a disk, a directory that
//! holds a stranger's file outlives the drop, and then only that look protects a later table.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::watched::DELETION;
use super::{PARALLEL_READS, Storage};
use crate::retry::retry_request;
use crate::{Error, Result};

/// A store's conditional delete (`If-Match`).
#[async_trait]
pub trait ConditionalDelete: Send + Sync {
    /// Removes `file`, as a listing or a look-up has described it, unless another has taken its place by the time that
    /// the request arrives. Neither that nor its absence is an error. [`Error::Unsupported`] says that the store has
    /// no such request.
    async fn delete_if_match(&self, file: &ObjectMeta) -> Result<()>;

    /// The same for many files, in a store where that is cheaper than a call for each.
    async fn delete_all_if_match(&self, _files: &[ObjectMeta]) -> Result<()> {
        Err(Error::unsupported("this store deletes one file at a time"))
    }

    /// Removes a file with no condition, in a store whose usual deletion is a bulk request that a server may lack.
    async fn delete_one(&self, _path: &Path) -> Result<()> {
        Err(Error::unsupported("this store has one kind of deletion"))
    }
}

impl Storage {
    /// Lets cleanup and drop delete with a condition. Otherwise they look at each file just before they delete it.
    pub fn with_conditional_delete(self, store: Arc<dyn ConditionalDelete>) -> Self {
        Self { conditional_delete: Some(store), ..self }
    }

    /// Removes those of `files` that are still the same ones, in no particular order.
    pub async fn delete_unchanged(&self, files: &[ObjectMeta]) -> Result<()> {
        if let Some(store) = &self.conditional_delete {
            let all = || self.wait_for(DELETION, &self.root, store.delete_all_if_match(files));
            match retry_request(&self.env, all).await {
                Err(Error::Unsupported(_)) => {}
                answer => return answer,
            }
        }
        let deletions: Vec<_> = files.iter().map(|file| self.delete_if_match(file)).collect();
        stream::iter(deletions).buffer_unordered(PARALLEL_READS).try_collect().await
    }

    async fn delete_if_match(&self, file: &ObjectMeta) -> Result<()> {
        retry_request(&self.env, || async {
            if let Some(store) = &self.conditional_delete {
                match self.wait_for(DELETION, &self.root, store.delete_if_match(file)).await {
                    Err(Error::Unsupported(_)) => {}
                    answer => return answer,
                }
            }
            match self.head(&file.location).await? {
                Some(now) if is_same_file(file, &now) => self.delete_once(&file.location).await,
                _ => Ok(()),
            }
        })
        .await
    }
}

/// Listings and look-ups quote ETags differently, and some give times only to the second.
pub(crate) fn is_same_file(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    match one.e_tag.as_ref().zip(other.e_tag.as_ref()) {
        Some((one, other)) => one.trim_matches('"') == other.trim_matches('"'),
        None => (one.size, one.last_modified.timestamp()) == (other.size, other.last_modified.timestamp()),
    }
}
