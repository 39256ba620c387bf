//! Spares the losers of a race for a name the sync of their files. It is a courtesy: the link still picks the winner.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::paths;

const PAUSE: Duration = Duration::from_micros(200);
/// A holder that has stalled keeps the others waiting for no more than this many pauses.
const MAX_PAUSES: u32 = 100;

/// A lock on a directory, held from before a file is written until it has its name.
#[derive(Debug)]
pub(crate) struct RightOfWay(File);

impl RightOfWay {
    /// Waits for the writer ahead. `None` if that has taken `target` or takes long, and where directories have no locks.
    pub(crate) fn take(target: &Path) -> Option<Self> {
        let directory = File::open(paths::parent(target)).ok()?;
        for _ in 0..MAX_PAUSES {
            match directory.try_lock() {
                Ok(()) => return Some(Self(directory)),
                Err(TryLockError::WouldBlock) if !target.exists() => std::thread::sleep(PAUSE),
                Err(_) => break,
            }
        }
        None
    }
}

impl Drop for RightOfWay {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        _ = self.0.unlock();
    }
}
