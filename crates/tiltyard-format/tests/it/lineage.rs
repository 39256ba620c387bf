//! Sequences of row ids and versions, in every shape.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tiltyard_format::{Fragment, Lineage, Runs, pb};

fn numbers<const STEP: u64>(runs: &Runs<STEP>) -> Vec<u64> {
    (0..runs.rows()).filter_map(|row| runs.get(row)).collect()
}

fn decoded(row_ids: &[u8], physical_rows: u64) -> tiltyard_format::Result<Lineage> {
    Lineage::of(&Fragment::from(&pb::DataFragment { row_ids: row_ids.into(), physical_rows, ..Default::default() }))
}

#[test]
fn every_shape_of_segment_is_read() {
    let shapes: [&[u8]; 5] = [
        &[0x0a, 4, 0x08, 1, 0x10, 3],
        &[0x12, 14, 0x08, 4, 0x10, 7, 0x1a, 8, 0x0a, 6, 0x08, 5, 0x12, 2, 0, 0],
        &[0x1a, 7, 0x08, 8, 0x10, 12, 0x1a, 1, 0x0d],
        &[0x22, 10, 0x12, 8, 0x08, 20, 0x12, 4, 2, 0, 0, 0],
        &[0x2a, 12, 0x1a, 10, 0x12, 8, 0, 0, 0, 0, 1, 0, 0, 0],
    ];
    let sequence = shapes.map(|shape| [&[0x0a, shape.len() as u8], shape].concat()).concat();
    let lineage = decoded(&sequence, 9).unwrap();
    assert_eq!(numbers(&lineage.ids), [1, 2, 4, 6, 8, 10, 11, 22, 1 << 32]);
    assert_eq!(numbers(&lineage.created), [1; 9]);
    assert!(decoded(&sequence, 10).unwrap_err().to_string().contains("for each row"));
}

#[test]
fn only_new_rows_get_ids_and_a_reopened_commit_gives_them_again() {
    let mut old = Lineage::default();
    old.push_new(3);
    let (mut next_id, mut merged) = (0, Lineage::default());
    let old = old.committed(1, &mut next_id).unwrap();
    merged.push_new(1);
    merged.extend_from(&old, 1..2);
    merged.push_new(1);
    let first = merged.updated_at(Lineage::PENDING).committed(2, &mut next_id).unwrap();
    assert_eq!((numbers(&first.ids), numbers(&first.created)), (vec![3, 1, 4], vec![2, 1, 2]));
    let again = first.reopened(1).committed(7, &mut next_id).unwrap();
    assert_eq!((numbers(&again.ids), numbers(&again.created)), (vec![5, 1, 6], vec![7, 1, 7]));
    assert_eq!(numbers(&again.updated), [7; 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(25), ..ProptestConfig::default() })]

    #[test]
    fn any_rows_survive_their_encoding(
        runs in prop::collection::vec((prop_oneof![8 => 0..4_i64, 1 => -500..500_i64, 1 => Just(1 << 33)], 1..30_u64), 1..60),
    ) {
        let (mut lineage, mut next, mut expected) = (Lineage::default(), 1_u64 << 20, Vec::new());
        for (gap, count) in runs {
            let (first, count) = (next.saturating_add_signed(gap), if count % 2 == 0 { 1 } else { count });
            lineage.ids.push(first, count);
            lineage.created.push(count % 3 + 1, count);
            lineage.updated.push(count % 2 + 5, count);
            expected.extend(first..first + count);
            next = first + count;
        }
        let fragment = Fragment::new(Vec::new(), lineage.rows()).with_lineage(&lineage).unwrap();
        prop_assert_eq!(numbers(&lineage.ids), expected);
        prop_assert_eq!(Lineage::of(&fragment).unwrap(), lineage);
    }

    #[test]
    fn a_damaged_sequence_is_an_error_or_has_every_row(at in 0..40_usize, byte: u8) {
        let mut lineage = Lineage::default();
        (0..40).chain([900, 70, 500]).for_each(|id| lineage.ids.push(id * 2, 1));
        let mut bytes = Fragment::new(Vec::new(), 43).with_lineage(&lineage).unwrap().decode().unwrap().row_ids;
        let at = at % bytes.len();
        bytes[at] = byte;
        prop_assert!(decoded(&bytes, 43).map_or(true, |lineage| numbers(&lineage.ids).len() == 43));
    }
}
