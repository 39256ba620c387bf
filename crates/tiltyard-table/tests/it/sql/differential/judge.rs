//! PostgreSQL's side: it holds the same rows, and says which match or what a column would hold.

use serde_json::{Value, json};
use tiltyard_table::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use tiltyard_table::arrow::compute::cast;
use tiltyard_table::arrow::datatypes::DataType::{self, *};
use tiltyard_table::arrow::datatypes::{Float64Type, Int64Type, TimeUnit};
use tiltyard_table::arrow::util::display::array_value_to_string;
use tiltyard_testkit::Postgres;

use super::grammar::sql_type;
use super::table::columns;
use super::{Answer, Case};

pub(super) struct Judge(Postgres);

impl Judge {
    pub(super) fn start() -> Self {
        let mut postgres = Postgres::start();
        postgres.run(include_str!("judge.sql"));
        Self(postgres)
    }

    pub(super) fn load(&mut self, rows: &RecordBatch, zone: &str) {
        let kinds = [("id", "int", Int64)].into_iter().chain(columns(zone));
        let declared: Vec<_> = kinds.map(|(name, kind, _)| format!("{name} {}", sql_type(kind))).collect();
        let row = |row| {
            format!("({})", rows.columns().iter().map(|column| literal(column, row)).collect::<Vec<_>>().join(", "))
        };
        self.0.run(&format!(
            "SET timezone = '{zone}'; DROP TABLE IF EXISTS t; CREATE TABLE t ({}); INSERT INTO t VALUES {}",
            declared.join(", "),
            (0..rows.num_rows()).map(row).collect::<Vec<_>>().join(", "),
        ));
    }

    /// The ids of the rows that match each filter, and each new value in the form of [`shown`].
    pub(super) fn answers(&mut self, cases: &[Case]) -> Vec<Answer> {
        let query = |case: &Case| {
            let (_, sql) = case.tree.spell();
            match &case.target {
                // In the select list, and not after WHERE, the judge keeps the order of AND and OR.
                None => {
                    format!("SELECT to_json(ARRAY(SELECT id FROM (SELECT id, {sql} AS x FROM t OFFSET 0) r WHERE x))")
                }
                Some((_, kind, data_type)) => format!(
                    "SELECT json_agg({}) FROM (SELECT CAST({sql} AS {}) AS x FROM t OFFSET 0) r",
                    stored("x", data_type),
                    sql_type(kind),
                ),
            }
        };
        let queries = Value::from_iter(cases.iter().map(query));
        let answers = self.0.run(&format!("SELECT answers($queries${queries}$queries$)")).unwrap();
        let answers: Vec<Value> = serde_json::from_str(&answers).unwrap();
        answers.into_iter().map(|answer| answer.as_str().map(str::to_owned).map_or(Ok(answer), Err)).collect()
    }
}

/// SQL for what a column of `data_type` would keep of `x`, in the form of [`shown`].
fn stored(x: &str, data_type: &DataType) -> String {
    let integer = |low: i128, high: i128| format!("trunc(within({x}, {low}, {high}))::text");
    let ticks = |round, per_second: i64| format!("{round}(extract(epoch FROM {x}) * {per_second})::text");
    match data_type {
        Dictionary(_, values) => stored(x, values),
        Boolean | Utf8 | LargeUtf8 => format!("{x}::text"),
        Int8 => integer(i8::MIN.into(), i8::MAX.into()),
        Int32 => integer(i32::MIN.into(), i32::MAX.into()),
        Int64 => integer(i64::MIN.into(), i64::MAX.into()),
        UInt32 => integer(0, u32::MAX.into()),
        UInt64 => integer(0, u64::MAX.into()),
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            format!("{x}::numeric({precision}, {scale})::text")
        }
        Float32 | Float64 => format!("CASE WHEN {x} = 'NaN' THEN 'NaN' ELSE encode(float8send({x}), 'hex') END"),
        Float16 => stored(&format!("half({x})"), &Float64),
        Binary => format!("encode({x}, 'hex')"),
        FixedSizeBinary(size) => format!("encode({x}, 'hex') || left(within(length({x}), {size}, {size})::text, 0)"),
        Date32 => format!("({x} - date 'epoch')::text"),
        Date64 => ticks("floor", 1000),
        Timestamp(TimeUnit::Nanosecond, _) => stored(&format!("(extract(epoch FROM {x}) * 1000000000)"), &Int64),
        Timestamp(unit, _) | Time32(unit) | Time64(unit) => ticks("floor", per_second(unit)),
        Duration(unit) => ticks("trunc", per_second(unit)),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            let items = format!("to_json(ARRAY(SELECT {} FROM unnest({x}) item))", stored("item", item.data_type()));
            let sizes = if let FixedSizeList(_, size) = data_type { (*size, *size) } else { (0, i32::MAX) };
            format!("CASE WHEN within(cardinality({x}), {}, {}) >= 0 THEN {items} END", sizes.0, sizes.1)
        }
        Struct(fields) => {
            let parts = fields.iter().map(|field| stored(&format!("({x}).{}", field.name()), field.data_type()));
            format!(
                "CASE WHEN {x} IS DISTINCT FROM NULL THEN json_build_array({}) END",
                parts.collect::<Vec<_>>().join(", ")
            )
        }
        other => panic!("nothing is stored in {other}"),
    }
}

