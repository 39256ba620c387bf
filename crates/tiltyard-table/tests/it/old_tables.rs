//! Tables that early Lance releases wrote. `fixtures/generate.py` says how each was made.

use std::path::Path;

use tempfile::TempDir;
use tiltyard_commit::format::Naming;
use tiltyard_table::{Change, Dataset, FileVersion, Update, Verify};

use crate::pylance::{assert_agrees, pylance};
use crate::support::*;

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

pub(crate) async fn fixture(name: &str) -> (TempDir, Dataset) {
    let directory = tempfile::tempdir().unwrap();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name), directory.path());
    let dataset = Dataset::open(local(directory.path())).await.unwrap();
    (directory, dataset)
}

/// Each fragment's physical and deleted rows, as the manifest records them.
fn recorded_counts(dataset: &Dataset) -> Vec<(u64, u64)> {
    let snapshot = dataset.snapshot();
    let fragments = snapshot.manifest().fragments.iter().map(|fragment| fragment.decode().unwrap());
    fragments.map(|old| (old.physical_rows, old.deletion_file.map_or(0, |file| file.num_deleted_rows))).collect()
}

#[tokio::test]
async fn missing_and_wrong_row_counts_are_ignored_and_then_mended() {
    for (name, end, before, after) in [
        ("no_row_counts", 100, vec![(0, 0)], vec![(100, 10), (1, 0)]),
        ("wrong_row_counts", 102, vec![(90, 10), (2, 0)], vec![(100, 10), (2, 0), (1, 0)]),
    ] {
        let (_directory, dataset) = fixture(name).await;
        let live = (0..10).chain(20..end);
        assert_eq!(recorded_counts(&dataset), before, "{name}");
        assert_eq!(dataset.count().await.unwrap(), live.clone().count() as u64);
        assert_eq!(read(dataset.scan()).await.columns(), rows(live).columns());
        assert_eq!(Verify::new(dataset.table().clone()).await.unwrap().problems, []);

        dataset.append(rows([500])).await.unwrap();
        assert_eq!(recorded_counts(&dataset), after, "{name}");
        assert_eq!((dataset.snapshot().naming(), dataset.file_version().unwrap()), (Naming::V1, FileVersion::Legacy));
        dataset.validate().await.unwrap();
    }
}

#[tokio::test]
async fn the_last_row_can_be_deleted_though_the_manifest_counts_too_few() {
    let (_directory, dataset) = fixture("wrong_row_counts").await;
    dataset.delete("id = 99").await.unwrap();
    assert_eq!(recorded_counts(&dataset), [(100, 11), (2, 0)]);
}

async fn problems(dataset: &Dataset) -> String {
    let report = Verify::new(dataset.table().clone()).repair(true).await.unwrap();
    assert_eq!(report.repairs, [], "nothing is torn");
    report.problems.iter().map(|problem| format!("{problem}\n")).collect()
}

/// Asserts that verification and every change but an overwrite name the `fault`, and that no file comes or goes.
async fn assert_refuses_changes(dataset: &Dataset, fault: &str) {
    assert!(problems(dataset).await.contains(fault), "{}", problems(dataset).await);
    let before = files(dataset.table(), "").await;
    for change in [
        Change::delete("id = 1"),
        Change::append(read(dataset.scan().limit(1)).await),
        Change::update(Update::new().set("id", "-1").filter("id = 1")),
        Change::add_column("twice", "id * 2"),
    ] {
        fails(dataset.apply(change).await, &[fault]);
    }
    fails(dataset.compact().rewrite_all(true).rewrite_indexed(true).await, &[fault]);
    assert_eq!(files(dataset.table(), "").await, before);
}

#[tokio::test]
async fn a_vector_index_from_before_0_8_15_must_be_dropped_before_any_other_change() {
    let (_directory, dataset) = fixture("untrusted_index").await;
    assert_refuses_changes(&dataset, "\"vector_idx\"").await;
    dataset.drop_index("vector_idx").await.unwrap();
    assert_eq!(dataset.delete("id = 1").await.unwrap().rows.deleted, 1);
    assert_eq!(problems(&dataset).await, "");
}

#[tokio::test]
async fn a_table_that_contradicts_itself_is_read_and_only_an_overwrite_changes_it() {
    for (name, fault, expected) in [
        ("reused_field_id", "field with id 2", vec!["0|row 0|0", "1|row 1|4", "2|row 2|8", "3|row 3|12"]),
        ("repeated_fragment_id", "two fragments have the id 1", vec!["0|row 0", "1|row 1", "2|row 2"]),
        ("mixed_file_versions", "two versions, 2.0 and 0.1", vec!["0|row 0", "1|row 1"]),
    ] {
        let (_directory, dataset) = fixture(name).await;
        assert_eq!(lines(dataset.scan()).await, expected);
        assert_refuses_changes(&dataset, fault).await;
        fails(dataset.table().cleanup(Default::default()).await, &[fault]);

        dataset.overwrite(dataset.scan().stream().await.unwrap()).await.unwrap();
        fails(dataset.restore(dataset.version() - 1).await, &[fault]);
        dataset.delete("id = 0").await.unwrap();
        assert_eq!(lines(dataset.scan()).await, expected[1..]);
        clean(dataset.table()).await;
        assert_eq!(problems(&dataset).await, "");
    }
}

