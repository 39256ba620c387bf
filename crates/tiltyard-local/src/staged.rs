//! A file on its way to its name: filled, synced, named, and then the name is synced.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use object_store::{PutPayload, PutResult, Result};
use tiltyard_commit::Heartbeat;

use crate::create::{self, CreateMethod};
use crate::read::STRIDE;
use crate::{LocalStore, error, names, paths, platform, read};

/// What to do when the target exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IfExists {
    Replace,
    Fail,
}

/// An open temporary file beside its target. Dropping it removes the file.
#[derive(Debug)]
pub(crate) struct StagedFile {
    file: File,
    name: TemporaryName,
    target: PathBuf,
}

#[derive(Debug)]
struct TemporaryName {
    store: LocalStore,
    path: PathBuf,
    in_use: bool,
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        if self.in_use {
            _ = self.store.disk.remove_file(&self.path);
        }
    }
}

impl StagedFile {
    pub(crate) fn create(store: &LocalStore, target: PathBuf) -> Result<Self> {
        store.admit_write(&target)?;
        let path = target.with_file_name(names::temporary());
        let file = store.disk.with_parents(&path, || store.disk.create_file(&path));
        let file = file.map_err(|cause| write_failed(&target, cause))?;
        Ok(Self { file, name: TemporaryName { store: store.clone(), path, in_use: true }, target })
    }

    pub(crate) fn write_at(&self, mut offset: u64, payload: &PutPayload) -> Result<()> {
        for chunk in payload.iter().flat_map(|chunk| chunk.chunks(STRIDE)) {
            platform::write_at(&self.file, offset, chunk).map_err(|cause| write_failed(&self.target, cause))?;
            offset += chunk.len() as u64;
            Heartbeat::current().beat();
        }
        Ok(())
    }

    pub(crate) fn copy_from(&mut self, source: &mut File) -> Result<()> {
        let failed = |cause| write_failed(&self.target, cause);
        while io::copy(&mut source.take(STRIDE as u64), &mut self.file).map_err(failed)? > 0 {
            Heartbeat::current().beat();
        }
        Ok(())
    }

    /// Gives the file its name, durably if the store syncs.
    pub(crate) fn publish(self, if_exists: IfExists) -> Result<PutResult> {
        let (store, target) = (self.name.store.clone(), self.target.clone());
        let (e_tag, mut name) = self.seal().map_err(|cause| write_failed(&target, cause))?;
        match if_exists {
            IfExists::Replace => store.disk.rename(&name.path, &target).map_err(|cause| {
                let lacking = platform::is_unimplemented(&cause);
                write_failed(&target, if lacking { error::unusable_mount("cannot rename", &cause) } else { cause })
            })?,
            IfExists::Fail => {
                move_if_absent(&name, &target)?;
                store.queues.let_next_in(paths::parent(&target));
            }
        }
        name.in_use = false;
        store.make_durable(paths::parent(&target))?;
        Ok(PutResult { e_tag: Some(e_tag), version: None, extensions: Default::default() })
    }

    /// Publishes the file as a create-only write would, removes it again, and says how it went.
    pub(crate) fn rehearse(self) -> Result<CreateMethod> {
        let Self { file, name, target } = self;
        drop(file);
        let method = move_if_absent(&name, &target)?;
        _ = name.store.disk.remove_file(&target);
        Ok(method)
    }

    /// Finishes the contents and closes the file, since some mounts cannot rename an open one.
    fn seal(self) -> io::Result<(String, TemporaryName)> {
        // The kernel's own timestamps move in ticks of milliseconds, too coarse for the e-tag to tell two writes apart.
        _ = self.file.set_modified(SystemTime::now());
        let metadata = self.file.metadata()?;
        // Nothing tells how far a sync has got, or the close that a network file system uploads in. 1 MB/s is allowed for.
        Heartbeat::current().allow(Duration::from_micros(metadata.len()));
        if self.name.store.sync {
            self.name.store.disk.sync_file(&self.file, &self.name.path)?;
        }
        let e_tag = read::e_tag(&self.file.metadata()?, || Ok(&self.file))?;
        platform::close(self.file)?;
        Ok((e_tag, self.name))
    }
}

fn move_if_absent(name: &TemporaryName, target: &Path) -> Result<CreateMethod> {
    create::move_if_absent(&name.store.disk, &name.path, target)
        .map_err(|cause| write_failed(target, cause))?
        .ok_or_else(|| error::already_exists(target))
}

pub(crate) fn write_failed(target: &Path, cause: io::Error) -> object_store::Error {
    // FAT and exFAT drivers answer "not found" to a name that they cannot store.
    let odd = |c| r#":*?"<>|\"#.contains(c);
    let has_odd_name = target.iter().skip(if cfg!(windows) { 2 } else { 1 }).any(|s| s.to_string_lossy().contains(odd));
    if has_odd_name && matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) {
        let hint = format!(r#"{cause}; this file system may not allow : * ? " < > | \ in names"#);
        return error::failed("write", target, io::Error::new(ErrorKind::InvalidFilename, hint));
    }
    error::failed("write", target, cause)
}
