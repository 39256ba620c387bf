//! Replaces the files that an orphan has named.
//!
//! Lance's cleanup takes an orphan for an old version, and removes the files that only it names. Such a cleanup may be
//! under way when the commit lands on top, so the commit goes on with copies.

use object_store::ObjectStoreExt;
use tiltyard_format::{Fragment, Index, pb};

use super::StagedFiles;
use super::sweep::directory_of;
use crate::transaction::operation::Change;
use crate::{Alteration, Conflict, Overlap, Result};

/// Makes `change` name a copy of each of its data files that is exposed.
pub(super) async fn copy_files(change: &mut Change, files: &StagedFiles, head: u64) -> Result<()> {
    let mut new: Vec<&mut Fragment> = Vec::new();
    match change {
        Change::Overwrite { fragments, .. } | Change::Append { fragments } | Change::Update { fragments, .. } => {
            new.extend(fragments);
        }
        Change::Rewrite { groups, indices } => {
            check_segments(&indices.added, files, head)?;
            new.extend(groups.iter_mut().flat_map(|(_, new)| new));
        }
        Change::Alter(Alteration { files: columns, fragments, segments, .. }) => {
            check_segments(segments, files, head)?;
            new.extend(fragments);
            for file in columns.values_mut().flatten() {
                copy(file, files).await?;
            }
        }
        Change::CreateIndex(update) if !update.added.is_empty() => {
            let reason = "another program's cleanup may remove the files of the new index: build it again";
            return Err(Conflict::incompatible(files.storage(), head, reason).over(Overlap::CleanedUp));
        }
        _ => {}
    }
    for fragment in new {
        let mut decoded = fragment.decode()?;
        for file in &mut decoded.files {
            copy(file, files).await?;
        }
        *fragment = Fragment::from(&decoded);
    }
    Ok(())
}

fn check_segments(segments: &[Index], files: &StagedFiles, head: u64) -> Result<()> {
    for segment in segments {
        if files.exposed().contains(&directory_of(files.storage(), segment)?) {
            let reason = "another program's cleanup may remove the files of the indices that it brings along";
            return Err(Conflict::retryable(files.storage(), head, reason).over(Overlap::CleanedUp));
        }
    }
    Ok(())
}

async fn copy(file: &mut pb::DataFile, files: &StagedFiles) -> Result<()> {
    let (storage, from) = (files.storage(), files.storage().data_path(&file.path));
    if files.exposed().contains(&from) {
        let sidecars = storage.sidecars(&file.path).await?;
        file.path = files.add_data_file();
        for sidecar in sidecars {
            let copy = files.add_sidecar(&file.path, sidecar.filename().unwrap_or_default());
            storage.object_store().copy(&sidecar, &copy).await?;
        }
        storage.object_store().copy(&from, &storage.data_path(&file.path)).await?;
    }
    Ok(())
}
