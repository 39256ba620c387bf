//! Finds out whether a store really refuses to replace a file when told not to.

use std::slice;

use futures::TryFutureExt;
use object_store::PutMode;
use tokio::sync::OnceCell;

use super::Storage;
use super::layout::OWN_DIR;
use crate::retry::retry_request;
use crate::{Error, Result};

/// What a store does with a request that must not replace an existing file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CreateOnly {
    /// It refuses to replace the file.
    Honoured,
    /// It replaces the file all the same.
    Ignored,
    /// It answers that it has no such request.
    Unsupported,
}

impl CreateOnly {
    /// `None` if the request went through.
    fn shown_by<T>(answer: Result<T>) -> Result<Option<Self>> {
        match answer {
            Ok(_) => Ok(None),
            Err(Error::AlreadyExists { .. }) => Ok(Some(Self::Honoured)),
            Err(Error::Unsupported(_)) => Ok(Some(Self::Unsupported)),
            Err(error) => Err(error),
        }
    }
}

impl Storage {
    /// What the store does with conditional puts. Unless that is known, this writes `_tiltyard/probe`. The file
    /// stays, so that the next process has its answer after one request. Clones and children share the answer.
    ///
    /// A file system is only asked, and one that cannot pick a winner is an [`Error::Unsupported`] that says why.
    pub async fn probe_create_only(&self) -> Result<CreateOnly> {
        let probe = || async {
            let path = self.join([OWN_DIR, "probe"]);
            // One write more than it takes, since a drop of the table may remove the file in between.
            for _ in 0..3 {
                let answer = retry_request(&self.env, || {
                    self.put_once(&path, "probe".into(), PutMode::Create).map_err(|failed| failed.error)
                })
                .await;
                if let Some(behaviour) = CreateOnly::shown_by(answer)? {
                    return Ok(behaviour);
                }
            }
            self.discard(slice::from_ref(&path)).await;
            Ok(CreateOnly::Ignored)
        };
        self.answer(&self.probes.create_only, probe).await
    }

    /// Whether conditional puts have been vouched for or seen to work. No request is sent.
    pub(crate) fn is_known_create_only(&self) -> bool {
        self.file_system.is_some() || self.probes.create_only.get() == Some(&CreateOnly::Honoured)
    }

    /// What the store does when asked to rename a file only if the new name is free. Leaves no file behind.
    pub async fn probe_rename_if_absent(&self) -> Result<CreateOnly> {
        let probe = || async {
            // A drop of the table may remove the second file in between, so one rename that succeeds shows nothing.
            for _ in 0..3 {
                let paths = [(); 2].map(|()| self.join([OWN_DIR, &format!("probe-{}", self.env.uuid())]));
                let [from, to] = &paths;
                let answer = retry_request(&self.env, || async {
                    futures::try_join!(self.write(from, "from"), self.write(to, "to"))?;
                    self.rename_if_absent(from, to).await.map_err(|failed| failed.error)
                })
                .await;
                self.discard(&paths).await;
                if let Some(behaviour) = CreateOnly::shown_by(answer)? {
                    return Ok(behaviour);
                }
            }
            Ok(CreateOnly::Ignored)
        };
        self.answer(&self.probes.rename_if_absent, probe).await
    }

    async fn answer<F>(&self, known: &OnceCell<CreateOnly>, probe: impl FnOnce() -> F) -> Result<CreateOnly>
    where
        F: Future<Output = Result<CreateOnly>>,
    {
        if let Some(behaviour) = known.get() {
            return Ok(*behaviour);
        }
        let asked = known.get_or_try_init(|| async {
            match self.file_system() {
                Some(disk) => disk.check_create_only(&self.root).await.map(|()| CreateOnly::Honoured),
                None => probe().await,
            }
        });
        // Another caller's probe may be the one that is under way.
        self.wait_for("the probe of", &self.root, asked).await.copied()
    }
}
