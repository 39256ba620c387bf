//! An index and a scan find the same rows, whatever the data, the segments, the later writes and the filter.

use std::ops::Range;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tiltyard_commit::{Storage, Table};
use tiltyard_table::arrow::array::*;
use tiltyard_table::arrow::compute::cast;
use tiltyard_table::arrow::datatypes::{DataType, TimeUnit};
use tiltyard_table::{Dataset, FileVersion, Update};

use super::agreed;
use crate::support::{batch, numbers};

const ODD_FLOATS: [f64; 6] = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const ODD_FLOAT_LITERALS: [&str; 5] = ["0", "-0.0", "CAST('NaN' AS double)", "CAST('inf' AS double)", "0.1"];
const LETTERS: [char; 8] = ['a', 'b', '%', '_', '\\', 'é', '\u{d7ff}', char::MAX];

fn key_types() -> Vec<DataType> {
    use DataType::*;
    let zoned = Timestamp(TimeUnit::Second, Some("+02:00".into()));
    let integers = [Int8, Int64, UInt32, UInt64, Decimal128(12, 2), Decimal256(50, 2)];
    let others =
        [Float32, Float64, Utf8, LargeUtf8, Binary, Boolean, Date32, Timestamp(TimeUnit::Nanosecond, None), zoned];
    integers.into_iter().chain(others).collect()
}

struct Generator {
    rng: StdRng,
    /// The types of the columns `a` and `b`.
    types: [DataType; 2],
    null_share: f64,
}

impl Generator {
    fn text(&mut self) -> String {
        (0..self.rng.random_range(0..4)).map(|_| LETTERS.choose(&mut self.rng).unwrap()).collect()
    }

    fn values<T, A: FromIterator<Option<T>>>(&mut self, rows: usize, value: impl Fn(&mut Self) -> T) -> A {
        (0..rows).map(|_| (!self.rng.random_bool(self.null_share)).then(|| value(self))).collect()
    }

    fn column(&mut self, data_type: &DataType, rows: usize) -> ArrayRef {
        let source: ArrayRef = match data_type {
            DataType::Boolean => Arc::new(self.values::<_, BooleanArray>(rows, |it| it.rng.random_bool(0.5))),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary => {
                Arc::new(self.values::<_, StringArray>(rows, Self::text))
            }
            DataType::Date32 | DataType::Timestamp(..) => {
                Arc::new(self.values::<_, Date32Array>(rows, |it| it.rng.random_range(-31..31)))
            }
            _ => Arc::new(self.values::<_, Float64Array>(rows, |it| match it.rng.random_range(0..8) {
                0 => *ODD_FLOATS.choose(&mut it.rng).unwrap(),
                _ => f64::from(it.rng.random_range(-200..200)) / 4.0,
            })),
        };
        cast(&source, data_type).unwrap()
    }

    fn rows(&mut self, ids: Range<i64>) -> RecordBatch {
        let ids = Int64Array::from_iter_values(ids);
        let [a, b] = self.types.clone().map(|data_type| self.column(&data_type, ids.len()));
        RecordBatch::try_from_iter_with_nullable([("id", Arc::new(ids) as _, true), ("a", a, true), ("b", b, true)])
            .unwrap()
    }

    fn literal(&mut self, data_type: &DataType) -> String {
        let day =
            format!("{}-{:02}", ["1969-12", "1970-01"].choose(&mut self.rng).unwrap(), self.rng.random_range(1..32));
        match (data_type, self.rng.random_range(0..12)) {
            (_, 0) => "NULL".to_owned(),
            (DataType::Boolean, _) => self.rng.random_bool(0.5).to_string(),
            (DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary, _) => format!("'{}'", self.text()),
            (DataType::Date32 | DataType::Timestamp(..), 1..4) => format!("timestamp '{day} 00:00:00.5'"),
            (DataType::Date32 | DataType::Timestamp(..), _) => format!("date '{day}'"),
            (DataType::Float32 | DataType::Float64, 1..5) => {
                ODD_FLOAT_LITERALS.choose(&mut self.rng).unwrap().to_string()
            }
            (_, 1..7) => (f64::from(self.rng.random_range(0..200)) / 4.0).to_string(),
            _ => self.rng.random_range(if data_type.is_unsigned_integer() { 0 } else { -50 }..50).to_string(),
        }
    }

