//! The rules of `docs/sql.md`, by example.

use std::sync::Arc;

use tiltyard_table::arrow::array::*;
use tiltyard_table::arrow::buffer::NullBuffer;
use tiltyard_table::arrow::compute::cast;
use tiltyard_table::arrow::datatypes::{DataType, Field, Int32Type, Schema, TimeUnit};
use tiltyard_table::{Change, MAX_SQL_BYTES};

use super::Sample;

const MAX_DEPTH: usize = 100;
const DAY: i64 = 86_400;
/// 2020-01-01, in days since the epoch.
const NEW_YEAR: i64 = 18_262;

fn sample() -> Sample {
    let inner = Arc::new(Int64Array::from(vec![Some(1), Some(2), Some(1), None])) as ArrayRef;
    let parent_nulls = NullBuffer::from(vec![true, true, false, true]);
    let nested = StructArray::new(vec![Field::new("X", DataType::Int64, true)].into(), vec![inner], Some(parent_nulls));
    let seconds = || (0..4).map(|day| (NEW_YEAR + day) * DAY);
    let decimals = Decimal128Array::from(vec![Some(10), Some(125), None, Some(1_234_567_890_123_456_789_012)]);
    let lists = [Some(vec![Some(1), Some(2)]), Some(vec![Some(3)]), None, Some(vec![])];
    let columns: [(&str, ArrayRef); 15] = [
        ("id", Arc::new(Int32Array::from(vec![Some(1), Some(2), Some(3), None]))),
        ("Name", Arc::new(StringArray::from(vec![Some("a"), Some("Name"), Some("x%y"), None]))),
        ("my col", Arc::new(Int64Array::from(vec![1, 2, 3, i64::MAX]))),
        ("f", Arc::new(Float32Array::from(vec![0.1, -0.0, f32::NAN, 0.0]))),
        ("u", Arc::new(UInt64Array::from(vec![Some(1), Some(2), Some(u64::MAX), None]))),
        ("dec", Arc::new(decimals.with_precision_and_scale(30, 2).unwrap())),
        ("ts", Arc::new(TimestampSecondArray::from_iter_values(seconds()))),
        ("tz", Arc::new(TimestampSecondArray::from_iter_values(seconds()).with_timezone("America/New_York"))),
        ("day", Arc::new(Date32Array::from_iter_values((0..4).map(|day| NEW_YEAR as i32 + day)))),
        ("s", Arc::new(nested)),
        ("b", Arc::new(BinaryArray::from_opt_vec(vec![Some(b"a"), Some(b"\x01\xff"), None, Some(b"")]))),
        ("ok", Arc::new(BooleanArray::from(vec![Some(true), Some(false), None, Some(true)]))),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("user", Arc::new(LargeStringArray::from(vec!["a", "b", "c", "d"]))),
        ("tag", Arc::new(["x", "y", "x", "z"].into_iter().collect::<DictionaryArray<Int32Type>>())),
    ];
    Sample::new(columns)
}

#[test]
fn names_follow_lance() {
    sample().assert_rows(&[
        ("NAME = 'a'", &[0]),
        ("Name = \"a\"", &[0]),
        ("`my col` == 2", &[1]),
        ("user = 'b'", &[1]),
        ("s.X = 1", &[0]),
        ("s['X'] = 1", &[0]),
        ("`s`.`X` = 2", &[1]),
        ("s.x IS NULL", &[2, 3]),
    ]);
}

