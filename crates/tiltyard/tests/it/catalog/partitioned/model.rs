//! Random operations give the same rows as on a table that is not partitioned.

use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use tiltyard::arrow::array::*;
use tiltyard::arrow::datatypes::DataType;
use tiltyard::arrow::util::display::array_value_to_string;
use tiltyard::{Change, CleanupPolicy, Dataset, IndexKind, Merge, NewIndex, Options, Scan, Update};

const TEXTS: [&str; 8] = ["", "US", "us", "null", "a'b", "../$x", "ééa", "éé"];
/// In the hours around 2023-11-05 06:00 UTC, New York's clocks go back. The other two are ends of years.
const INSTANTS: [i64; 3] = [1_699_164_000, 1_704_085_200, 0];

/// Each with SQL that is equal for the rows of one partition, if SQL can say that.
const SPECS: [(&[&str], Option<&str>); 12] = [
    (&["place"], Some("place")),
    (&["day(ts)"], Some("to_char(ts, '%F')")),
    (&["hour(ts)"], Some("to_char(ts, '%F %H')")),
    (&["year(ts)", "truncate(2, place)"], None),
    (&["month_of_year(ts)", "hour_of_day(ts)"], None),
    (&["truncate(5, n)"], Some("n - n % 5")),
    (&["truncate(2, amount)"], None),
    (&["bucket(3, id)"], None),
    (&["bucket(2, ts)", "bucket(2, amount)"], None),
    (&["bucket(3, place, n)"], None),
    (&["n", "month(ts)"], None),
    (&["sql('lower(col0)', place)"], Some("lower(place)")),
];

struct Chance(StdRng);

impl Chance {
    fn maybe<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Option<T> {
        self.0.random_ratio(7, 8).then(|| make(self))
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).unwrap()
    }

    fn seconds(&mut self) -> i64 {
        self.pick(&INSTANTS) + self.0.random_range(-4..4) * 1800
    }

    fn rows(&mut self) -> RecordBatch {
        let count = self.0.random_range(0..7);
        let ids = Int64Array::from((0..30).choose_multiple(&mut self.0, count));
        let places = StringArray::from_iter((0..count).map(|_| self.maybe(|it| it.pick(&TEXTS))));
        let times = TimestampMillisecondArray::from_iter((0..count).map(|_| self.maybe(|it| it.seconds() * 1000)));
        let numbers = Int32Array::from_iter((0..count).map(|_| self.maybe(|it| it.0.random_range(-8..8))));
        let amounts = Decimal128Array::from_iter((0..count).map(|_| self.maybe(|it| it.0.random_range(-9..9) * 50)));
        let columns: [(_, ArrayRef); 5] = [
            ("id", Arc::new(ids)),
            ("place", Arc::new(places)),
            ("ts", Arc::new(times.with_timezone("America/New_York"))),
            ("n", Arc::new(numbers)),
            ("amount", Arc::new(amounts.with_precision_and_scale(9, 2).unwrap())),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true))).unwrap()
    }

    fn value(&mut self, column: &str) -> String {
        match column {
            _ if self.0.random_ratio(1, 20) => "NULL".into(),
            "place" => format!("'{}'", self.pick(&TEXTS).replace('\'', "''")),
            "ts" => {
                let time = TimestampSecondArray::from(vec![self.seconds()]);
                format!("'{}Z'", array_value_to_string(&time, 0).unwrap())
            }
            "amount" => format!("{:.2}", f64::from(self.0.random_range(-18..18)) / 4.0),
            _ => self.0.random_range(-8..20).to_string(),
        }
    }

    fn filter(&mut self, depth: u32) -> String {
        let column = self.pick(&["id", "place", "ts", "ts", "n", "amount"]);
        let (one, other, not) = (self.value(column), self.value(column), self.pick(&["", "", "NOT "]));
        match self.0.random_range(0..if depth == 0 { 8 } else { 13 }) {
            0..=3 => {
                format!("{column} {} {one}", self.pick(&["=", "=", "<", "<=", ">", ">=", "<>", "IS DISTINCT FROM"]))
            }
            4 => format!("{column} {not}IN ({one}, {other})"),
            5 => format!("{column} {not}BETWEEN {one} AND {other}"),
            6 => format!("{column} IS {not}NULL"),
            7 => self
                .pick(&["place LIKE 'é%'", "upper(place) = 'US'", "n + 1 > 2", "n < 2.5", "coalesce(n, 0) = 0"])
                .into(),
            8 => format!("({}) IS {not}TRUE", self.filter(depth - 1)),
            _ => format!("{not}({} {} {})", self.filter(depth - 1), self.pick(&["AND", "OR"]), self.filter(depth - 1)),
        }
    }

    /// The same change, twice.
    fn change(&mut self) -> [Change; 2] {
        let (rows, filter, column) = (self.rows(), self.filter(1), self.pick(&["place", "ts", "n", "amount"]));
        let (value, kind) = (self.value(column), self.0.random_range(0..9));
        [(), ()].map(|()| match kind {
            0..=2 => Change::append(rows.clone()),
            3 => Change::delete(&filter),
            4 => Change::update(Update::new().set(column, &value).filter(&filter)),
            5 => Change::merge(rows.clone(), Merge::on(["id"])),
            6 => Change::merge(rows.project(&[0, 1, 3]).unwrap(), Merge::on(["id"])),
            7 => Change::merge(rows.clone(), Merge::on(["id"]).delete_missing(&filter)),
            _ => Change::delete_keys(rows.clone(), ["id"]),
        })
    }
}

