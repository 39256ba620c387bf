//! Removing what listings do not show: temporary files of crashed writers, and empty directories.

use std::io::ErrorKind;
use std::path::Path as FsPath;
use std::time::SystemTime;

use object_store::path::Path;
use object_store::{ObjectMeta, Result};
use walkdir::WalkDir;

use crate::disk::Disk;
use crate::error::{self, if_present};
use crate::{list, lock, names, paths};

pub(crate) fn leftovers(disk: &Disk, prefix: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>> {
    let root = paths::resolve(prefix);
    let mut found = Vec::new();
    for entry in WalkDir::new(&root).min_depth(1).contents_first(true) {
        let Some(entry) = list::walked(entry, &root)? else { continue };
        let (path, Some(name)) = (entry.path(), entry.file_name().to_str()) else { continue };
        if entry.file_type().is_dir() {
            let is_old = entry.metadata().ok().and_then(|m| m.modified().ok()).is_some_and(|time| time < before);
            let was_emptied =
                found.last().is_some_and(|file: &ObjectMeta| paths::resolve(&file.location).starts_with(path));
            let is_segment = path.parent() == Some(&root.join("_indices"));
            if !dry_run && (is_old && is_segment || names::is_ours(name) && (is_old || was_emptied)) {
                _ = disk.remove_directory(path);
            }
        } else if path.strip_prefix(&root).is_ok_and(|relative| is_leftover(relative, name)) {
            let Some(location) = paths::below(prefix, &root, path) else { continue };
            let Some(file) = list::describe_if_present(location, path)? else { continue };
            if SystemTime::from(file.last_modified) < before {
                if !dry_run {
                    if_present(disk.remove_file(path)).map_err(|cause| error::failed("remove", path, cause))?;
                }
                found.push(file);
            }
        }
    }
    Ok(found)
}

/// A name such as `invoice#12` is hidden too, so Lance's scratch is told by the file that it was to become.
fn is_leftover(relative: &FsPath, name: &str) -> bool {
    let extension = name.rsplit_once('.').and_then(|(_, rest)| rest.split(['#', '-']).next());
    let directory = relative.parent().and_then(FsPath::to_str).unwrap_or_default();
    let is_lances = match (directory, extension.unwrap_or_default()) {
        ("data", "lance") | ("_versions", "manifest") | ("_transactions", "txn") | ("_deletions", "arrow" | "bin") => {
            true
        }
        ("_versions", _) => name.starts_with("latest_version_hint.json#"),
        (_, "lance" | "idx") => relative.starts_with("_indices"),
        _ => false,
    };
    (names::is_ours(name) || is_lances) && names::is_hidden_file(name) && name != names::LOCK
}

pub(crate) fn empty_directories(disk: &Disk, root: &FsPath) -> Result<()> {
    for entry in WalkDir::new(root).contents_first(true) {
        let Some(entry) = list::walked(entry, root)? else { continue };
        let directory = entry.path();
        if !entry.file_type().is_dir() {
            continue;
        }
        if holds_only_a_lock(directory) {
            _ = lock::remove_if_free(disk, directory);
        }
        let Err(cause) = if_present(disk.remove_directory(directory)) else { continue };
        // A directory that is in use stays: it has files, is a mount point, or is the root and its parent is not ours.
        let in_use = [ErrorKind::DirectoryNotEmpty, ErrorKind::AlreadyExists, ErrorKind::ResourceBusy];
        if !in_use.contains(&cause.kind()) && entry.depth() > 0 {
            return Err(error::failed("remove", directory, cause));
        }
    }
    Ok(())
}

fn holds_only_a_lock(directory: &FsPath) -> bool {
    let names = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.take(2).eq([names::LOCK])
}
