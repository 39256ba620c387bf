//! Small tables of edge values.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tiltyard_table::arrow::array::*;
use tiltyard_table::arrow::buffer::{NullBuffer, OffsetBuffer};
use tiltyard_table::arrow::compute::{cast, concat, is_null, nullif};
use tiltyard_table::arrow::datatypes::DataType::{self, *};
use tiltyard_table::arrow::datatypes::TimeUnit::*;
use tiltyard_table::arrow::datatypes::{Field, Fields};

use super::grammar::Grammar;
use crate::support::numbers;

const ROWS: usize = 14;
pub(super) const ZONES: [&str; 6] =
    ["UTC", "America/New_York", "UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"];

/// The name of each column, its kind in the grammar, and its type.
pub(super) fn columns(zone: &str) -> Vec<(&'static str, &'static str, DataType)> {
    let zoned = |unit| Timestamp(unit, Some(zone.into()));
    let coded = |values| Dictionary(Box::new(Int32), Box::new(values));
    let field = |name, data_type| Field::new(name, data_type, true);
    let place = Struct(vec![field("lat", Float64), field("lon", Float64), field("tag", Utf8)].into());
    let pair = Struct(vec![Field::new("key", Utf8, false), field("value", Int64)].into());
    vec![
        ("flag", "bool", Boolean),
        ("keep", "bool", Boolean),
        ("n", "int", Int64),
        ("tiny", "int", Int8),
        ("u32", "int", UInt32),
        ("coded_n", "int", coded(Int32)),
        ("u64", "wide", UInt64),
        ("price", "dec", Decimal128(10, 2)),
        ("rate", "dec", Decimal128(20, 8)),
        ("huge", "dec", Decimal256(50, 10)),
        ("f16", "half", Float16),
        ("f32", "real", Float32),
        ("f", "double", Float64),
        ("g", "double", Float64),
        ("coded_f", "double", coded(Float64)),
        ("name", "text", Utf8),
        ("note", "text", LargeUtf8),
        ("state", "text", coded(Utf8)),
        ("digits", "digits", Utf8),
        ("written", "written", Utf8),
        ("raw", "bytes", Binary),
        ("pair", "bytes", FixedSizeBinary(2)),
        ("d32", "date", Date32),
        ("d64", "date", Date64),
        ("wall_s", "ts", Timestamp(Second, None)),
        ("wall_us", "ts", Timestamp(Microsecond, None)),
        ("wall_ns", "ts", Timestamp(Nanosecond, None)),
        ("at_ms", "tz", zoned(Millisecond)),
        ("at_us", "tz", zoned(Microsecond)),
        ("at_ns", "tz", zoned(Nanosecond)),
        ("far", "far", Timestamp(Microsecond, Some("America/Los_Angeles".into()))),
        ("clock_s", "time", Time32(Second)),
        ("clock_us", "time", Time64(Microsecond)),
        ("span_s", "interval", Duration(Second)),
        ("span_us", "interval", Duration(Microsecond)),
        ("counts", "ints", DataType::new_list(Int32, true)),
        ("tags", "texts", DataType::new_large_list(Utf8, true)),
        ("vec", "reals", DataType::new_fixed_size_list(Float32, 2, true)),
        ("stamps", "tzs", DataType::new_list(zoned(Microsecond), true)),
        ("spot", "place", place.clone()),
        ("route", "places", DataType::new_list(place, true)),
        ("attributes", "map", Map(Field::new("entries", pair, false).into(), false)),
    ]
}

pub(super) fn rows(grammar: &Grammar, zone: &str, rng: &mut StdRng) -> RecordBatch {
    // Most expressions fail on some row of a table that is full of extremes.
    let mut filler = Filler { grammar, wild_share: *[0.0, 0.05, 0.3].choose(rng).unwrap(), rng };
    let filled =
        columns(zone).into_iter().map(|(name, kind, data_type)| (name, filler.column(kind, &data_type, ROWS), true));
    RecordBatch::try_from_iter_with_nullable([("id", numbers(0..ROWS as i64), true)].into_iter().chain(filled)).unwrap()
}

