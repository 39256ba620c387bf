use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use tiltyard_partition::{Field, Spec, Splitter, Transform};

fn splitter(max_partitions: usize) -> Splitter {
    let field = Field::new("rest", vec![0], Transform::Identity.into(), &DataType::Int64).unwrap();
    Splitter::new(Arc::new(Spec::after(&[], vec![field]).unwrap()), max_partitions)
}

fn push(splitter: &mut Splitter, ids: std::ops::Range<i64>) -> bool {
    let rests: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id % 7)));
    let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef)]).unwrap();
    splitter.push(rows, &[rests]).unwrap()
}

#[test]
fn each_partition_gets_its_rows_in_order_whether_or_not_they_spill() {
    for (run_bytes, spills) in [(1, true), (3000, true), (1 << 20, false)] {
        let mut splitter = splitter(7).with_run_bytes(run_bytes);
        (0..10).for_each(|part| assert!(push(&mut splitter, part * 100..part * 100 + 100)));
        let shares = splitter.finish().unwrap();
        assert_eq!(shares.len(), 7);
        for share in shares {
            assert_eq!(share.has_spilled(), spills);
            let rest: i64 = share.partition.values[0].as_ref().unwrap().parse().unwrap();
            let ids = share
                .into_batches()
                .flat_map(|rows| rows.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec());
            assert!(ids.eq((rest..1000).step_by(7)));
        }
    }
}

#[test]
fn one_partition_too_many_is_told_at_once() {
    let mut splitter = splitter(6);
    assert!(push(&mut splitter, 0..6) && !push(&mut splitter, 6..7));
}
