//! Statements that are easily answered with the wrong rows or values, and no error.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tiltyard_table::Change;
use tiltyard_table::arrow::array::*;
use tiltyard_table::arrow::compute::cast;
use tiltyard_table::arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::Sample;
use crate::support::{batch, numbers, texts};

/// 2024-06-01T00:00:00Z
const JUNE: i64 = 1_717_200_000;

/// 24 instants, an hour apart.
fn hours(first: i64, zone: &str) -> ArrayRef {
    Arc::new(TimestampSecondArray::from_iter_values((0..24).map(|hour| first + hour * 3600)).with_timezone(zone))
}

fn floats(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

#[test]
fn an_instant_is_one_instant_in_every_zone() {
    let sample = || Sample::new([("at", hours(JUNE, "America/New_York"))]);
    let (twelve, four): (Vec<_>, Vec<_>) = ((0..12).collect(), (0..4).collect());
    for sample in [sample(), sample().indexed("at")] {
        sample.assert_rows(&[
            ("at < timestamp '2024-06-01T12:00:00Z'", &twelve),
            ("at < CAST('2024-06-01 14:00+02' AS timestamp(3))", &twelve),
            ("at < '2024-06-01 21:00:00 Asia/Tokyo'", &twelve),
            ("at < timestamp '2024-06-01 08:00:00'", &twelve),
            ("at < date '2024-06-01'", &four),
            ("CAST(at AS date) = '2024-05-31'", &four),
            ("at < date_trunc('day', timestamp '2024-06-01T12:00:00Z')", &four),
        ]);
    }
    assert_eq!(sample().set("at", "timestamp '2024-06-01T12:00:00Z'").unwrap()[0], "2024-06-01T08:00:00-04:00");
}

#[test]
fn now_is_an_instant_and_today_is_the_columns_own() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let sample = Sample::new([("exp", hours(now - 12 * 3600 + 1800, "America/Los_Angeles"))]);
    sample.assert_rows(&[
        ("exp < now()", &(0..12).collect::<Vec<_>>()),
        ("(exp < current_date) != (exp < date_trunc('day', now()))", &[]),
    ]);
}

#[test]
fn a_column_in_double_quotes_is_refused_wherever_it_stands() {
    let place = Arc::new(StructArray::from(batch([("city", texts(["a", "b"]))])));
    let sample = Sample::new([("name", texts(["bob", "eve"])), ("email", texts(["b@x", "e@x"])), ("home", place)]);
    for sql in ["lower(\"name\") != 'bob'", "\"Name\" != 'bob'", "name IN ('x', \"NAME\")", "\"home.city\" != 'a'"] {
        sample.assert_refused(sql, "backticks");
    }
    for sql in ["\"City\" != 'a'", "\"`name`\" != 'bob'", "\"home.`city`\" != 'a'"] {
        sample.assert_refused(sql, "backticks");
    }
    assert!(sample.set("email", "upper(\"email\")").unwrap_err().contains("backticks"));
    sample.assert_rows(&[("name != \"bob\"", &[1])]);
}

#[test]
fn a_date_without_quotes_and_similar_to_are_refused() {
    let sample = Sample::new([("day", Arc::new(Date32Array::from(vec![19_000])) as _), ("state", texts(["active"]))]);
    sample.assert_refused("day > 2024-01-01", "cannot compare day");
    sample.assert_refused("state NOT SIMILAR TO 'act%'", "SIMILAR TO is not supported");
}

#[test]
fn operators_bind_in_the_standards_order() {
    let keep = Arc::new(BooleanArray::from(vec![Some(false), Some(true), None]));
    Sample::new([("id", numbers(1..4)), ("keep", keep)]).assert_rows(&[
        ("keep IS DISTINCT FROM true AND id > 2", &[2]),
        ("'n' || id + 1 = 'n2'", &[0]),
        ("NOT id = 1 IS NULL", &[0, 1, 2]),
        ("keep = 'ab' LIKE 'a%'", &[1]),
    ]);
}

#[test]
fn a_date_beyond_a_columns_range_compares_and_is_not_stored() {
    let sample = || Sample::new([("at", Arc::new(TimestampNanosecondArray::from(vec![i64::MIN, 0, i64::MAX])) as _)]);
    for sample in [sample(), sample().indexed("at")] {
        sample.assert_rows(&[("at < '9999-12-31'", &[0, 1, 2]), ("at <= date '1000-01-01'", &[])]);
    }
    assert!(sample().set("at", "'9999-12-31'").unwrap_err().contains("out of range"));
}