#[test]
fn constants_are_compared_without_rounding() {
    sample().assert_rows(&[
        ("id = 1.0", &[0]),
        ("id > 1.5", &[1, 2]),
        ("1.5 >= id", &[0]),
        ("id > -0.5", &[0, 1, 2]),
        ("id != 1.5", &[0, 1, 2]),
        ("NOT id = 1.5", &[0, 1, 2]),
        ("id IN (1.5, 2)", &[1]),
        ("id < 99999999999", &[0, 1, 2]),
        ("u = 18446744073709551615", &[2]),
        ("u = 18446744073709551615.0", &[2]),
        ("u = 18446744073709551614.0", &[]),
        ("`my col` < 9223372036854775807.5", &[0, 1, 2, 3]),
        ("u > -1", &[0, 1, 2]),
        ("f = 0.1", &[0]),
        ("f = 0", &[1, 3]),
        ("f IN (-0.0, 5)", &[1, 3]),
        ("f < 0", &[]),
        ("f >= 0", &[0, 1, 2, 3]),
        ("f > 1e300", &[2]),
        ("f = CAST('NaN' AS double)", &[2]),
        ("dec = 0.1", &[0]),
        ("dec = decimal(10,2) '1.25'", &[1]),
        ("dec = 12345678901234567890.12", &[3]),
        ("dec = 12345678901234567890.13", &[]),
        ("dec BETWEEN -1 AND 1.249", &[0]),
        ("CAST(dec AS decimal(38,18)) + 1 = 1.1", &[0]),
        ("CAST(dec AS decimal(38,18)) + 1 < 11e-1", &[]),
        ("abs(dec) > 1.249", &[1, 3]),
        ("ts >= timestamp '2020-01-02 00:00:00.5'", &[2, 3]),
        ("ts < '9999-12-31'", &[0, 1, 2, 3]),
        ("ts = date '2020-01-02'", &[1]),
        ("tz = timestamp '2020-01-01 19:00:00'", &[1]),
        ("tz = '2020-01-02T00:00:00Z'", &[1]),
        ("day = '2020-01-02'", &[1]),
        ("day >= timestamp '2020-01-02 12:00:00'", &[2, 3]),
        ("ts > '2020-01-01 00:00:00.000000001'", &[1, 2, 3]),
        ("ts + interval '1 ns' = timestamp '2020-01-01 00:00:00.000000001'", &[0]),
        ("b = x'01ff'", &[1]),
        ("tag = 'x' OR tag = 'z'", &[0, 2, 3]),
    ]);
}

#[test]
fn null_is_neither_true_nor_false() {
    sample().assert_rows(&[
        ("id != 1", &[1, 2]),
        ("id = NULL", &[]),
        ("id IN (1, NULL)", &[0]),
        ("id NOT IN (1, NULL)", &[]),
        ("id IN (1, 2, 4, 5) AND id NOT IN (3, 6, 7, NULL)", &[]),
        ("NOT (id IN (1, 2, 4, 5) AND id IN (3, 6, 7, 8))", &[0, 1, 2]),
        ("NOT (ok OR NULL)", &[]),
        ("(id IN (1, 2, 4, 5) AND id NOT IN (3, 6, 7, NULL)) IS TRUE", &[]),
        ("(id IN (1, 2, 4, 5) AND id IN (3, 6, 7, 8)) IS FALSE", &[0, 1, 2]),
        ("(id IN (1, 2, 4, 5) AND id IN (3, 6, 7, 8)) IS NULL", &[3]),
        ("CASE WHEN id IN (1, 2, 4, 5) AND id NOT IN (3, 6, 7, NULL) THEN true ELSE false END", &[]),
        ("ok IS NOT TRUE", &[1, 2]),
        ("id NOT BETWEEN 2 AND NULL", &[0]),
        ("true", &[0, 1, 2, 3]),
    ]);
}

#[test]
fn the_usual_functions_work() {
    sample().assert_rows(&[
        ("Name ILIKE 'n%'", &[1]),
        ("starts_with(Name, 'x%')", &[2]),
        ("regexp_like(Name, '^N')", &[1]),
        ("UPPER(Name) || 'b' = 'Ab'", &[0]),
        ("substring(Name, 2, 1) = 'a'", &[1]),
        ("coalesce(id, 7) % 2 = 1", &[0, 2, 3]),
        ("-id = -2", &[1]),
        ("CAST(id AS string) = '1'", &[0]),
        ("CASE WHEN id = 1 THEN ok ELSE id > 2 END", &[0, 2]),
        ("extract(day FROM ts + interval '1 day') = 3 AND ts < now()", &[1]),
        ("array_has_any(l, [1, 3])", &[0, 1]),
        ("l[1] = 3 /* first */ OR l[-1] = 2 -- last", &[0, 1]),
        ("substr(Name, -9223372036854775808, 9223372036854775807) = ''", &[0, 1, 2]),
        ("right(Name, -9223372036854775808) = '' AND l[-9223372036854775808] IS NULL", &[0, 1, 2]),
        ("list_contains(l, 3) AND array_length(l, 1) = 1", &[1]),
        ("u | 1 = 3 AND ts + interval 1 day = '2020-01-03'", &[1]),
        ("extract(millisecond FROM ts + interval '1.5 s') = 1500 AND ok", &[0, 3]),
        (r"regexp_replace(Name, '(N)(a)', '$\2\1') = '$aNme'", &[1]),
        ("id != 1 AND 10 / (id - 1) = 5", &[2]),
    ]);
}