/// A value as JSON that hides no difference: a float's bits, a time's count of units, and otherwise text.
pub(super) fn shown(column: &ArrayRef, row: usize) -> Value {
    let all = |items: ArrayRef| (0..items.len()).map(|item| shown(&items, item)).collect();
    match column.data_type() {
        Dictionary(_, values) => shown(&cast(column, values).unwrap(), row),
        _ if column.is_null(row) => Value::Null,
        Float16 | Float32 | Float64 if float(column, row).is_nan() => json!("NaN"),
        Float16 | Float32 | Float64 => json!(format!("{:016x}", float(column, row).to_bits())),
        List(_) | LargeList(_) | FixedSizeList(..) => all(items(column, row)),
        Struct(_) => column.as_struct().columns().iter().map(|child| shown(child, row)).collect(),
        temporal if temporal.is_temporal() => json!(ticks(column, row).to_string()),
        _ => json!(array_value_to_string(column, row).unwrap()),
    }
}

pub(super) fn literal(column: &ArrayRef, row: usize) -> String {
    let all = |items: Vec<String>| items.join(", ");
    let interval = |unit| {
        format!("interval '{} microseconds'", i128::from(ticks(column, row)) * 1_000_000 / i128::from(per_second(unit)))
    };
    match column.data_type() {
        Dictionary(_, values) => literal(&cast(column, values).unwrap(), row),
        _ if column.is_null(row) => "NULL".to_owned(),
        Float16 | Float32 | Float64 => format!("float8 '{:e}'", float(column, row)),
        Utf8 | LargeUtf8 => format!("'{}'", array_value_to_string(column, row).unwrap().replace('\'', "''")),
        Binary | FixedSizeBinary(_) => format!("bytea '\\x{}'", array_value_to_string(column, row).unwrap()),
        Date32 => format!("date 'epoch' + {}", ticks(column, row)),
        Date64 => format!("timestamp 'epoch' + {}", interval(&TimeUnit::Millisecond)),
        Timestamp(unit, zone) => {
            format!("timestamp{} 'epoch' + {}", if zone.is_some() { "tz" } else { "" }, interval(unit))
        }
        Time32(unit) | Time64(unit) | Duration(unit) => interval(unit),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            let items = items(column, row);
            let item_type = match item.data_type() {
                Int32 => "bigint",
                Float32 => "real",
                Utf8 => "text",
                Struct(_) => "place",
                _ => "timestamptz",
            };
            format!("ARRAY[{}]::{item_type}[]", all((0..items.len()).map(|item| literal(&items, item)).collect()))
        }
        Struct(_) => format!(
            "ROW({})::place",
            all(column.as_struct().columns().iter().map(|child| literal(child, row)).collect())
        ),
        Map(..) => {
            let pairs = column.as_map().value(row);
            let parts = (0..pairs.len()).flat_map(|pair| pairs.columns().iter().map(move |half| literal(half, pair)));
            format!("jsonb_build_object({})", all(parts.collect()))
        }
        _ => array_value_to_string(column, row).unwrap(),
    }
}

fn items(lists: &ArrayRef, row: usize) -> ArrayRef {
    match lists.data_type() {
        List(_) => lists.as_list::<i32>().value(row),
        LargeList(_) => lists.as_list::<i64>().value(row),
        _ => lists.as_fixed_size_list().value(row),
    }
}

fn float(column: &ArrayRef, row: usize) -> f64 {
    cast(column, &Float64).unwrap().as_primitive::<Float64Type>().value(row)
}

fn ticks(column: &ArrayRef, row: usize) -> i64 {
    let same_width = if column.data_type().primitive_width() == Some(4) { Int32 } else { Int64 };
    cast(&cast(column, &same_width).unwrap(), &Int64).unwrap().as_primitive::<Int64Type>().value(row)
}

fn per_second(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
