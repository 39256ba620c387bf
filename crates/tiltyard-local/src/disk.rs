//! The calls that change the disk. Tests put an [`Interceptor`] in front of them.

use std::fmt::Debug;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Arc;

use tiltyard_commit::Heartbeat;

use crate::platform::{self, Directory};

/// One call that changes the disk or makes a change durable.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "power-loss"), expect(dead_code, reason = "only the recorder reads every path"))]
pub(crate) enum Step<'a> {
    CreateFile(&'a Path),
    CreateDirectory(&'a Path),
    SyncFile(&'a Path),
    SyncDirectory(&'a Path),
    HardLink(&'a Path, &'a Path),
    Rename(&'a Path, &'a Path),
    RenameExclusive(&'a Path, &'a Path),
    Remove(&'a Path),
}

/// Decides whether and when a step is performed.
pub(crate) trait Interceptor: Debug + Send + Sync {
    fn intercept(&self, step: Step<'_>, perform: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    /// Outermost first. Empty outside tests.
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
}

impl Disk {
    /// Creates a file that must not exist yet.
    pub(crate) fn create_file(&self, path: &Path) -> io::Result<File> {
        self.open(path, OpenOptions::new().read(true).write(true).create_new(true))
    }

    /// Opens a file for writing, creating it if need be and keeping its contents.
    pub(crate) fn open_or_create_file(&self, path: &Path) -> io::Result<File> {
        self.open(path, OpenOptions::new().write(true).create(true).truncate(false))
    }

    pub(crate) fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.run(Step::CreateDirectory(path), || fs::create_dir(path))
    }

    pub(crate) fn sync_file(&self, file: &File, path: &Path) -> io::Result<()> {
        self.run(Step::SyncFile(path), || platform::sync_file(file))
    }

    pub(crate) fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.run(Step::SyncDirectory(path), || platform::sync_directory(path))
    }

    pub(crate) fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run(Step::HardLink(from, to), || fs::hard_link(from, to))
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run(Step::Rename(from, to), || fs::rename(from, to))
    }

    pub(crate) fn rename_exclusive(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.run(Step::RenameExclusive(from, to), || platform::rename_exclusive(from, to))
    }

    pub(crate) fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.run(Step::Remove(path), || fs::remove_file(path))
    }

    /// Removes the last name of `path` from `directory`, wherever the rest of `path` leads by now.
    pub(crate) fn remove_file_in(&self, directory: &Directory, path: &Path) -> io::Result<()> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        self.run(Step::Remove(path), || directory.remove_file(name))
    }

    /// Removes a directory if it is empty.
    pub(crate) fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.run(Step::Remove(path), || fs::remove_dir(path))
    }

    /// Runs `create`, which makes `path`, again after creating the directories that it found missing.
    pub(crate) fn with_parents<T>(&self, path: &Path, mut create: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        // More than one round, since a sweep may remove the new directory while it is still empty.
        for _ in 0..3 {
            match (create(), path.parent()) {
                (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
                    match self.create_directories(parent) {
                        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                        _ => {}
                    }
                }
                (result, _) => return result,
            }
        }
        create()
    }

    fn create_directories(&self, directory: &Path) -> io::Result<()> {
        let create = || match self.create_directory(directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        };
        match (create(), directory.parent()) {
            (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
                self.create_directories(parent).and_then(|()| create())
            }
            (result, _) => result,
        }
    }

    fn open(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        let mut file = None;
        self.run(Step::CreateFile(path), || options.open(path).map(|opened| file = Some(opened)))?;
        file.ok_or_else(|| io::Error::other("the file was never opened"))
    }

    fn run(&self, step: Step<'_>, mut perform: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        run_through(&self.interceptors, step, &mut perform).inspect(|()| Heartbeat::current().beat())
    }
}

fn run_through(
    interceptors: &[Arc<dyn Interceptor>],
    step: Step<'_>,
    perform: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<()> {
    match interceptors {
        [] => perform(),
        [outer, inner @ ..] => outer.intercept(step, &mut || run_through(inner, step, perform)),
    }
}
