//! Create-only writes on a file system that has nothing but plain renames, such as exFAT under FUSE.
//!
//! A writer puts its finished file, which has a unique name, in a directory of its own and renames that directory to
//! the claim. The rename fails while the claim holds another file, so the claim has one occupant at a time. The
//! occupant checks that the target is absent and renames its file from the claim to the target.
//!
//! A writer that tires of waiting moves the occupant's file out of the claim. That is safe even if the occupant is
//! only paused: its last rename finds no source, and it starts again. So a successful last rename proves that the
//! file sat in the claim ever since the check, and that nobody else published in between. Safety rests on no clock,
//! and on no file lock, which two spellings of a case-folded path can both be granted.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::disk::Disk;
use crate::error::{if_present, unusable_mount};
use crate::{names, paths, platform};

/// How long one occupant may keep the claim, which it needs for two calls.
const PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);

/// Moves the temporary `file` to `target` in the same directory. Returns false if `target` exists.
pub(crate) fn move_if_absent(disk: &Disk, file: &Path, target: &Path) -> io::Result<bool> {
    let name = file.file_name().ok_or(ErrorKind::InvalidInput)?;
    let deadline = Instant::now() + GIVE_UP_AFTER;
    loop {
        let mut candidate = Candidate::new(disk, file, name)?;
        if !candidate.occupy_claim(target, deadline)? || exists(target)? {
            return Ok(false);
        }
        match disk.rename(&candidate.directory.join(name), target) {
            Ok(()) => return Ok(true),
            Err(evicted) if evicted.kind() == ErrorKind::NotFound && exists(file)? => {}
            Err(error) => return Err(error),
        }
    }
}

fn exists(path: &Path) -> io::Result<bool> {
    Ok(if_present(path.symlink_metadata())?.is_some())
}

/// A writer's file in a directory of its own, which may become the claim. Dropping it withdraws the file.
struct Candidate<'a> {
    disk: &'a Disk,
    directory: PathBuf,
    name: &'a OsStr,
}

impl<'a> Candidate<'a> {
    fn new(disk: &'a Disk, file: &Path, name: &'a OsStr) -> io::Result<Self> {
        let candidate = Self { disk, directory: file.with_file_name(names::temporary()), name };
        disk.create_directory(&candidate.directory)?;
        disk.rename(file, &candidate.directory.join(name)).map_err(explain_declined)?;
        Ok(candidate)
    }

    /// Waits until this candidate is the claim. Returns false if `target` appears meanwhile.
    fn occupy_claim(&mut self, target: &Path, deadline: Instant) -> io::Result<bool> {
        let claim = self.directory.with_file_name(names::CLAIM);
        let mut watched = (Vec::new(), Instant::now());
        let mut pause = Duration::from_micros(250);
        while Instant::now() < deadline {
            match self.disk.rename(&self.directory, &claim) {
                Ok(()) => {
                    self.directory = claim;
                    return Ok(true);
                }
                Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {}
                // Windows answers "access denied" when the target is a directory.
                Err(_) if cfg!(windows) && exists(&claim)? => {}
                Err(error) => return Err(explain_declined(error)),
            }
            if exists(target)? {
                return Ok(false);
            }
            let occupants = occupants(&claim)?;
            if occupants.is_empty() {
                _ = self.disk.remove_directory(&claim);
            }
            if occupants != watched.0 {
                watched = (occupants, Instant::now());
            } else if watched.1.elapsed() > PATIENCE {
                evict(self.disk, &claim, &occupants)?;
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Err(io::Error::new(ErrorKind::TimedOut, format!("other writers kept {} busy", claim.display())))
    }
}

impl Drop for Candidate<'_> {
    fn drop(&mut self) {
        // Neither call can harm a later occupant: its file has another name, and keeps the directory from being empty.
        _ = self.disk.remove_file(&self.directory.join(self.name));
        _ = self.disk.remove_directory(&self.directory);
    }
}

fn occupants(claim: &Path) -> io::Result<Vec<OsString>> {
    let names = claim.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    Ok(if_present(names)?.unwrap_or_default())
}

/// Puts each occupant back where its writer, if alive, will look for it.
fn evict(disk: &Disk, claim: &Path, occupants: &[OsString]) -> io::Result<()> {
    for name in occupants {
        let ours = name.to_str().is_some_and(names::is_ours);
        let home = paths::parent(claim).join(if ours { name.clone() } else { names::temporary().into() });
        if_present(disk.rename(&claim.join(name), &home))?;
    }
    Ok(())
}

fn explain_declined(error: io::Error) -> io::Error {
    if platform::is_declined(&error) { unusable_mount("has no hard links and no usable rename", &error) } else { error }
}
