//! From the arguments that name input to its rows: files, folders, URLs and standard input.

mod pipes;
mod remote;

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use tiltyard_input::{Options, Reader, Source};
use walkdir::WalkDir;

pub(crate) use self::pipes::{EmptyPipe, check_stdin, is_stdin};
use self::remote::Downloads;
use crate::context::Context;
use crate::flags::input::InputFlags;
use crate::output::{self, progress};

/// The folders by which a table shows that not all files beside them are its rows.
const TABLE_FOLDERS: [&str; 3] = ["_versions", "_delta_log", ".hoodie"];

/// How one command reads its input.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) context: &'a Context,
    pub(crate) flags: &'a InputFlags,
    pub(crate) empty: EmptyPipe,
}

impl Inputs<'_> {
    /// Opens the files, and tells the user what was decided about them.
    pub(crate) async fn read(self, arguments: &[PathBuf], options: Options) -> Result<Reader> {
        check_stdin(arguments)?;
        progress::begin("reading");
        let (mut sources, downloads) = (Vec::new(), Downloads::default());
        for argument in arguments {
            sources.extend(self.find(argument, &downloads).await?);
        }
        let reader = tokio::task::spawn_blocking(move || Reader::open(sources, &options)).await??;
        reader.notes().iter().for_each(|note| output::message("note", note));
        Ok(reader)
    }

    async fn find(self, argument: &Path, downloads: &Downloads) -> Result<Vec<Source>> {
        let is_url = argument.to_str().is_some_and(|text| text.contains("://")) && !argument.exists();
        let storage = is_url.then(|| self.context.options.storage(argument)).transpose()?;
        let local = storage.as_ref().map_or(Ok(argument.to_owned()), |storage| storage.url().to_file_path());
        let (named, mut found, mut mark) = match (local, storage) {
            (Ok(path), _) => (names_along(&path), self.list_local(&path)?, table_above(&path)),
            (_, Some(storage)) => {
                let named = storage.root().parts().map(|part| part.as_ref().into()).collect();
                (named, downloads.list(&storage).await?, remote::table_above(storage).await)
            }
            (_, None) => Default::default(),
        };
        let below = || found.iter().flat_map(|(parts, _)| parts);
        // A single file is taken at the user's word.
        mark = mark.filter(|_| below().next().is_some());
        if let Some(mark) = mark.or(TABLE_FOLDERS.into_iter().find(|mark| below().any(|part| part == mark))) {
            let folder = argument.display();
            bail!(
                "{folder} holds a table or a part of one, with its {mark}, and not all its files are rows: export the rows"
            );
        }
        found.retain(|(parts, _)| !parts.iter().any(|part| is_hidden(part)));
        found.sort_by(|one, other| one.0.cmp(&other.0));
        if found.is_empty() {
            bail!("there is no file at or in {}", argument.display());
        }
        let in_folders = |(below, source): Found| {
            let mut folders: Vec<_> =
                named.iter().map(|it| (it, false)).chain(below.iter().map(|it| (it, true))).collect();
            folders.pop();
            let folders = folders.into_iter().filter(|_| !self.flags.no_folder_columns);
            folders.fold(source, |source, (folder, is_required)| source.in_folder(folder, is_required))
        };
        Ok(found.into_iter().map(in_folders).collect())
    }

    fn list_local(self, path: &Path) -> Result<Vec<Found>> {
        if !path.is_dir() {
            return Ok(vec![(Vec::new(), self.empty.source(path)?)]);
        }
        let mut found = Vec::new();
        for entry in WalkDir::new(path).follow_links(true) {
            let entry = entry?;
            let below = entry.path().strip_prefix(path)?.iter().map(|part| part.to_string_lossy().into());
            found.extend(entry.file_type().is_file().then(|| (below.collect(), Source::path(entry.path()))));
        }
        Ok(found)
    }
}

/// A file, after the names that lead to it from the argument.
type Found = (Vec<String>, Source);

/// Those that the path stays in.
fn names_along(path: &Path) -> Vec<String> {
    path.components().fold(Vec::new(), |mut names, part| {
        match part {
            Component::Normal(name) => names.push(name.to_string_lossy().into()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
        names
    })
}

/// The mark of the table that a folder like `day=2025-01-02` is a partition of.
fn table_above(folder: &Path) -> Option<&'static str> {
    let folder = folder.canonicalize().ok()?;
    let root =
        folder.ancestors().find(|it| !it.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'=')))?;
    TABLE_FOLDERS.into_iter().find(|mark| root.join(mark).is_dir())
}

/// As `_SUCCESS` and `.part-0.crc` are.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) && !name.contains('=') || name.ends_with("_$folder$")
}