#[test]
fn mistakes_are_named() {
    let sample = sample();
    for (sql, cause) in [
        ("", "empty"),
        ("nope = 1", "unknown column `nope`; the table has: id, Name"),
        ("Name = Lyon", "text goes in single quotes"),
        ("`name` = 'a'", "unknown column `name`"),
        ("s.nope = 1", "s has: X"),
        ("id.x = 1", "not a struct"),
        ("id = 1 garbage", "garbage at line 1, column 8"),
        ("id = 1; id = 2", "; at line 1, column 7"),
        ("id = = 1", "column 6"),
        ("Name = 'a", "no closing quote"),
        ("id", "true or false"),
        ("ok AND id", "id (Int32)"),
        ("id = '1'", "cannot compare id"),
        ("Name IN (1)", "cannot compare Name"),
        ("\"Name\" != 'a'", "backticks"),
        ("ts > 'soon'", "soon"),
        ("id IN (SELECT 1)", "subqueries"),
        ("sum(id) > 1", "sum"),
        ("id = $1", "$1"),
        ("id ^ 2 = 4", "`^` is not supported"),
        ("id < 2 < true", "expected AND, OR or parentheses"),
        ("CAST(id AS varchar(2)) = '1'", "size"),
        ("CAST(id AS uuid) IS NULL", "`uuid` is not supported"),
        ("id IN ()", "empty"),
        ("cardinality([l, l]) = 4", "lists of lists"),
        ("array_length(l, 2) = 1", "dimension"),
        ("regexp_replace(Name, '(N)(a)', '$2$1') = ''", r"\1"),
        ("regexp_replace(Name, '(N)', '${1}') = ''", r"\1"),
        ("tz < '2020-07-01 12:00 CET'", "not a zone"),
        ("id = 0x10", "0x10 is not a number"),
        ("s = s", "cannot compare s"),
        ("round(Name) = 1", "does not take Name (Utf8); it takes (integer)"),
        ("to_char(ts, 'YYYY') = '2020'", "%Y-%m-%d"),
        ("ts < '20-01-02'", "not a date"),
        ("Name LIKE 'a\\'", "escape"),
        ("id / 0 = 1", "zero"),
        ("`my col` + 1 > 0", "verflow"),
        ("-(-`my col` - 1) > 0", "verflow"),
        ("id < 9223372036854775807 + 1", "overflow"),
    ] {
        sample.assert_refused(sql, cause);
    }
}

#[test]
fn long_lists_and_chains_work() {
    let sample = sample();
    let numbers: Vec<_> = (3..20_000).map(|n| n.to_string()).collect();
    assert_eq!(sample.matching(&format!("id IN ({})", numbers.join(", "))).unwrap(), [2]);
    for search in ["id = ANY([#])", "array_has([#], id)", "array_position([#, 3], id) = 1"] {
        assert_eq!(sample.matching(&search.replace('#', &numbers.join(", "))).unwrap(), [2]);
    }
    for search in ["array_has_any(l, [#])", "array_has_all([#], l) AND NOT empty(l)"] {
        assert_eq!(sample.matching(&search.replace('#', &numbers.join(", "))).unwrap(), [1]);
    }
    assert_eq!(sample.matching(&format!("id = {}", numbers.join(" OR id = "))).unwrap(), [2]);
    let pairs: Vec<_> = (2..2_000).map(|n| format!("(id = {n} AND u = {n})")).collect();
    assert_eq!(sample.matching(&pairs.join(" OR ")).unwrap(), [1]);
}

#[test]
fn a_filter_computes_the_same_in_every_part_of_a_long_batch() {
    let words = || (0..10_000).map(|row| (row % 7 != 0).then(|| format!("Word {row}")));
    let lists = (0..10_000).map(|row| (row % 7 != 0).then_some([Some(0), Some(row)]));
    let plain: ArrayRef = Arc::new(words().collect::<StringArray>());
    let coded = cast(&plain, &DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())).unwrap();
    let listed = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let sample = Sample::new([("plain", plain), ("coded", coded), ("listed", listed)]);
    for (sql, count) in [
        ("lower(plain) = 'word ' || row AND upper(coded) = 'WORD ' || listed[2]", 8571),
        ("row * 0.5 >= 2500 AND coded LIKE 'Word %' AND plain ~ '[0-9]$'", 4286),
    ] {
        assert_eq!(sample.runtime.block_on(sample.dataset.scan().filter(sql).count()).unwrap(), count, "{sql}");
    }
}