#[test]
fn decimal_division_keeps_its_digits() {
    let rate = cast(&numbers([0]), &DataType::Decimal128(20, 8)).unwrap();
    assert_eq!(
        Sample::new([("n", numbers([12_345])), ("rate", rate)]).set("rate", "n / 100000000.0").unwrap(),
        ["0.00012345"]
    );
}

#[test]
fn a_struct_is_set_by_name() {
    let sample = Sample::new([(
        "at",
        Arc::new(StructArray::from(batch([("lat", floats([0.0])), ("lon", floats([0.0]))]))) as _,
    )]);
    assert_eq!(sample.set("at", "named_struct('lon', 20.0, 'Lat', 10.0)").unwrap(), ["{lat: 10.0, lon: 20.0}"]);
    assert!(sample.set("at", "named_struct('x', 20.0, 'y', 10.0)").unwrap_err().contains("`x`"));
    assert!(sample.set("at", "named_struct('lon', 20.0)").unwrap_err().contains("`lat` is missing"));
}

#[test]
fn the_two_zeros_are_equal_and_so_are_all_nans() {
    let sample = || {
        Sample::new([("f", floats([-0.0, -f64::NAN, 1.0])), ("g", floats([0.0, f64::NAN, 2.0])), ("id", numbers(5..8))])
    };
    for sample in [sample(), sample().indexed("f")] {
        sample.assert_rows(&[
            ("f = g", &[0, 1]),
            ("f IN (0, id)", &[0]),
            ("f = 0", &[0]),
            ("f > 1", &[1]),
            ("f < 1", &[0]),
        ]);
        sample.apply(Change::upsert(batch([("f", floats([0.0, f64::NAN])), ("id", numbers([8, 9]))]), ["f"])).unwrap();
        assert_eq!(sample.column("id"), ["7", "8", "9"]);
        let twice = sample.apply(Change::upsert(batch([("f", floats([0.0, -0.0]))]), ["f"]));
        assert!(twice.unwrap_err().contains("both rows"));
    }
}

#[test]
fn the_two_zeros_are_one_key_inside_a_list() {
    let key = |zero| Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(zero)])])) as ArrayRef;
    let sample = Sample::new([("k", key(-0.0))]);
    sample.apply(Change::upsert(batch([("k", key(0.0))]), ["k"])).unwrap();
    assert_eq!(sample.column("k"), ["[0.0]"]);
}

#[test]
fn a_number_keeps_its_digits() {
    let sample = Sample::new([("zip", texts(["x"])), ("n", numbers([(1 << 53) + 1])), ("f", floats([2_f64.powi(53)]))]);
    for sql in ["01067", "+4930123", "2024-10-11", "1e3", "CASE WHEN n > 0 THEN 01067 END"] {
        assert!(sample.set("zip", sql).unwrap_err().contains("single quotes"), "{sql}");
    }
    sample.assert_rows(&[("n = f", &[]), ("n > f", &[0])]);
    assert_eq!(sample.set("n", "round(n)").unwrap(), ["9007199254740993"]);
}

#[test]
fn every_item_of_an_in_list_is_computed() {
    let sample = Sample::new([("n", numbers([0, 2]))]);
    assert!(sample.matching("n IN (0, n, 4 / n)").unwrap_err().contains("division by zero"));
    sample.assert_rows(&[("n IN (1, n + 1, 4 / nullif(n, 0))", &[1]), ("2 IN (coalesce(1, n), n * 1)", &[1])]);
}

#[test]
fn a_column_in_a_subscript_gives_its_zone_as_any_other() {
    let list = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(0)])]);
    let at = hours(JUNE, "Asia/Tokyo").slice(0, 1);
    let sample = Sample::new([("at", at), ("seconds", Arc::new(list) as ArrayRef), ("text", texts([""]))]);
    let set = sample.set("text", "to_timestamp(seconds[CASE WHEN at IS NOT NULL THEN 1 END])");
    assert_eq!(set.unwrap(), ["1970-01-01 09:00:00+09"]);
}
