//! The sequences of row ids and versions in a fragment.

use bytes::Bytes;
use tiltyard_commit::format::{Fragment, Lineage};

pub(crate) fn fragment(input: &[u8]) -> bool {
    let Ok(fragment) = Fragment::from_bytes(Bytes::copy_from_slice(input)) else { return false };
    let Ok(lineage) = Lineage::of(&fragment) else { return false };
    let mut moved = Lineage::default();
    moved.extend_from(&lineage, lineage.rows() / 2..lineage.rows());
    moved.extend_from(&lineage, 0..lineage.rows() / 2);
    let renumbered = lineage.reopened(1).committed(9, &mut 100).unwrap();
    for lineage in [lineage, moved, renumbered] {
        assert_eq!(Lineage::of(&fragment.with_lineage(&lineage).unwrap()).unwrap(), lineage);
    }
    true
}

/// One for each shape that is written: a range, a bitmap, and arrays of two widths.
pub(crate) fn fragments() -> Vec<Vec<u8>> {
    let shapes = [Vec::from_iter(5..40), (0..90).step_by(3).collect(), vec![900, 7, 300], vec![1 << 40, 7, 1 << 50]];
    let example = |ids: Vec<u64>| {
        let mut lineage = Lineage::default();
        for id in &ids {
            lineage.ids.push(*id, 1);
            lineage.created.push(1 + id / 20 % 2, 1);
            lineage.updated.push(2, 1);
        }
        Fragment::new(Vec::new(), ids.len() as u64).with_lineage(&lineage).unwrap().as_bytes().to_vec()
    };
    shapes.map(example).into()
}