#[test]
fn nesting_up_to_the_limit_works_and_more_is_refused() {
    let sample = sample();
    let shapes: [(&str, &str, &str, &str); 7] = [
        ("(", "ok", ")", ""),
        ("NOT NOT ", "ok", "", ""),
        ("", "id", " + id", " > 0"),
        ("abs(", "id", ")", " > 0"),
        ("", "ok", " IS NULL", ""),
        ("", "id", "::int", " > 0"),
        ("CASE WHEN id = 1 THEN ok ELSE ", "ok", " END", ""),
    ];
    for (open, middle, close, end) in shapes {
        let nested = |depth: usize| format!("{}{middle}{}{end}", open.repeat(depth), close.repeat(depth));
        let levels_each = open.matches("NOT").count().max(1);
        sample.matching(&nested((MAX_DEPTH - 4) / levels_each)).unwrap();
        assert!(sample.matching(&nested(20_000)).is_err(), "{open}{middle}{close}");
    }
    sample.assert_refused(&format!("id{} > 0", " + 1".repeat(MAX_DEPTH)), "nested too deeply");
    sample.assert_refused(&format!("l{} = 1", "[1]".repeat(20_000)), "nested too deeply");
    sample.assert_refused(&format!("{}ok{}", "(".repeat(40), " BETWEEN ok AND ok)".repeat(40)), "too many operations");
    sample.assert_refused("repeat(Name, 9223372036854775807) = ''", "would pass");
    sample.assert_refused("lpad(Name, 9223372036854775807) = ''", "would pass");
    sample.assert_refused(
        "repeat(left(user, 1), 135000000 * (1 - sign(row))) || repeat('x', 135000000) = ''",
        "text would pass",
    );
    sample.assert_refused(&format!("Name IN ({}'')", "repeat('x', 50000000), ".repeat(100)), "constants would pass");
    sample.assert_refused(&format!("repeat('x', 50000000) IN ({}Name)", "Name, ".repeat(100)), "constants would pass");
    sample.assert_refused(&"CAST(CASE (".repeat(30), "SQL");
    sample.assert_refused(&" ".repeat(MAX_SQL_BYTES + 1), "limit");
}

#[test]
fn values_take_the_type_of_their_column() {
    let assigned = |sql: &str, data_type: DataType| {
        let sample = sample();
        sample.apply(Change::add_null_column(Field::new("target", data_type, true))).unwrap();
        sample.set("target", sql).map(|values| values[0].clone())
    };
    let vector = DataType::new_fixed_size_list(DataType::Float32, 2, true);
    let map = Field::new_map(
        "",
        "entries",
        Field::new("k", DataType::Utf8, false),
        Field::new("v", DataType::Int8, true),
        false,
        true,
    );
    let digits = "12345678901234567890.12";
    for (sql, data_type, expected) in [
        ("id * 2.0", DataType::Int8, "2"),
        ("NULL", DataType::Utf8, "null"),
        ("NULL", vector.clone(), "null"),
        ("NULL", map.data_type().clone(), "null"),
        ("1067", DataType::Utf8, "1067"),
        ("2048", DataType::Float16, "2048"),
        ("ts", DataType::Date32, "2020-01-01"),
        ("0.1", DataType::Float16, "0.099975586"),
        ("'2020-03-04'", DataType::Date32, "2020-03-04"),
        (
            "'2020-03-04 00:00:00.123456789'",
            DataType::Timestamp(TimeUnit::Nanosecond, None),
            "2020-03-04T00:00:00.123456789",
        ),
        ("[1, 2.5]", vector.clone(), "[1.0, 2.5]"),
        (digits, DataType::Decimal128(30, 2), digits),
    ] {
        assert_eq!(assigned(sql, data_type).as_deref(), Ok(expected), "{sql}");
    }
    for (sql, data_type) in [
        ("id * 100", DataType::Int8),
        ("id / 2.0", DataType::Int64),
        ("1e300", DataType::Float32),
        ("1e5", DataType::Float16),
        ("16777217", DataType::Float32),
        ("2049", DataType::Float16),
        ("[1, id + 2048]", DataType::new_list(DataType::Float16, true)),
        ("id + 16777216", DataType::Float32),
        ("`my col`", DataType::Float64),
        ("u", DataType::Float64),
        ("timestamp '2024-06-01 12:00'", DataType::Date32),
        ("tz", DataType::Date32),
        ("[tz]", DataType::new_list(DataType::Timestamp(TimeUnit::Second, None), true)),
        ("Name", DataType::Int64),
        ("s", DataType::Int32),
        ("id", DataType::Date32),
        ("interval '1 month'", DataType::Duration(TimeUnit::Second)),
        ("[1, 2, 3]", vector),
        ("[1.5]", DataType::new_list(DataType::Int32, true)),
        ("[NULL]", DataType::new_list(DataType::Int32, false)),
    ] {
        let error = assigned(sql, data_type).unwrap_err();
        assert!(error.contains("column `target"), "{error}");
    }
}

