//! Lets the writers of one machine come to a directory one after another, so that none syncs a file only to lose.
//!
//! The queue is the operating system's, for a lock on the directory itself. No guarantee rests on it.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tiltyard_commit::QueuePlace;
use tokio::sync::{Semaphore, oneshot};

use crate::pool::blocking;

/// A wait that is given up keeps its thread until the writer ahead goes on, and that one may have stalled.
static WAITING_THREADS: Semaphore = Semaphore::const_new(64);

/// The directories in whose queues one store is at the front.
#[derive(Debug, Default)]
pub(crate) struct Queues(Mutex<HashMap<PathBuf, Weak<Front>>>);

/// A directory that is locked.
#[derive(Debug)]
struct Front(File);

impl Drop for Front {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        _ = self.0.unlock();
    }
}

impl Queues {
    /// `None` where directories have no locks, and when too many wait already.
    pub(crate) async fn join(&self, directory: PathBuf) -> Option<QueuePlace> {
        let ((sender, arrival), path) = (oneshot::channel(), directory.clone());
        let has_waited = blocking(move || Ok(enter(&path, sender))).await.ok()??;
        let front = Arc::new(arrival.await.ok()?);
        let mut fronts = self.fronts();
        fronts.retain(|_, front| front.strong_count() > 0);
        fronts.insert(directory, Arc::downgrade(&front));
        Some(QueuePlace::new(front, has_waited))
    }

    /// A file has got its name in `directory`, so the next writer can sync its file while we sync the directory.
    pub(crate) fn let_next_in(&self, directory: &Path) {
        if let Some(front) = self.fronts().remove(directory).as_ref().and_then(Weak::upgrade) {
            _ = front.0.unlock();
        }
    }

    fn fronts(&self) -> MutexGuard<'_, HashMap<PathBuf, Weak<Front>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells whether another writer is ahead.
fn enter(directory: &Path, arrival: oneshot::Sender<Front>) -> Option<bool> {
    let directory = File::open(directory).ok()?;
    match directory.try_lock() {
        Ok(()) => arrival.send(Front(directory)).ok().map(|()| false),
        // The wait gets a thread of its own, because a runtime cannot shut down while its pool is blocked.
        Err(TryLockError::WouldBlock) => {
            let permit = WAITING_THREADS.try_acquire().ok()?;
            let wait = move || {
                _ = directory.lock().map(|()| arrival.send(Front(directory)));
                drop(permit);
            };
            std::thread::Builder::new().name("tiltyard-queue".into()).spawn(wait).ok().map(|_| true)
        }
        Err(TryLockError::Error(_)) => None,
    }
}
