//! Gives a finished file a name, unless the name is taken.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::disk::Disk;
use crate::mount::Atomic;
use crate::{claim, paths, platform};

/// How create-only writes pick one winner in a directory. Each write uses the first that the file system accepts, if
/// that file system is known to do it atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CreateMethod {
    /// A hard link to the finished file, which is also what Lance's own writers use.
    HardLink,
    /// A rename that the operating system refuses when the target exists.
    ExclusiveRename,
    /// A plain rename out of a claim directory that holds one writer's file at a time.
    ClaimDirectory,
}

impl fmt::Display for CreateMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HardLink => "hard link",
            Self::ExclusiveRename => "exclusive rename",
            Self::ClaimDirectory => "claim directory",
        })
    }
}

/// Moves the temporary `file` to `target` in the same directory. Returns `None` if `target` exists.
///
/// The choice is not remembered: a declined call costs little, and one store spans every mount.
pub(crate) fn move_if_absent(disk: &Disk, file: &Path, target: &Path) -> io::Result<Option<CreateMethod>> {
    let atomic = Atomic::at(paths::parent(target))?;
    atomic.require_links()?;
    match disk.hard_link(file, target) {
        // NFS repeats a request whose reply was lost, and then trips over the link that it made itself.
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !platform::has_second_name(file) => return Ok(None),
        Err(error) if platform::is_declined(&error) => {}
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {
            // The target is published. A temporary name that stays behind is swept up later.
            _ = disk.remove_file(file);
            return Ok(Some(CreateMethod::HardLink));
        }
    }
    atomic.require_renames()?;
    match disk.rename_exclusive(file, target) {
        Ok(()) => Ok(Some(CreateMethod::ExclusiveRename)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        Err(error) if platform::is_declined(&error) => {
            Ok(claim::move_if_absent(disk, file, target)?.then_some(CreateMethod::ClaimDirectory))
        }
        Err(error) => Err(error),
    }
}
