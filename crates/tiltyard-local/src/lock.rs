//! An exclusive lock on a directory, which the operating system releases when its holder dies.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use object_store::Result;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard, oneshot};

use crate::disk::Disk;
use crate::error::{self, if_present};
use crate::pool::blocking;
use crate::{names, platform};

/// Holds a directory's lock until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub(crate) struct DirectoryLock {
    file: File,
    _turn: OwnedMutexGuard<()>,
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        _ = self.file.unlock();
    }
}

pub(crate) async fn acquire(disk: Disk, directory: PathBuf) -> Result<DirectoryLock> {
    let turn = queue_for(&directory).lock_owned().await;
    let (sender, receiver) = oneshot::channel();
    let failed = {
        let directory = directory.clone();
        move |cause| error::failed("lock", &directory, cause)
    };
    blocking(move || {
        match lock_file(&disk, &directory, try_lock).transpose() {
            Some(outcome) => _ = sender.send(outcome.map(|file| DirectoryLock { file, _turn: turn })),
            // The wait gets a thread of its own, because a runtime cannot shut down while its pool is blocked.
            None => {
                let wait = move || {
                    if let Some(outcome) = lock_file(&disk, &directory, |file| file.lock().map(|()| true)).transpose() {
                        _ = sender.send(outcome.map(|file| DirectoryLock { file, _turn: turn }));
                    }
                };
                let thread = std::thread::Builder::new().name("tiltyard-lock".into());
                return Ok(thread.spawn(wait).map(drop));
            }
        }
        Ok(Ok(()))
    })
    .await?
    .map_err(&failed)?;
    receiver.await.map_err(io::Error::other).flatten().map_err(failed)
}

/// Tasks of one process wait in line here, so that at most one thread per directory waits for other processes.
fn queue_for(directory: &Path) -> Arc<Queue<()>> {
    static QUEUES: Mutex<BTreeMap<PathBuf, Weak<Queue<()>>>> = Mutex::new(BTreeMap::new());
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    queues.get(directory).and_then(Weak::upgrade).unwrap_or_else(|| {
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::default();
        queues.insert(directory.to_owned(), Arc::downgrade(&queue));
        queue
    })
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Opens the directory's lock file and locks it with `lock`. `None` if `lock` says that it is busy.
fn lock_file(disk: &Disk, directory: &Path, lock: fn(&File) -> io::Result<bool>) -> io::Result<Option<File>> {
    let open = || {
        let path = stored_spelling(directory)?.join(names::LOCK);
        Ok((platform::open_lock_file(&path)?, path))
    };
    loop {
        let (file, path) = disk.with_parents(&directory.join(names::LOCK), open)?;
        match lock(&file) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        // A sweep may have removed the file while we waited, and then its lock excludes nobody.
        let locked = platform::file_id(&file.metadata()?);
        if if_present(path.metadata())?.is_some_and(|named| platform::file_id(&named) == locked) {
            return Ok(Some(file));
        }
    }
}

/// Removes the directory's lock file unless somebody holds it.
pub(crate) fn remove_if_free(disk: &Disk, directory: &Path) -> io::Result<()> {
    // Windows refuses to remove a lock file that anyone has open, ourselves included.
    let held = if cfg!(windows) { None } else { lock_file(disk, directory, try_lock)? };
    if cfg!(windows) || held.is_some() {
        disk.remove_file(&stored_spelling(directory)?.join(names::LOCK))?;
    }
    Ok(())
}

/// The path with each name spelled as its directory lists it.
///
/// A FUSE file system that folds case shows the kernel one file per spelling, and each has a lock of its own.
fn stored_spelling(directory: &Path) -> io::Result<PathBuf> {
    if cfg!(windows) {
        return Ok(directory.to_owned());
    }
    let mut stored = PathBuf::new();
    for name in &directory.canonicalize()? {
        let listed = name.to_str().and_then(|name| listed_spelling(&stored, name));
        stored.push(listed.as_deref().map_or(name, AsRef::as_ref));
    }
    Ok(stored)
}

/// How `parent` lists `name`, if it folds case and that is another spelling.
fn listed_spelling(parent: &Path, name: &str) -> Option<String> {
    // Letter by letter, as file systems do it: `ß` does not become `SS`.
    let upper = |text: &str| -> String {
        text.chars()
            .map(|c| if c.to_uppercase().len() == 1 { c.to_uppercase().next().unwrap_or(c) } else { c })
            .collect()
    };
    let folded = upper(name);
    let other = if folded == name { name.to_lowercase() } else { folded.clone() };
    if other == name || !parent.join(other).exists() {
        return None;
    }
    let listed = parent.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut spellings: Vec<_> = listed.filter(|listed| upper(listed) == folded).collect();
    if spellings.iter().any(|listed| listed == name) { None } else { spellings.pop() }
}
