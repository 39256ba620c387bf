//! Where values of two widths or zones meet, neither changes, and every spelling of a comparison agrees.

use std::sync::Arc;

use tiltyard_table::arrow::array::*;
use tiltyard_table::arrow::compute::cast;
use tiltyard_table::arrow::datatypes::{DataType, Float64Type};

use super::Sample;
use crate::support::{batch, texts};

const NOON: &str = "timestamp '2024-06-01T12:00:00Z'";

fn numbers() -> Sample {
    let floats = |data_type| cast(&Float64Array::from(vec![0.1, 0.7]), &data_type).unwrap();
    let lists =
        ListArray::from_iter_primitive::<Float64Type, _, _>([[0.1, 1.0], [2.0, 3.0]].map(|list| Some(list.map(Some))));
    let lists = |item| cast(&lists, &DataType::new_list(item, true)).unwrap();
    let decimals = |values| cast(&texts(values), &DataType::Decimal128(20, 8)).unwrap();
    Sample::new([
        ("half", floats(DataType::Float16)),
        ("single", floats(DataType::Float32)),
        ("wide", floats(DataType::Float64)),
        ("halves", lists(DataType::Float16)),
        ("singles", lists(DataType::Float32)),
        ("price", decimals(["12345678.12345678", "1"])),
        ("long", decimals(["123456789012.12345678", "1"])),
    ])
}

/// Noon and 16:00 UTC, on the wall and in two zones.
fn moments() -> Sample {
    let wall = || TimestampSecondArray::from(vec![1_717_243_200, 1_717_257_600]);
    let zoned = |zone: &str| Arc::new(wall().with_timezone(zone)) as ArrayRef;
    let columns =
        || [("ny", zoned("America/New_York")), ("wall", Arc::new(wall()) as _), ("tokyo", zoned("Asia/Tokyo"))];
    Sample::new(columns().into_iter().chain([("trip", Arc::new(StructArray::from(batch(columns()))) as _)]))
}

#[test]
fn a_float_in_one_branch_does_not_round_the_others() {
    for shape in [
        "coalesce(#, single)",
        "greatest(#, half)",
        "CASE WHEN row = 9 THEN single ELSE # END",
        "[single, #][2]",
        "array_append(singles, #)[3]",
    ] {
        let set = |column, value| numbers().set(column, &shape.replace('#', value));
        assert_eq!(set("price", "price").unwrap()[0], "12345678.12345678", "{shape}");
        assert_eq!(set("wide", "0.123456789012").unwrap()[0], "0.123456789012", "{shape}");
        assert!(set("long", "long").unwrap_err().contains("would become"), "{shape}");
    }
    assert_eq!(numbers().set("long", "array_remove([long], wide)[1]").unwrap()[0], "123456789012.12345678");
}

#[test]
fn a_float32_is_rounded_by_the_digits_that_it_shows() {
    numbers().assert_rows(&[
        ("trunc(single, 1) = 0.7", &[1]),
        ("round(single, 1) = single", &[0, 1]),
        ("round(2.675::real, 2) = 2.68::real", &[0, 1]),
    ]);
}

#[test]
fn a_constant_finds_a_narrow_float_however_it_is_sought() {
    let searches = [
        "halves[1] = 0.1",
        "array_has(halves, 0.1)",
        "array_has(singles, CAST(0.1 AS double))",
        "array_has([0.1, 1e30], half)",
        "array_has_any(halves, [0.1, 1e300])",
        "array_has_all(singles, [1, 0.1, 1])",
        "array_position(halves, 0.1) = 1",
        "array_remove(halves, 0.1) = [1]",
        "halves = [0.1, 1]",
        "half = ANY([0.1])",
        "0.1 = ANY(halves)",
        "coalesce(half, 0) = 0.1",
        "coalesce(single, 0.5) = 0.1",
        "nanvl(half, 0) = 0.1",
        "abs(half) = 0.1",
        "-half = -0.1",
    ];
    numbers().assert_rows(&searches.map(|sql| (sql, &[0][..])));
}

#[test]
fn a_column_outside_a_comparison_does_not_change_its_zone() {
    let sample = moments();
    for search in [
        "trip.wall = #",
        "trip['wall'] = #",
        "(trip).wall = #",
        "extract(hour FROM trip['tokyo']) = extract(hour FROM #)",
        "wall = ANY([#])",
        "CASE wall WHEN # THEN tokyo IS NOT NULL END",
        "array_has([wall], #)",
        "array_has_any([wall], [#])",
        "array_has_all([wall], [#])",
        "array_position([wall], #) IS NOT NULL",
        "empty(array_remove([wall], #))",
        "nullif(wall, #) IS NULL",
    ] {
        sample.assert_rows(&[(&format!("ny IS NOT NULL AND {}", search.replace('#', NOON)), &[0])]);
    }
}

#[test]
fn a_timestamp_column_takes_only_an_instant_in_utc() {
    assert!(moments().set("wall", "ny").unwrap_err().contains("AT TIME ZONE"));
    for sql in ["ny AT TIME ZONE 'UTC'", NOON] {
        assert_eq!(moments().set("wall", sql).unwrap()[0], "2024-06-01T12:00:00");
    }
}
