//! Takes rows back out of the files that a change has written.
//!
//! A deletion file needs the final id of its fragment, which a new one does not have. So the file is copied.

use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::Result;
use tiltyard_format::Fragment;

use crate::write::draft::Draft;
use crate::write::input::Written;

/// A rival that has hit a file may well do so again. The copy is cut into parts, so that the next one is quick.
const PART_ROWS: u64 = 64 << 10;
const PART_BYTES: u64 = 16 << 20;
const MAX_PARTS: u64 = 16;

/// `fragments`, which have all the draft's columns, without the rows that have these numbers among all of theirs.
pub(in crate::write) async fn without_rows(
    draft: &mut Draft<'_>,
    fragments: Vec<Fragment>,
    numbers: &RoaringTreemap,
) -> Result<Vec<Fragment>> {
    let (mut kept, mut next) = (Vec::new(), 0);
    for fragment in fragments {
        let (first, rows) = (next, fragment.physical_rows()?);
        next += rows;
        let left = rows - (below(numbers, next) - below(numbers, first));
        if left == rows {
            kept.push(fragment);
        } else if left > 0 {
            let bytes: u64 = fragment.decode()?.files.iter().map(|file| file.file_size_bytes).sum();
            let parts = (left / PART_ROWS).max(bytes / PART_BYTES).clamp(1, MAX_PARTS);
            let file =
                Written { schema: draft.schema().clone(), version: draft.file_version()?, fragments: vec![fragment] };
            let staying = (0..rows).filter(|row| !numbers.contains(first + row));
            let mut morsels = draft.plan_over_rows(&file, staying)?.morsels();
            let mut pass = draft.start_pass(Some(left));
            let mut writer = draft.writer(&file.schema)?.in_files_of(left.div_ceil(parts));
            while let Some(morsel) = morsels.try_next().await? {
                writer.write(&morsel.batch).await?;
                pass.advance(morsel.batch.num_rows());
            }
            kept.extend(writer.into_fragments().await?);
        }
    }
    Ok(kept)
}

fn below(numbers: &RoaringTreemap, end: u64) -> u64 {
    end.checked_sub(1).map_or(0, |last| numbers.rank(last))
}
