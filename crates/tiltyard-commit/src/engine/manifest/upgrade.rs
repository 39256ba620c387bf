//! Mends what old writers left out or got wrong, before our name on the manifest would make others trust it. What
//! cannot be mended is refused.

use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_format::{Fragment, Index, Manifest, pb};

use crate::fragments::check_consistent;
use crate::storage::PARALLEL_READS;
use crate::{Error, Result, Snapshot, Storage, TableFiles};

/// The manifest of `snapshot`, fit to be built on. `dropped` are the index segments that the commit removes anyway.
pub(crate) async fn upgraded(
    table: &Storage,
    snapshot: &Snapshot,
    files: &dyn TableFiles,
    dropped: impl Fn(&Index) -> bool,
) -> Result<Manifest> {
    let mut manifest = snapshot.manifest().clone();
    check_consistent(table, &manifest)?;
    let version = manifest.file_version()?;
    let format =
        manifest.data_format.get_or_insert(pb::DataFormat { file_format: "lance".into(), ..Default::default() });
    format.version.clone_from(&version);
    if snapshot.written_by_tiltyard() {
        return Ok(manifest);
    }
    if version == "0.1" && manifest.schema.fields.iter().any(|field| field.dictionary.is_some()) {
        return Err(Error::unsupported(format!(
            "{table} keeps the values of a dictionary column in its manifest, as legacy tables did: Tiltyard can \
             overwrite it, but not change it"
        )));
    }

    let reliable = manifest.has_reliable_row_counts();
    if !reliable || manifest.fragments.iter().any(|fragment| lacks_counts(&fragment)) {
        let counts: Vec<_> =
            manifest.fragments.iter().map(|fragment| counted(table, snapshot, files, fragment, reliable)).collect();
        manifest.fragments =
            stream::iter(counts).buffered(PARALLEL_READS).try_collect::<Vec<_>>().await?.into_iter().collect();
    }

    let reliable = manifest.has_reliable_coverage();
    for segment in manifest.indices.iter_mut().filter(|segment| !segment.is_system() && !dropped(segment)) {
        let has_bitmap = !segment.metadata().fragment_bitmap.is_empty();
        if reliable && has_bitmap {
            continue;
        }
        match files.index_coverage(table, snapshot, segment).await? {
            Some(coverage) => *segment = segment.with_coverage(Some(&coverage))?,
            // Lance would trust the bitmap under our name, and cannot search an index without one.
            None if has_bitmap => {
                return Err(Error::unsupported(format!(
                    "the index {:?} of {table} was written before Lance 0.8.15, and may be wrong about the fragments \
                     that it covers: drop it, or commit once with pylance, which mends it",
                    segment.name()
                )));
            }
            None => {}
        }
    }
    Ok(manifest)
}

fn lacks_counts(fragment: &Fragment) -> bool {
    !matches!(fragment.physical_rows(), Ok(1..))
        || !fragment.deletion_file().is_ok_and(|file| file.is_none_or(|file| file.num_deleted_rows > 0))
}

async fn counted(
    table: &Storage,
    snapshot: &Snapshot,
    files: &dyn TableFiles,
    mut fragment: Fragment,
    reliable: bool,
) -> Result<Fragment> {
    if !reliable || fragment.physical_rows()? == 0 {
        fragment = fragment.with_physical_rows(files.physical_rows(table, snapshot, &fragment).await?)?;
    }
    if let Some(file) = fragment.deletion_file()?.filter(|file| !reliable || file.num_deleted_rows == 0) {
        let home = table.home_of_deletions(snapshot.manifest(), &fragment)?;
        let num_deleted_rows = files.deleted_rows(&home, &fragment).await?.len();
        fragment = fragment.with_deletion_file(&pb::DeletionFile { num_deleted_rows, ..file })?;
    }
    Ok(fragment)
}
