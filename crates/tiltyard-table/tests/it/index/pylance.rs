//! pylance and Tiltyard use each other's segments.

use serde_json::{Value, json};
use tempfile::TempDir;
use tiltyard_commit::Table;
use tiltyard_table::{Change, Dataset, Segment};
use tiltyard_testkit::python;

use super::{agreed, key_of, layout, rows};
use crate::support::local;

/// Writes 15,000 rows in three fragments, with a column of each key type, a tenth of it null.
const WRITE_TYPED_TABLE: &str = r#"
import datetime, decimal, random
random.seed(1)
def column(convert, data_type):
    numbers = [None if random.random() < 0.1 else random.randrange(-500, 500) for _ in range(15000)]
    return pa.array([None if n is None else convert(n) for n in numbers], data_type)
start = datetime.datetime(2020, 1, 1)
odd = {7: float("nan"), 8: -0.0, 9: float("inf")}
table = pa.table({
    "id": range(15000),
    "int": column(int, pa.int32()),
    "uint": column(abs, pa.uint64()),
    "real": column(lambda n: odd.get(n, n / 4), pa.float64()),
    "money": column(lambda n: decimal.Decimal(n) / 100, pa.decimal128(10, 2)),
    "text": column(lambda n: f"k{n}", pa.string()),
    "bytes": column(lambda n: bytes([n % 256]), pa.binary()),
    "flag": column(lambda n: n > 400, pa.bool_()),
    "day": column(lambda n: start.date() + datetime.timedelta(n), pa.date32()),
    "at": column(lambda n: start + datetime.timedelta(hours=n), pa.timestamp("us")),
    "uuid": column(lambda n: n.to_bytes(16, "big", signed=True), pa.binary(16)),
})
lance.write_dataset(table, args["uri"], max_rows_per_file=5000, data_storage_version=args["version"])
"#;
const KEYS: [&str; 10] = ["int", "uint", "real", "money", "text", "bytes", "flag", "day", "at", "uuid"];
const FILTERS: [&str; 15] = [
    "`int` = 17",
    "`int` IS NULL",
    "`int` < -490 OR uint IN (3, 499)",
    "`real` = 0",
    "`real` > 120",
    "money BETWEEN 1.25 AND 1.5",
    "`text` = 'k-12'",
    "`text` LIKE 'k49%'",
    "starts_with(`text`, 'k-1') AND `int` > 400",
    "`bytes` = x'ff'",
    "`uuid` = x'00000000000000000000000000000011'",
    "flag = true",
    "`day` <= date '2018-09-01'",
    "`at` = timestamp '2020-01-02 03:00:00'",
    "`at` IS NULL AND `day` IS NULL",
];

struct Shared(TempDir);

impl Shared {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn typed(version: &str) -> Self {
        let shared = Self::new();
        python::run(WRITE_TYPED_TABLE, json!({ "uri": shared.0.path(), "version": version }));
        shared
    }

    fn table(&self) -> Table {
        local(self.0.path())
    }

    async fn open(&self) -> Dataset {
        Dataset::open(self.table()).await.unwrap()
    }

    /// Runs `script` with `ds` open at the latest version.
    fn python(&self, script: &str) -> Value {
        let script = format!("ds = lance.dataset(args['uri'])\n{script}");
        python::run(&script, json!({ "uri": self.0.path(), "keys": KEYS }))
    }

    /// The ids that pylance finds, having checked that its plan uses an index and that its own scan agrees.
    fn pylance_finds(&self, filter: &str) -> Value {
        let script = r#"
            ds = lance.dataset(args["uri"])
            scanner = lambda indexed: ds.scanner(columns=["id"], filter=args["filter"], use_scalar_index=indexed)
            plan = scanner(True).explain_plan()
            assert "ScalarIndexQuery" in plan or "MaterializeIndex" in plan, plan
            result, scanned = (sorted(scanner(indexed).to_table()["id"].to_pylist()) for indexed in (True, False))
            assert result == scanned, args["filter"]
        "#;
        python::run(script, json!({ "uri": self.0.path(), "filter": filter }))
    }