    /// A condition that an index on its column must answer.
    fn indexable(&mut self) -> String {
        let side = self.rng.random_range(0..2);
        let (column, data_type) = (["a", "b"][side], self.types[side].clone());
        let [x, y, z] = [(); 3].map(|()| self.literal(&data_type));
        let prefix = format!("{}{}", LETTERS.choose(&mut self.rng).unwrap(), self.text());
        match self.rng.random_range(0..10) {
            0 => format!("{column} IS NULL"),
            1 => format!("{column} BETWEEN {x} AND {y}"),
            2 => format!("{column} IN ({x}, {y}, {z}, NULL)"),
            3 | 4 if data_type.is_string() => format!("starts_with({column}, '{prefix}')"),
            5 if data_type.is_string() => {
                format!("{column} LIKE 'a{}'", ["%", "%b", "_%", "\\%%"].choose(&mut self.rng).unwrap())
            }
            6 => format!("{x} <= {column}"),
            _ => format!("{column} {} {x}", ["=", "<", "<=", ">", ">="].choose(&mut self.rng).unwrap()),
        }
    }

    fn filter(&mut self, depth: u32) -> String {
        match self.rng.random_range(if depth == 0 { 7..12 } else { 0..9 }) {
            0..3 => format!("({} AND {})", self.filter(depth - 1), self.filter(depth - 1)),
            3..6 => format!("({} OR {})", self.filter(depth - 1), self.filter(depth - 1)),
            6 => format!("NOT ({})", self.filter(depth - 1)),
            7 => match self.rng.random_bool(0.5) {
                true => "id % 3 = 0".to_owned(),
                false => format!("a != {}", self.literal(&self.types[0].clone())),
            },
            _ => self.indexable(),
        }
    }

    /// Spreads the fragments over up to three segments, and leaves some uncovered, but never the first.
    async fn index(&mut self, dataset: &Dataset, column: &str) {
        let mut shares = [vec![0], vec![], vec![], vec![]];
        dataset.fragment_ids().into_iter().skip(1).for_each(|id| shares[self.rng.random_range(0..4)].push(id));
        let mut segments = Vec::new();
        for share in shares.into_iter().take(3).filter(|share| !share.is_empty()) {
            let memory = *[1 << 12, 1 << 30].choose(&mut self.rng).unwrap();
            segments.push(dataset.build_segment(column, share).sort_memory(memory).await.unwrap());
        }
        dataset.commit_segments(segments).await.unwrap();
    }

