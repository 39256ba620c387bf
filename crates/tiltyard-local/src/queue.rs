//! Lets the writers of one machine come to a directory one after another, so that none syncs a file only to lose.
//!
//! The queue is the operating system's, for a lock on the directory itself. No guarantee rests on it.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tiltyard_commit::QueuePlace;
use tokio::sync::oneshot;

use crate::pool::blocking;

/// One store's places, by directory.
#[derive(Debug, Default)]
pub(crate) struct Queues(Mutex<HashMap<PathBuf, Vec<Weak<Place>>>>);

#[derive(Debug)]
struct Place {
    directory: File,
    /// Whoever wants the place. A thread may wait on when that has gone.
    owner: Weak<()>,
}

impl Drop for Place {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        _ = self.directory.unlock();
    }
}

impl Queues {
    /// `None` where directories have no locks, and behind a writer that has stalled.
    pub(crate) async fn join(self: Arc<Self>, directory: PathBuf) -> Option<QueuePlace> {
        let (owner, (sender, front)) = (Arc::new(()), oneshot::channel());
        let wanted = Arc::downgrade(&owner);
        blocking(move || Ok(self.enter(directory, wanted, sender))).await.ok()??;
        let (place, has_waited) = front.await.ok()?;
        Some(QueuePlace::new((place, owner), has_waited))
    }

    fn enter(&self, directory: PathBuf, owner: Weak<()>, front: oneshot::Sender<(Arc<Place>, bool)>) -> Option<()> {
        let place = Arc::new(Place { directory: File::open(&directory).ok()?, owner });
        {
            let mut all = self.places();
            all.retain(|_, places| {
                places.retain(|place| place.strong_count() > 0);
                !places.is_empty()
            });
            let places = all.entry(directory).or_default();
            // Each wait that was given up has left a thread behind.
            if places.iter().filter_map(Weak::upgrade).any(|earlier| earlier.owner.strong_count() == 0) {
                return None;
            }
            places.push(Arc::downgrade(&place));
        }
        match place.directory.try_lock() {
            Ok(()) => front.send((place, false)).ok(),
            // The wait gets a thread of its own, because a runtime cannot shut down while its pool is blocked.
            Err(TryLockError::WouldBlock) => {
                let wait = move || place.directory.lock().map(|()| drop(front.send((place, true))));
                std::thread::Builder::new().name("tiltyard-queue".into()).spawn(wait).ok().map(drop)
            }
            Err(TryLockError::Error(_)) => None,
        }
    }

    /// A file has got its name in `directory`, so the next writer can sync its file while we sync the directory.
    pub(crate) fn let_next_in(&self, directory: &Path) {
        let places = self.places().get(directory).cloned().unwrap_or_default();
        places.iter().filter_map(Weak::upgrade).for_each(|place| _ = place.directory.unlock());
    }

    fn places(&self) -> MutexGuard<'_, HashMap<PathBuf, Vec<Weak<Place>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