#[test]
fn a_new_column_has_the_type_of_its_expression() {
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("America/New_York".into()));
    for (sql, data_type, first) in [
        ("id", DataType::Int32, "1"),
        ("id + id", DataType::Int64, "2"),
        ("id * 1.5", DataType::Float64, "1.5"),
        ("[0.5, id]", DataType::new_list(DataType::Float64, true), "[0.5, 1.0]"),
        ("dec * 1.5", DataType::Decimal128(38, 3), "0.150"),
        ("dec / 3", DataType::Decimal128(38, 16), "0.0333333333333333"),
        ("CAST(id AS decimal(5, 1))", DataType::Decimal128(5, 1), "1.0"),
        ("CAST(id AS smallint)", DataType::Int16, "1"),
        ("100000000000000000001", DataType::Decimal128(38, 0), "100000000000000000001"),
        ("f * f", DataType::Float32, "0.010000001"),
        ("tz + interval '1 day'", zoned, "2020-01-01T19:00:00-05:00"),
        (
            "timestamp '2020-01-01 00:00:00.000000001'",
            DataType::Timestamp(TimeUnit::Nanosecond, None),
            "2020-01-01T00:00:00.000000001",
        ),
        ("ts + interval '1 ns'", nanos.clone(), "2020-01-01T00:00:00.000000001"),
        ("ts + '1 ns'", nanos.clone(), "2020-01-01T00:00:00.000000001"),
        ("greatest(ts, '2020-01-01 00:00:00.000000001')", nanos, "2020-01-01T00:00:00.000000001"),
        (
            "to_timestamp_nanos(id)",
            DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
            "1970-01-01T00:00:00.000000001Z",
        ),
        ("ts - day", DataType::Duration(TimeUnit::Microsecond), "P0D"),
    ] {
        let sample = sample();
        sample.apply(Change::add_column("new", sql)).unwrap();
        assert_eq!(sample.dataset.schema().field_with_name("new").unwrap().data_type(), &data_type, "{sql}");
        assert_eq!(sample.column("new")[0], first, "{sql}");
    }
}

#[test]
fn a_new_column_does_not_round_a_small_decimal_away() {
    for sql in ["dec / 3000000000000000000", "[dec / 300000000000000]", "CAST(id / 1e12 AS decimal)"] {
        let error = sample().apply(Change::add_column("new", sql)).unwrap_err();
        assert!(error.contains("needs more than"), "{error}");
    }
}

#[test]
fn the_examples_in_the_manual_work() {
    let manual = manual();
    let text = |name| Field::new(name, DataType::Utf8, true);
    let schema = Schema::new(vec![
        text("status"),
        text("name"),
        Field::new("created", DataType::Timestamp(TimeUnit::Microsecond, None), true),
        Field::new("unit price", DataType::Decimal128(10, 2), true),
        Field::new("quantity", DataType::Int32, true),
        Field::new_struct("customer", vec![text("tier")], true),
        Field::new_list("tags", text("item"), true),
    ]);
    let sample =
        Sample::new(schema.fields().iter().map(|field| (field.name().as_str(), new_null_array(field.data_type(), 1))));
    let blocks = manual.split("```sql").skip(1).map(|rest| rest.split_once("```").unwrap().0.trim());
    let filters: Vec<_> = blocks.flat_map(str::lines).map(|sql| sample.matching(sql).unwrap()).collect();
    assert!(!filters.is_empty());

    let table = manual.split_once("## Constants").unwrap().1.split_once("##").unwrap().0;
    let quoted = table.lines().filter(|line| line.starts_with('|')).flat_map(|line| line.split('`').skip(1).step_by(2));
    let constants: Vec<_> = quoted.map(|sql| sample.matching(&format!("{sql} IS NULL")).unwrap()).collect();
    assert!(!constants.is_empty() && constants.iter().all(Vec::is_empty));
}

#[test]
fn the_manual_names_every_function_and_type() {
    let manual = manual();
    let accepted = tiltyard_table::sql_coverage::accepted();
    let is_function =
        |entry: &&str| entry.chars().all(|ch| ch.is_ascii_lowercase() || ch.is_ascii_digit() || ch == '_');
    let names =
        accepted.iter().filter_map(|entry| entry.strip_prefix("type ").or(Some(entry.as_str()).filter(is_function)));
    let missing: Vec<_> =
        names.filter(|name| !["`", "("].iter().any(|end| manual.contains(&format!("`{name}{end}")))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

fn manual() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sql.md")).unwrap()
}
