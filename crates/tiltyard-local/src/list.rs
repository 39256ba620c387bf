//! Listings. They come in the file system's order, follow symbolic links, and leave out temporary files, files that
//! vanish meanwhile and names that no object path can spell.

use std::fs::DirEntry;
use std::io;
use std::path::Path as FsPath;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, Result};
use tiltyard_commit::Heartbeat;
use walkdir::WalkDir;

use crate::error::{self, if_present};
use crate::pool::blocking;
use crate::{names, paths, read};

/// How many files one trip to the blocking pool describes.
const PAGE: usize = 1024;

/// Every object below `prefix`, and after `offset` if there is one.
pub(crate) fn recursive(prefix: Path, offset: Option<Path>) -> BoxStream<'static, Result<ObjectMeta>> {
    let root = paths::resolve(&prefix);
    let entries = WalkDir::new(&root).min_depth(1).follow_links(true).into_iter();
    let entries = entries.filter_entry(|entry| !entry.file_name().to_str().is_some_and(names::is_ours));
    let objects = entries.filter_map(move |entry| {
        let entry = match walked(entry, &root) {
            Ok(entry) => entry?,
            Err(error) => return Some(Err(error)),
        };
        if !entry.file_type().is_file() || names::is_hidden_file(entry.file_name().to_str()?) {
            return None;
        }
        let location = paths::below(&prefix, &root, entry.path())?;
        if offset.as_ref().is_some_and(|offset| location <= *offset) {
            return None;
        }
        describe_if_present(location, entry.path()).transpose()
    });
    let pages = stream::try_unfold(Some(objects), |objects| async move {
        let Some(mut objects) = objects else { return Ok(None) };
        blocking(move || {
            let page: Vec<_> = objects.by_ref().take(PAGE).collect();
            let rest = (page.len() == PAGE).then_some(objects);
            Ok(Some((stream::iter(page), rest)))
        })
        .await
    });
    pages.try_flatten().boxed()
}

/// An entry of a walk, or `None` if it has vanished.
pub(crate) fn walked(entry: walkdir::Result<walkdir::DirEntry>, root: &FsPath) -> Result<Option<walkdir::DirEntry>> {
    Heartbeat::current().beat();
    match entry {
        Ok(entry) => Ok(Some(entry)),
        Err(error) if error.io_error().is_some_and(error::is_absent) => Ok(None),
        Err(error) => Err(error::failed("list", root, error.into())),
    }
}

pub(crate) fn describe_if_present(location: Path, path: &FsPath) -> Result<Option<ObjectMeta>> {
    let file = if_present(read::describe(location, path));
    Heartbeat::current().beat();
    file.map_err(|cause| error::failed("examine", path, cause))
}

/// The objects and directories directly in `prefix`.
pub(crate) fn one_level(prefix: &Path) -> Result<ListResult> {
    let directory = paths::resolve(prefix);
    let mut listing = ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
    for entry in entries(&directory).map_err(|cause| error::failed("list", &directory, cause))? {
        let (name, entry) = entry.map_err(|cause| error::failed("list", &directory, cause))?;
        let path = entry.path();
        let Some(location) = paths::below(prefix, &directory, &path) else { continue };
        match describe_if_present(location.clone(), &path)? {
            Some(object) if !names::is_hidden_file(&name) => listing.objects.push(object),
            None if path.is_dir() => listing.common_prefixes.push(location),
            _ => {}
        }
    }
    listing.common_prefixes.sort();
    Ok(listing)
}

/// Up to `limit` names of files in `directory`.
pub(crate) fn file_names(directory: &FsPath, limit: usize) -> io::Result<Vec<String>> {
    let is_file = |name: &str, entry: &DirEntry| {
        !names::is_hidden_file(name) && !entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let files = entries(directory)?.filter(|entry| entry.as_ref().map_or(true, |(name, entry)| is_file(name, entry)));
    files.take(limit).map(|entry| Ok(entry?.0)).collect()
}

/// The entries of `directory` with their names, other than our own. A missing directory has none.
fn entries(directory: &FsPath) -> io::Result<impl Iterator<Item = io::Result<(String, DirEntry)>>> {
    let named = |entry: DirEntry| Some((entry.file_name().into_string().ok().filter(|n| !names::is_ours(n))?, entry));
    let heartbeat = Heartbeat::current();
    let entries = if_present(directory.read_dir())?.into_iter().flatten().inspect(move |_| heartbeat.beat());
    Ok(entries.filter_map(move |entry| entry.map(named).transpose()))
}
