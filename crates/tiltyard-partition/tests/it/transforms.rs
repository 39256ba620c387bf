//! The hashes are those of Python's `mmh3`, and the rest is what DataFusion gives.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int32Type};
use tiltyard_partition::{Field, Partition, Spec, Transform, values_of};

fn one(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn number(transform: Transform, sources: &[ArrayRef]) -> Option<i32> {
    transform.apply(sources).unwrap().as_primitive::<Int32Type>().iter().next().unwrap()
}

fn spec_of(data_type: &DataType) -> Spec {
    Spec::after(&[], vec![Field::new("c", vec![0], Transform::Identity.into(), data_type).unwrap()]).unwrap()
}

#[test]
fn buckets_hash_as_iceberg_encodes() {
    let cases: [(ArrayRef, i64, i32); 13] = [
        (one(Int64Array::from(vec![0])), 1_669_671_676, 12),
        (one(Int64Array::from(vec![34])), 2_017_239_379, 3),
        (one(Int32Array::from(vec![34])), 2_017_239_379, 3),
        (one(UInt8Array::from(vec![34])), 2_017_239_379, 3),
        (one(Int16Array::from(vec![-1])), 1_651_860_712, 8),
        (one(Int64Array::from(vec![2_841_062_569])), -2_147_483_648, 0),
        (one(StringArray::from(vec!["US"])), -629_525_236, 4),
        (one(LargeStringArray::from(vec![""])), 0, 0),
        (one(BinaryArray::from_vec(vec![&[0, 1, 2, 3]])), -188_683_207, 7),
        (one(Date32Array::from(vec![17_486])), -653_330_422, 6),
        (one(TimestampMicrosecondArray::from(vec![1_510_871_468_000_000])), -2_047_944_441, 9),
        (one(TimestampSecondArray::from(vec![1_510_871_468])), -2_047_944_441, 9),
        (one(Decimal128Array::from(vec![1420]).with_precision_and_scale(9, 2).unwrap()), -500_754_589, 13),
    ];
    for (value, hash, of_sixteen) in cases {
        let bucket = |num_buckets| number(Transform::Bucket { num_buckets }, std::slice::from_ref(&value)).unwrap();
        assert_eq!(bucket(16), of_sixteen, "{value:?}");
        for count in [10, i32::MAX.into()] {
            assert_eq!(i64::from(bucket(count)), hash.abs() % count, "{value:?}");
        }
    }
}

#[test]
fn a_bucket_of_several_columns_leaves_nulls_out() {
    let bucket = |id: Option<i64>, text: Option<&str>| {
        let sources = [one(Int64Array::from(vec![id])), one(StringArray::from(vec![text]))];
        number(Transform::MultiBucket { num_buckets: 16 }, &sources)
    };
    assert_eq!([bucket(Some(34), Some("US")), bucket(None, Some("US")), bucket(None, None)], [Some(11), Some(4), None]);
}

#[test]
fn truncation_goes_toward_zero_and_counts_characters() {
    let cut = |width, source| Transform::Truncate { width }.apply(&[source]).unwrap();
    let numbers = one(Int64Array::from(vec![Some(-1), Some(-11), Some(19), None, Some(i64::MIN)]));
    assert_eq!(&cut(10, numbers), &one(Int64Array::from(vec![Some(0), Some(-10), Some(10), None, Some(i64::MIN + 8)])));
    assert_eq!(&cut(2, one(StringArray::from(vec!["ééé", "a"]))), &one(StringArray::from(vec!["éé", "a"])));
}

#[test]
fn calendar_parts_are_those_of_the_column_s_zone() {
    // 2024-12-31 23:30 UTC.
    let parts = |zone: &str| {
        let time = [one(TimestampSecondArray::from(vec![1_735_687_800]).with_timezone(zone))];
        [Transform::Year, Transform::Month, Transform::Day, Transform::Hour].map(|part| number(part, &time).unwrap())
    };
    assert_eq!(parts("UTC"), [2024, 12, 31, 23]);
    assert_eq!(parts("Asia/Tokyo"), [2025, 1, 1, 8]);
    assert_eq!(parts("-03:30"), [2024, 12, 31, 20]);
    assert_eq!(number(Transform::Day, &[one(TimestampNanosecondArray::from(vec![-1]))]), Some(31));
    assert!(Transform::Year.apply(&[one(TimestampSecondArray::from(vec![i64::MAX]))]).is_err());
}

#[test]
fn a_partition_s_name_follows_from_its_value() {
    let name = |value: ArrayRef| Partition::of(&spec_of(value.data_type()), &[value]).unwrap().parts.join("$");
    assert_eq!(name(one(StringArray::from(vec!["US"]))), "v1$k4h4zf6e22xh3gev$dataset");
    assert_eq!(name(one(Int32Array::from(vec![2025]))), "v1$8mxbzwkp5mjthukh$dataset");
    assert_eq!(name(one(Int32Array::from(vec![None]))), "v1$rxmb3qht3340sung$dataset");
}

#[test]
fn every_value_comes_back_from_its_text() {
    let arrays = [
        one(StringArray::from(vec![Some(""), Some("null"), Some(" a\0$/'é\n"), None])),
        one(BinaryArray::from(vec![Some(&b"\xff\0"[..]), Some(b""), None])),
        one(BooleanArray::from(vec![Some(true), Some(false), None])),
        one(UInt64Array::from(vec![0, u64::MAX])),
        one(Int8Array::from(vec![i8::MIN, -1])),
        one(Date32Array::from(vec![i32::MIN, -800_000, 0, 3_000_000, i32::MAX])),
        one(Date64Array::from(vec![-86_400_000, 1])),
        one(TimestampNanosecondArray::from(vec![i64::MIN, i64::MAX]).with_timezone("+05:30")),
        one(Decimal128Array::from(vec![1 - 10_i128.pow(38), 128]).with_precision_and_scale(38, 4).unwrap()),
    ];
    for array in arrays {
        let spec = Spec::from_json(&spec_of(array.data_type()).to_json()).unwrap();
        let all = Vec::from_iter((0..array.len()).map(|at| Partition::of(&spec, &[array.slice(at, 1)]).unwrap()));
        assert_eq!(values_of(&spec, all.iter()).unwrap(), [array]);
    }
}