#[tokio::test]
async fn a_manifest_that_names_the_wrong_file_version_is_mended_by_the_next_commit() {
    let (_directory, dataset) = fixture("wrong_file_version").await;
    assert!(problems(&dataset).await.contains("names data file version 0.1, but its files are of 2.0"));
    dataset.append(rows([2])).await.unwrap();
    assert_eq!(dataset.snapshot().manifest().data_format.as_ref().unwrap().version, "2.0");
    assert_eq!(problems(&dataset).await, "");
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn a_commit_by_pylance_mends_what_is_refused() {
    for name in ["reused_field_id", "untrusted_index"] {
        let (directory, dataset) = fixture(name).await;
        let before = lines(dataset.scan()).await;
        pylance(&directory, "table.delete('false')");
        dataset.refresh().await.unwrap();
        dataset.delete("id = 0").await.unwrap();
        assert_eq!(lines(dataset.scan()).await, before[1..]);
        assert_agrees(&directory, &dataset).await;
    }
}

#[tokio::test]
async fn a_legacy_dictionary_column_is_read_and_only_an_overwrite_changes_its_table() {
    let (_directory, dataset) = fixture("legacy_dictionary").await;
    assert_eq!(lines(dataset.scan().filter("color = 'red'")).await, ["0|row 0|red", "2|row 2|red"]);
    fails(dataset.delete("id = 1").await, &["dictionary"]);
    dataset.overwrite(dataset.scan().stream().await.unwrap()).file_version(FileVersion::V2_2).await.unwrap();
    dataset.delete("id = 0").await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["1|row 1|blue", "2|row 2|red"]);
}

/// To try copies of other tables, list their directories in `TILTYARD_TEST_TABLES`, as in `PATH`.
#[tokio::test]
#[ignore = "needs pylance"]
async fn any_table_takes_an_append_a_delete_and_a_compaction() {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/legacy_btree");
    for original in std::env::split_paths(&std::env::var_os("TILTYARD_TEST_TABLES").unwrap_or(own.into())) {
        println!("{}", original.display());
        let directory = tempfile::tempdir().unwrap();
        copy(&original, directory.path());
        let dataset = Dataset::open(local(directory.path())).await.unwrap();
        let (rows, count) = (read(dataset.scan()).await, dataset.count().await.unwrap());
        assert_eq!(pylance(&directory, "result = len(table.to_table())"), count);
        assert_eq!(Verify::new(dataset.table().clone()).await.unwrap().problems, []);

        let first =
            dataset.schema().fields().iter().find(|field| !field.data_type().is_nested()).unwrap().name().clone();
        dataset.append(rows).await.unwrap();
        assert_agrees(&directory, &dataset).await;
        let deleted = dataset.delete(format!("CAST(`{first}` AS STRING) LIKE '%1'")).await.unwrap().rows.deleted;
        assert_agrees(&directory, &dataset).await;
        dataset.compact().await.unwrap();
        clean(dataset.table()).await;
        assert_agrees(&directory, &dataset).await;
        assert_eq!(dataset.count().await.unwrap(), 2 * count - deleted);
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn pylance_agrees_after_every_change_to_an_old_table() {
    for name in ["no_row_counts", "wrong_row_counts", "early_2_0", "wrong_file_version"] {
        let (directory, dataset) = fixture(name).await;
        // pylance finds the wrong counts invalid, until our first commit mends them.
        if name != "wrong_row_counts" {
            assert_agrees(&directory, &dataset).await;
        }
        for change in [
            Change::delete("id = 1"),
            Change::append(rows(200..203)),
            Change::update(Update::new().set("text", "'new'").filter("id = 2")),
            Change::upsert(rows(202..204), ["id"]),
            Change::add_column("twice", "id * 2"),
            Change::restore(1),
            Change::append(rows([300])),
        ] {
            dataset.apply(change).await.unwrap();
            assert_agrees(&directory, &dataset).await;
        }
        dataset.compact().await.unwrap();
        clean(dataset.table()).await;
        assert_agrees(&directory, &dataset).await;
        pylance(&directory, "table.delete('id = 300')");
        dataset.refresh().await.unwrap();
        assert_agrees(&directory, &dataset).await;
    }
}
