//! `maintain`, and the policy that it goes by.

use std::time::{Duration, SystemTime};

use tiltyard_commit::{Error, Subject};
use tiltyard_table::{Change, Dataset, Maintained};

use crate::support::{fails, files, fragment_count, ids, local, reopen, rows, sorted_ids, table_in, table_of};

async fn set(dataset: &Dataset, setting: &str, value: &str) {
    dataset.apply(Change::set_metadata(format!("maintain.{setting}"), value)).await.unwrap();
}

#[tokio::test]
async fn a_row_is_rewritten_once_in_each_tier_and_no_version_goes_by_default() {
    let dataset = Dataset::create(table_in(&tiltyard_testkit::FaultyStore::in_memory()), rows([0])).await.unwrap();
    let (mut rewritten, mut most_fragments) = (0, 0);
    for id in 1..300 {
        dataset.append(rows([id])).await.unwrap();
        rewritten += dataset.maintain().await.unwrap().rows_rewritten;
        most_fragments = most_fragments.max(fragment_count(&dataset));
    }
    // 18 times 16 rows have left the first tier, and 16 times 16 the second.
    assert_eq!((rewritten, most_fragments, fragment_count(&dataset)), (288 + 256, 30, 1 + 2 + 12));
    assert_eq!(sorted_ids(&dataset).await, Vec::from_iter(0..300));
    assert_eq!(dataset.table().versions().await.unwrap(), Vec::from_iter(1..=dataset.version()));
    assert!(files(dataset.table(), "_tiltyard").await.iter().all(|file| !file.ends_with("maintainer")));
}

#[tokio::test]
async fn full_fragments_are_left_alone_unless_many_of_their_rows_are_deleted() {
    let (_, dataset) = table_of(5).await;
    set(&dataset, "target_rows", "25").await;
    assert_eq!(dataset.maintenance_due().await.unwrap().fragments, 4);
    let done = dataset.maintain().await.unwrap();
    assert_eq!((done.fragments_removed, done.fragments_added), (4, 2));
    assert_eq!(dataset.maintain().await.unwrap(), Maintained::default());
    dataset.delete("id < 3").await.unwrap();
    assert_eq!(dataset.maintain().await.unwrap().rows_rewritten, 17);
    assert_eq!(sorted_ids(&dataset).await, Vec::from_iter(3..50));
}

#[tokio::test]
async fn an_index_keeps_up_in_few_segments() {
    let (_, dataset) = table_of(1).await;
    set(&dataset, "compact", "False").await;
    dataset.create_index("id").await.unwrap();
    for id in 10..50 {
        dataset.append(rows([id])).await.unwrap();
        assert_eq!(dataset.maintenance_due().await.unwrap().indices, ["id_idx"]);
        assert_eq!(dataset.maintain().await.unwrap().segments_added, 1);
        let index = dataset.indices().unwrap().remove(0);
        assert!(index.uncovered_fragments.is_empty() && index.segments.len() < 20, "{index:?}");
    }
    assert_eq!(ids(dataset.scan().filter("id IN (3, 12, 49)")).await, [3, 12, 49]);
    assert_eq!(fragment_count(&dataset), 41);
}

#[tokio::test]
async fn cleanup_goes_by_the_policy_and_a_mistyped_one_removes_nothing() {
    let (_, dataset) = table_of(3).await;
    set(&dataset, "older_than", "0s").await;
    set(&dataset, "keep_lats", "100").await;
    fails(dataset.maintain().await, &["maintain.keep_lats", "keep_last"]);
    let mended = [Change::remove_metadata("maintain.keep_lats"), Change::set_metadata("maintain.keep_last", "2")];
    dataset.apply(mended).await.unwrap();
    dataset.table().create_tag("first", 1).await.unwrap();
    assert!(dataset.maintain().await.unwrap().cleanup.versions > 0);
    assert_eq!(dataset.table().versions().await.unwrap(), [1, dataset.version() - 1, dataset.version()]);
    assert!(!dataset.maintenance_due().await.unwrap().any(), "the tagged version is not looked at again");
    set(&dataset, "cleanup", "false").await;
    dataset.restore(dataset.version() - 1).await.unwrap();
    assert_eq!(dataset.maintain().await.unwrap(), Maintained::default());
}

#[tokio::test]
async fn a_maintainer_is_left_to_its_work_until_its_lease_lapses() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = Dataset::create(local(folder.path()), rows(0..16)).max_rows_per_file(1).await.unwrap();
    let rival = local(folder.path()).as_sole_maintainer(dataset.maintain()).await;
    assert!(rival.unwrap().unwrap().left_to_another);

    std::fs::write(folder.path().join("_tiltyard/maintainer"), "of a process that was killed").unwrap();
    assert!(dataset.maintain().await.unwrap().left_to_another);
    let lease = std::fs::File::options().write(true).open(folder.path().join("_tiltyard/maintainer")).unwrap();
    lease.set_modified(SystemTime::now() - Duration::from_secs(31)).unwrap();
    assert_eq!(dataset.maintain().await.unwrap().fragments_removed, 16);
}

#[tokio::test]
async fn a_later_table_in_the_same_place_is_not_maintained() {
    let (store, dataset) = table_of(1).await;
    dataset.table().drop_table().await.unwrap();
    assert!(dataset.maintain().await.unwrap_err().is_not_found(Subject::Table));
    Dataset::create(table_in(&store), rows(0..16)).max_rows_per_file(1).await.unwrap();
    assert!(matches!(dataset.maintain().await, Err(Error::Conflict(_))));
    assert_eq!(fragment_count(&reopen(&store).await), 16);
}