    async fn write(&mut self, dataset: &Dataset, next_id: i64) {
        let some = format!("({}) AND id % 2 = 0", self.filter(1));
        let affected = dataset.scan().filter(&some).use_indices(false).count().await.unwrap();
        match self.rng.random_range(0..8) {
            0 => drop(dataset.append(self.rows(next_id..next_id + 300)).await.unwrap()),
            1 | 2 => assert_eq!(dataset.delete(&some).await.unwrap().rows.deleted, affected, "{some}"),
            3 => {
                let update = Update::new().set("a", "NULL").filter(&some);
                assert_eq!(dataset.update(update).await.unwrap().rows.updated, affected, "{some}");
            }
            4 => drop(dataset.compact().target_rows(5000).await.unwrap()),
            5 => drop(dataset.restore(self.rng.random_range(3..=dataset.version())).await.unwrap()),
            6 => drop(dataset.merge_index("a_idx").await.unwrap()),
            _ => drop(dataset.update_indices().await.unwrap()),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn index_and_scan_agree_on_random_histories() {
    let types = key_types();
    let seeds = std::env::var("TILTYARD_INDEX_SEEDS").map_or(types.len(), |seeds| seeds.parse().unwrap());
    let (mut compound, mut compound_by_index) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed as u64);
        let types = [types[seed % types.len()].clone(), types.choose(&mut rng).unwrap().clone()];
        let mut random = Generator { null_share: *[0.0, 0.1, 0.1, 0.6].choose(&mut rng).unwrap(), rng, types };
        let version = [FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2][random.rng.random_range(0..3)];
        let create = Dataset::create(Table::new(Storage::memory()), random.rows(0..13_000)).file_version(version);
        let dataset = create.max_rows_per_file(random.rng.random_range(2500..9000)).await.unwrap();
        random.index(&dataset, "a").await;
        random.index(&dataset, "b").await;

        for _ in 0..8 {
            let filter = random.indexable();
            let (_, plan) = agreed(&dataset, &filter).await;
            assert!(!plan.searches.is_empty() && plan.fragments_scanned < plan.fragments, "{filter}: {plan}");
        }
        for step in 0..4 {
            random.write(&dataset, 20_000 + step * 1000).await;
            for _ in 0..2 {
                let (_, plan) = agreed(&dataset, &random.filter(3)).await;
                compound += 1;
                compound_by_index += usize::from(plan.fragments_scanned < plan.fragments);
            }
        }
    }
    assert!(compound_by_index * 3 > compound, "indices answered only {compound_by_index} of {compound} filters");
}

#[tokio::test]
async fn nulls_odd_floats_and_timestamps_find_the_right_rows() {
    let floats = [Some(-0.0), Some(0.0), Some(f64::NAN), Some(f64::INFINITY), Some(-1.5), None];
    let millis = TimestampMillisecondArray::from(vec![Some(-1), Some(0), Some(1), Some(1000), None, None]);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..6))),
        ("f", Arc::new(Float64Array::from(floats.to_vec()))),
        ("t", Arc::new(millis.with_timezone("UTC"))),
    ];
    let dataset =
        Dataset::create(Table::new(Storage::memory()), RecordBatch::try_from_iter(columns).unwrap()).await.unwrap();
    dataset.create_index("f").await.unwrap();
    dataset.create_index("t").await.unwrap();
    let cases: [(&str, &[i64], bool); 13] = [
        ("f = 0", &[0, 1], true),
        ("f < 0", &[4], true),
        ("f > 1e308", &[2, 3], true),
        ("f = CAST('NaN' AS double)", &[2], true),
        ("f IN (-1.5, NULL)", &[4], true),
        ("f = NULL", &[], true),
        ("f < 0 OR t IS NULL", &[4, 5], true),
        ("f >= 0 AND NOT t > '1970-01-01'", &[0, 1], true),
        ("t > timestamp '1969-12-31 23:59:59.9995'", &[1, 2, 3], true),
        ("t <= '1970-01-01T01:00:00.0005+01:00'", &[0, 1], true),
        ("f != 0", &[2, 3, 4], false),
        ("f NOT IN (0, NULL)", &[], false),
        ("NOT (f = 0 OR t = '1970-01-01 00:00:01')", &[2], false),
    ];
    for (filter, expected, by_index) in cases {
        let (found, plan) = agreed(&dataset, filter).await;
        assert_eq!((found.as_slice(), !plan.searches.is_empty()), (expected, by_index), "{filter}");
    }
}

#[tokio::test]
async fn the_rarer_key_types_are_searched_too() {
    use DataType::*;
    let from = |values: ArrayRef, data_type| cast(&values, &data_type).unwrap();
    let small = || Arc::new(Int32Array::from(vec![Some(3), None, Some(1), Some(2)])) as ArrayRef;
    let large = |scale: i64| Arc::new(Int64Array::from(vec![Some(3 * scale), None, Some(scale), Some(2 * scale)])) as _;
    let bytes = || Arc::new(BinaryArray::from_opt_vec(vec![Some(b"cc"), None, Some(b"aa"), Some(b"bb")])) as _;
    for (keys, second) in [
        (from(small(), Float16), "2"),
        (from(small(), UInt8), "2"),
        (from(large(86_400_000), Date64), "date '1970-01-03'"),
        (from(large(1), Timestamp(TimeUnit::Second, None)), "timestamp '1970-01-01T01:00:02+01:00'"),
        (from(small(), Time32(TimeUnit::Second)), "time '00:00:02'"),
        (from(large(1_000_000), Time64(TimeUnit::Microsecond)), "'00:00:02'"),
        (from(large(1000), Duration(TimeUnit::Millisecond)), "interval '2 seconds'"),
        (from(bytes(), LargeBinary), "x'6262'"),
        (from(bytes(), FixedSizeBinary(2)), "x'6262'"),
    ] {
        let key_type = keys.data_type().clone();
        let rows = batch([("id", numbers(0..4)), ("k", keys)]);
        let dataset = Dataset::create(Table::new(Storage::memory()), rows).await.unwrap();
        dataset.create_index("k").await.unwrap();
        for (op, expected) in [("=", &[3][..]), ("<", &[2]), (">=", &[0, 3])] {
            let (found, plan) = agreed(&dataset, &format!("k {op} {second}")).await;
            assert_eq!((found.as_slice(), plan.fragments_scanned), (expected, 0), "{key_type} {op} {second}");
        }
    }
}