    async fn assert_both_answer_by_index(&self, filters: &[&str], segments: usize) {
        let dataset = self.open().await;
        for filter in filters {
            let (mut found, plan) = agreed(&dataset, filter).await;
            found.sort_unstable();
            assert!(!found.is_empty() && !plan.searches.is_empty(), "{filter}: {plan}");
            assert!(plan.searches.iter().all(|search| search.segments == segments), "{filter}: {plan}");
            assert!(self.pylance_finds(filter) == json!(found), "{filter}");
        }
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn pylance_uses_our_segments() {
    for version in ["2.0", "2.2"] {
        let shared = Shared::typed(version);
        let dataset = shared.open().await;
        let mut segments = Vec::new();
        for (key, share) in KEYS.iter().flat_map(|key| [(*key, vec![0, 2]), (*key, vec![1])]) {
            segments.push(dataset.build_segment(key, share).await.unwrap());
        }
        dataset.commit_segments(segments).await.unwrap();
        dataset.delete("id % 7 = 0").await.unwrap();
        shared.assert_both_answer_by_index(&FILTERS, 2).await;

        shared.python("ds.optimize.compact_files(); ds.optimize.optimize_indices()");
        let dataset = shared.open().await;
        assert!(!agreed(&dataset, FILTERS[0]).await.1.searches.is_empty());
        dataset.merge_index("int_idx").await.unwrap();
        shared.assert_both_answer_by_index(&FILTERS[..2], 1).await;
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn we_use_and_extend_pylance_segments() {
    let shared = Shared::typed("2.2");
    shared.python("for key in args['keys']: ds.create_scalar_index(key, 'BTREE')");
    shared.assert_both_answer_by_index(&FILTERS, 1).await;

    shared.python("ds.delete('id % 3 = 0'); ds.optimize.compact_files()");
    shared.assert_both_answer_by_index(&FILTERS, 1).await;

    shared.open().await.update(tiltyard_table::Update::new().set("id", "-id").filter("id < 2000")).await.unwrap();
    shared.open().await.update_indices().await.unwrap();
    shared.assert_both_answer_by_index(&FILTERS, 2).await;

    let shared = Shared::typed("2.1");
    shared.python(
        "for key in args['keys']:
    build = lambda ids: ds.create_index_uncommitted(key, 'BTREE', name=key, fragment_ids=ids)
    ds.commit_existing_index_segments(key, key, [build([0]), build([1]), build([2])])",
    );
    shared.assert_both_answer_by_index(&FILTERS, 3).await;
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn an_index_that_awaits_a_deferred_remap_is_not_used() {
    let shared = Shared::new();
    let dataset = Dataset::create(shared.table(), rows(0..300)).max_rows_per_file(100).await.unwrap();
    dataset.create_index("id").await.unwrap();
    // The commit after the compaction puts the new fragment into the old segment's bitmap.
    shared.python("ds.delete('id = 0'); ds.optimize.compact_files(defer_index_remap=True); ds.delete('id = 1')");
    dataset.refresh().await.unwrap();
    assert_eq!(layout(&dataset, "id_idx"), [dataset.fragment_ids()]);
    let (found, plan) = agreed(&dataset, "id IN (2, 250)").await;
    assert_eq!((found, plan.searches), (vec![2, 250], vec![]));

    dataset.update_indices().await.unwrap();
    shared.assert_both_answer_by_index(&["id IN (2, 250)"], 1).await;
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn a_column_that_pylance_rewrites_during_a_build_is_not_covered() {
    for refreshed in [false, true] {
        let shared = Shared::new();
        let dataset = Dataset::create(shared.table(), rows(0..200)).max_rows_per_file(100).await.unwrap();
        let segment = dataset.build_segment("key", [0, 1]).await.unwrap();
        shared.python(
            "fragment, fields = ds.get_fragment(1).update_columns(pa.table({'id': [150], 'key': [-1]}), left_on='id')
update = lance.LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields)
lance.LanceDataset.commit(args['uri'], update, read_version=ds.version)",
        );
        if refreshed {
            dataset.refresh().await.unwrap();
        }
        dataset.commit_segments([segment]).await.unwrap();
        assert_eq!(layout(&dataset, "key_idx"), [[0]]);
        assert_eq!(agreed(&dataset, "key = -1").await.0, [150]);
        assert_eq!(shared.pylance_finds("key = -1"), json!([150]));

        // The first segment's files still list the old key, and neither program may believe them.
        dataset.update_indices().await.unwrap();
        let old_key = format!("key = {}", key_of(150));
        assert_eq!((agreed(&dataset, &old_key).await.0, shared.pylance_finds(&old_key)), (vec![], json!([])));
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn a_build_that_a_compaction_with_a_deferred_remap_overtakes_is_right_for_both() {
    let shared = Shared::new();
    let dataset = Dataset::create(shared.table(), rows(0..300)).max_rows_per_file(100).await.unwrap();
    dataset.create_index("name").await.unwrap();
    let segment = dataset.build_segment("id", [0, 1, 2]).await.unwrap();
    shared.python(
        "ds.delete('id < 50'); ds.optimize.compact_files(target_rows_per_fragment=100, defer_index_remap=True)",
    );
    dataset.commit_segments([segment]).await.unwrap();
    assert_eq!(layout(&dataset, "id_idx"), [[1, 2]]);
    for _ in 0..2 {
        let mut found = agreed(&dataset, "id IN (5, 60, 250)").await.0;
        found.sort_unstable();
        assert_eq!((found, shared.pylance_finds("id IN (5, 60, 250)")), (vec![60, 250], json!([60, 250])));
        dataset.update_indices().await.unwrap();
    }
    assert_eq!(agreed(&dataset, "id = 60").await.1.fragments_scanned, 0);
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn both_use_our_index_of_a_legacy_table_and_of_a_nested_field() {
    for (version, column) in [("legacy", "id"), ("2.2", "s.x")] {
        let shared = Shared::new();
        let script = r#"
            table = pa.table({"id": range(300), "s": [{"x": n} for n in range(300)]})
            lance.write_dataset(table, args["uri"], data_storage_version=args["version"])
        "#;
        python::run(script, json!({ "uri": shared.0.path(), "version": version }));
        shared.open().await.create_index(column).await.unwrap();
        shared.assert_both_answer_by_index(&[&format!("{column} BETWEEN 7 AND 9")], 1).await;
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn another_builders_index_is_committed_through_us() {
    let shared = Shared::new();
    let dataset = Dataset::create(shared.table(), rows(0..200)).max_rows_per_file(100).await.unwrap();
    shared.python("ds.create_scalar_index('name', 'BITMAP')");
    let built = shared.open().await.snapshot().manifest().indices[0].clone();
    let segment = Segment::from_bytes(&dataset.adopt_segment(built).await.unwrap().to_bytes()).unwrap();
    shared.python("ds.drop_index('name_idx')");

    dataset.apply(Change::append(rows(200..300))).await.unwrap();
    dataset.commit_segments([segment]).await.unwrap();
    let index = &dataset.indices().unwrap()[0];
    assert_eq!((index.kind.as_str(), index.uncovered_fragments.as_slice()), ("Bitmap", &[2][..]));
    assert_eq!(shared.pylance_finds("name IN ('n5', 'n250')"), json!([5, 250]));
    assert_eq!(agreed(&dataset, "name = 'n5'").await.1.searches.len(), 1);
    assert_eq!(dataset.update_indices().await.unwrap().fragments_indexed, 1);
    assert_eq!(shared.pylance_finds("name IN ('n5', 'n250')"), json!([5, 250]));
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn an_index_beside_stable_row_ids_is_searched_after_a_compaction() {
    let shared = Shared::new();
    let script = r#"
        ds = lance.write_dataset(pa.table({"id": range(300)}), args["uri"], max_rows_per_file=100, enable_stable_row_ids=True)
        ds.create_scalar_index("id", "BTREE")
        ds.optimize.compact_files()
    "#;
    python::run(script, json!({ "uri": shared.0.path() }));
    let dataset = shared.open().await;
    let (found, plan) = agreed(&dataset, "id = 250").await;
    assert_eq!((found, plan.searches.len()), (vec![250], 1));
}
