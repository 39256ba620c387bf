//! Lets the threads that have changed one directory share a sync of it.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The directories that a thread is syncing.
#[derive(Debug, Default)]
pub(crate) struct SharedSyncs(Mutex<HashMap<PathBuf, Weak<Syncs>>>);

#[derive(Debug, Default)]
struct Syncs {
    begun: AtomicU64,
    /// The number of the last one that succeeded. Whoever holds the lock is syncing.
    done: Mutex<u64>,
}

impl Syncs {
    fn after(&self, too_early: u64, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        if *done <= too_early {
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            sync()?;
            *done = number;
        }
        Ok(())
    }
}

impl SharedSyncs {
    /// Returns after a `sync` that began after this call did, this thread's or another's.
    pub(crate) fn run(&self, directory: &Path, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let syncs = self.of(directory);
        syncs.after(syncs.begun.load(Ordering::SeqCst), sync)
    }

    fn of(&self, directory: &Path) -> Arc<Syncs> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(directory).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, syncs| syncs.strong_count() > 0);
            let syncs = Arc::default();
            all.insert(directory.to_owned(), Arc::downgrade(&syncs));
            syncs
        })
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn those_who_come_during_a_sync_share_the_next_one_unless_it_fails() {
        for (failing, expected) in [(0, 2), (2, 3)] {
            let (shared, directory, count) = (SharedSyncs::default(), Path::new("d"), AtomicU64::new(0));
            let sync = || match count.fetch_add(1, Ordering::SeqCst) + 1 {
                number if number == failing => Err(io::Error::other("planted")),
                _ => Ok(()),
            };
            thread::scope(|scope| {
                let first = || {
                    let (syncs, too_early) = (shared.of(directory), 1);
                    for _ in 0..4 {
                        let syncs = syncs.clone();
                        scope.spawn(move || syncs.after(too_early, sync));
                    }
                    sync()
                };
                shared.run(directory, first).unwrap();
            });
            assert_eq!(count.into_inner(), expected);
        }
    }

    #[test]
    fn a_sync_that_is_over_serves_nobody_who_comes_later() {
        let (shared, directory) = (SharedSyncs::default(), Path::new("d"));
        let _kept = shared.of(directory);
        shared.run(directory, || Ok(())).unwrap();
        assert!(shared.run(directory, || Err(io::Error::other("it ran"))).is_err());
    }
}
