//! What the same bytes cost on the same disk with no table format in the way.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Files and their sizes.
pub(super) type Files = BTreeMap<PathBuf, u64>;

pub(super) fn files_below(directory: &Path) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_below(&entry.path())?);
        } else {
            files.insert(entry.path(), entry.metadata()?.len());
        }
    }
    Ok(files)
}

/// The time to write new files of these sizes, one after another and without syncing.
pub(super) fn write(files: &Files, directory: &Path) -> io::Result<Duration> {
    let bytes = vec![1; files.values().max().map_or(0, |size| *size as usize)];
    let started = Instant::now();
    for (number, size) in files.values().enumerate() {
        File::create_new(directory.join(number.to_string()))?.write_all(&bytes[..*size as usize])?;
    }
    Ok(started.elapsed())
}

/// The time to read these files into memory that is already mapped.
pub(super) fn read(files: &Files) -> io::Result<Duration> {
    let mut bytes = vec![1; files.values().max().map_or(0, |size| *size as usize)];
    let started = Instant::now();
    for (path, size) in files {
        File::open(path)?.read_exact(&mut bytes[..*size as usize])?;
    }
    Ok(started.elapsed())
}