async fn texts(scan: Scan) -> Vec<Vec<Option<String>>> {
    let mut rows = Vec::new();
    for batch in scan.collect().await.unwrap() {
        let cell = |column: &ArrayRef, row| column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
        rows.extend(
            (0..batch.num_rows()).map(|row| batch.columns().iter().map(|it| cell(it, row)).collect::<Vec<_>>()),
        );
    }
    rows.sort();
    rows
}

/// What `replace_partitions` is to do, for rows whose partition is told by `key`.
async fn replacement(rows: RecordBatch, key: &str) -> [Change; 2] {
    let key = format!("coalesce('=' || CAST({key} AS STRING), 'none')");
    let keyed = Dataset::create(tiltyard::table("memory://").await.unwrap(), rows.clone()).await.unwrap();
    keyed.apply(Change::add_column("key", &key)).await.unwrap();
    let keys = texts(keyed.scan().columns(["key"])).await.concat().into_iter().flatten();
    let keys: String = keys.map(|key| format!(", '{}'", key.replace('\'', "''"))).collect();
    [Change::delete(format!("{key} IN (''{keys})")), Change::append(rows)]
}

/// Returns how many partitions its filters have ruled out.
async fn run(seed: u64) -> usize {
    let mut chance = Chance(StdRng::seed_from_u64(seed));
    let (mut spec, first, options) = (SPECS[seed as usize % SPECS.len()], chance.rows(), Options::new());
    let plain = Dataset::create(options.table("memory://plain").await.unwrap(), first.clone()).await.unwrap();
    let changes = [Change::partition_by(spec.0.iter().copied()), Change::create(first)];
    let (split, _) = Dataset::write(options.partitioned("memory://split").await.unwrap(), changes).await.unwrap();
    let (mut past, mut pruned) = (vec![(1, 1, spec)], 0);
    for step in 0..14 {
        let (kind, rows) = (chance.0.random_range(0..20), chance.rows());
        let both = async |changes: [Vec<Change>; 2]| {
            let [ours, theirs] = changes;
            match (split.apply(ours).await, plain.apply(theirs).await) {
                (Ok(ours), Ok(theirs)) => assert_eq!(ours.rows, theirs.rows, "seed {seed}, step {step}"),
                (Err(_), Err(_)) => {}
                outcomes => panic!("seed {seed}, step {step}: {outcomes:?}"),
            }
        };
        let same = |make: &dyn Fn() -> Change| [vec![make()], vec![make()]];
        match (kind, spec.1) {
            (0 | 1, _) => {
                spec = chance.pick(&SPECS);
                split.apply(Change::partition_by(spec.0.iter().copied())).await.unwrap();
            }
            (2 | 3, Some(key)) => {
                both([vec![Change::replace_partitions(rows.clone())], replacement(rows, key).await.into()]).await
            }
            (4, _) => both(same(&|| Change::overwrite(rows.clone()))).await,
            (5, _) => {
                let (ours, theirs, then) = chance.pick(&past);
                both([vec![Change::restore(ours)], vec![Change::restore(theirs)]]).await;
                spec = then;
            }
            (6, _) => _ = split.compact().await.unwrap(),
            (7, _) => {
                _ = split.create_index(NewIndex::new(chance.pick(&["id", "n"]), IndexKind::BTree)).await.unwrap();
            }
            (8, _) if plain.schema().fields().len() == 5 => both(same(&|| Change::add_column("more", "n + 1"))).await,
            (8, _) => both(same(&|| Change::cast_column("more", DataType::Float64))).await,
            (9, _) => both(same(&|| Change::drop_column("more"))).await,
            (10, _) => {
                split.table().cleanup(CleanupPolicy::older_than(Duration::ZERO).keep_last(2)).await.unwrap();
                past.retain(|(version, ..)| version + 1 >= split.version());
            }
            _ => {
                let changes = (0..chance.0.random_range(1..4)).map(|_| <(_, _)>::from(chance.change()));
                both(<(Vec<_>, Vec<_>)>::from_iter(changes).into()).await;
            }
        }
        past.push((split.version(), plain.version(), spec));
        assert_eq!(split.partitioned_by().unwrap().len(), spec.0.len());
        let (ours, theirs, _) = chance.pick(&past);
        let earlier = (split.checkout(ours).await.unwrap(), plain.checkout(theirs).await.unwrap());
        for (split, plain) in [(&split, &plain), (&earlier.0, &earlier.1)] {
            assert_eq!(texts(split.scan()).await, texts(plain.scan()).await, "seed {seed}, step {step}");
            assert_eq!(split.count().await.unwrap(), plain.count().await.unwrap(), "seed {seed}, step {step}");
        }
        for filter in (0..6).map(|depth| chance.filter(depth / 2)) {
            let (ours, theirs) = (split.scan().filter(&filter), plain.scan().filter(&filter));
            let pruning = ours.explain().await.unwrap().pruning.unwrap();
            pruned += pruning.partitions - pruning.partitions_scanned;
            assert_eq!(texts(ours).await, texts(theirs).await, "seed {seed}, step {step}: {filter}");
        }
    }
    split.validate().await.unwrap();
    pruned
}

#[tokio::test]
async fn any_operations_and_filters_give_the_rows_of_one_table() {
    let (seeds, mut pruned) = (std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap()), 0);
    for seed in 0..seeds {
        pruned += run(seed).await;
    }
    assert!(pruned > 50 * seeds as usize, "{pruned}");
}