struct Filler<'a> {
    grammar: &'a Grammar,
    wild_share: f64,
    rng: &'a mut StdRng,
}

impl Filler<'_> {
    fn column(&mut self, kind: &str, data_type: &DataType, rows: usize) -> ArrayRef {
        let nulls: NullBuffer = (0..rows).map(|_| self.rng.random_bool(0.85)).collect();
        let offsets = OffsetBuffer::<i32>::from_lengths(
            nulls.iter().map(|valid| usize::from(valid) * self.rng.random_range(0..4)),
        );
        let (item_kind, items) = (kind.trim_end_matches('s'), *offsets.last().unwrap() as usize);
        match data_type {
            Dictionary(_, values) => cast(&self.column(kind, values, rows), data_type).unwrap(),
            List(item) | LargeList(item) => {
                let values = self.column(item_kind, item.data_type(), items);
                cast(&ListArray::new(item.clone(), offsets, values, Some(nulls)), data_type).unwrap()
            }
            FixedSizeList(item, size) => {
                let values = self.column(item_kind, item.data_type(), rows * *size as usize);
                Arc::new(FixedSizeListArray::new(item.clone(), *size, values, Some(nulls)))
            }
            Struct(fields) => {
                let kinds = fields.iter().zip(["double", "double", "text"]);
                let children = kinds.map(|(field, kind)| self.column(kind, field.data_type(), rows)).collect();
                Arc::new(StructArray::new(fields.clone(), children, Some(nulls)))
            }
            Map(entries, _) => {
                let Struct(pair): &DataType = entries.data_type() else { panic!("entries are structs") };
                let keys = offsets
                    .lengths()
                    .flat_map(|length| ["a", "b", "bob"].map(Some).into_iter().take(length))
                    .collect::<StringArray>();
                let pairs = StructArray::new(
                    Fields::clone(pair),
                    vec![Arc::new(keys), self.column("int", &Int64, items)],
                    None,
                );
                Arc::new(MapArray::new(entries.clone(), offsets, pairs, Some(nulls), false))
            }
            _ => {
                let values: Vec<_> = (0..=rows).map(|_| self.value(kind, data_type)).collect();
                let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap().slice(0, rows);
                nullif(&values, &is_null(&BooleanArray::new(nulls.inner().clone(), Some(nulls))).unwrap()).unwrap()
            }
        }
    }

    /// One from the kind's pools that the type can hold.
    fn value(&mut self, kind: &str, data_type: &DataType) -> ArrayRef {
        let pool = match kind {
            "half" | "real" | "double" => "float",
            "far" => "tz",
            "written" => ["date", "ts"].choose(self.rng).unwrap(),
            same => same,
        };
        if matches!(kind, "ts" | "tz" | "far") && self.rng.random_bool(0.15) {
            // Near enough to `now()` that a wrong zone shows, and never so near that the two engines' clocks matter.
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
            let moment = TimestampSecondArray::from(vec![now + self.rng.random_range(-10..10) * 3600 + 1800]);
            return cast(&moment.with_timezone("UTC"), data_type).unwrap();
        }
        loop {
            let is_wild = self.rng.random_bool(if kind == "text" { 0.3 } else { self.wild_share });
            let pool = self.grammar.pool(&format!("{pool}_{}", if is_wild { "wild" } else { "tame" }));
            if let Some(value) = parse(pool.choose(self.rng).unwrap(), data_type).filter(|value| value.is_valid(0)) {
                return value;
            }
        }
    }
}

fn parse(text: &str, data_type: &DataType) -> Option<ArrayRef> {
    let source: ArrayRef = match data_type {
        Float16 | Float32 | Float64 => Arc::new(Float64Array::from(vec![text.parse::<f64>().unwrap()])),
        Binary | FixedSizeBinary(_) => {
            let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap());
            Arc::new(BinaryArray::from_vec(vec![&bytes.collect::<Vec<_>>()]))
        }
        Duration(_) => Arc::new(DurationMicrosecondArray::from(vec![text.parse::<i64>().unwrap()])),
        _ => Arc::new(StringArray::from(vec![text])),
    };
    cast(&source, data_type).ok()
}
