//! Creating, extending, merging and dropping indices, and what queries then read.

use std::sync::{Arc, Mutex};

use tiltyard_commit::{CommitOptions, Error, Storage, Subject, Table};
use tiltyard_table::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use tiltyard_table::arrow::datatypes::{DataType, Field};
use tiltyard_table::{BTree, Change, Dataset, IndexKind, NewIndex, Rows, Segment, Update};
use tiltyard_testkit::{Fault, FaultyStore, When};

use super::{agreed, index_files, key_of, layout, rows, small_table};
use crate::support::{reopen, table_in};

#[tokio::test]
async fn a_lookup_reads_one_page_per_segment_and_then_none() {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), rows(0..60_000)).max_rows_per_file(20_000).await.unwrap();
    let segments = [dataset.build_segment("key", [0]).await.unwrap(), dataset.build_segment("key", [1]).await.unwrap()];
    dataset.commit_segments(segments).await.unwrap();

    let filter = format!("key = {}", key_of(25_000));
    let (found, plan) = agreed(&dataset, &filter).await;
    assert_eq!(found, [25_000]);
    let text = plan.to_string();
    assert!(text.contains("index key_idx on key: 2 segments, 2 of 10 pages read"), "{text}");
    assert!(text.contains("fragments: 1 scanned, 1 looked up (1 rows), 1 skipped"), "{text}");
    assert_eq!(dataset.scan().filter(&filter).use_indices(false).explain().await.unwrap().searches, []);

    dataset.update_index("key_idx").await.unwrap();
    dataset.scan().filter(&filter).count().await.unwrap();
    store.clear_log();
    assert_eq!(dataset.scan().filter(&filter).count().await.unwrap(), 1);
    assert_eq!(store.requests().len(), 0);
}

#[tokio::test]
async fn deletes_updates_and_upserts_read_only_the_fragments_that_the_index_names() {
    let (store, dataset) = small_table(3).await;
    dataset.create_index("id").await.unwrap();
    let untouched = dataset.snapshot().manifest().fragments.get(0).unwrap().decode().unwrap().files.remove(0).path;
    store.inject(When::read().path(untouched), Fault::PermissionDenied);

    let dataset = reopen(&store).await;
    assert_eq!(dataset.delete("id = 150").await.unwrap().rows.deleted, 1);
    let update = Update::new().set("name", "'new'").filter("id BETWEEN 149 AND 151");
    assert_eq!(dataset.update(update).await.unwrap().rows.updated, 2);
    let upserted = dataset.upsert(rows(149..153), ["id"]).await.unwrap().rows;
    assert_eq!((upserted.inserted, upserted.updated), (1, 3));
    assert!(matches!(dataset.delete("key = 150").await, Err(Error::Denied(_))));
    store.heal();
    assert_eq!(agreed(&dataset, "id >= 148 AND id < 154").await.0, [148, 153, 149, 150, 151, 152]);
}

#[tokio::test]
async fn update_covers_only_what_is_new_and_a_compaction_keeps_it() {
    let (_, dataset) = small_table(2).await;
    dataset.create_index("key").await.unwrap();
    dataset.create_index(BTree::on("name").name("by name")).await.unwrap();
    dataset.append(rows(200..300)).await.unwrap();
    assert_eq!(dataset.indices().unwrap()[0].uncovered_fragments, [2]);

    let updated = dataset.update_indices().await.unwrap();
    assert_eq!((updated.version, updated.segments_added, updated.segments_removed), (Some(5), 2, 0));
    assert_eq!(layout(&dataset, "key_idx"), [vec![0, 1], vec![2]]);
    assert_eq!(dataset.update_indices().await.unwrap().version, None);

    assert_eq!(dataset.merge_index("key_idx").await.unwrap().segments_removed, 2);
    assert_eq!(layout(&dataset, "key_idx"), [vec![0, 1, 2]]);
    assert_eq!(dataset.merge_index("key_idx").await.unwrap().version, None);

    assert_eq!(dataset.compact().await.unwrap().fragments_added, 1);
    assert_eq!(layout(&dataset, "key_idx"), [dataset.fragment_ids()]);
    assert_eq!(layout(&dataset, "by name"), [dataset.fragment_ids()]);
    let (found, plan) = agreed(&dataset, "name LIKE 'n25%'").await;
    assert_eq!((found.len(), plan.fragments_scanned), (11, 0));

    dataset.drop_index("by name").await.unwrap();
    assert_eq!(dataset.indices().unwrap().len(), 1);
    assert!(dataset.drop_index("by name").await.unwrap_err().is_not_found(Subject::Index));
    assert!(dataset.update_index("by name").await.unwrap_err().is_not_found(Subject::Index));
}

#[tokio::test]
async fn a_compaction_on_an_expected_version_remaps_in_that_one_commit() {
    let (_, dataset) = small_table(2).await;
    dataset.create_index(NewIndex::new("id", IndexKind::ZoneMap)).await.unwrap();
    let compacted = dataset.compact().options(CommitOptions::default().expect_version(2)).await.unwrap();
    assert_eq!((compacted.version, layout(&dataset, "id_idx")), (Some(3), vec![vec![2]]));
    assert_eq!(agreed(&dataset, "id = 150").await.0, [150]);
}

#[tokio::test]
async fn a_zone_map_reads_only_the_zones_that_can_match() {
    let dataset = Dataset::create(Table::new(Storage::memory()), rows(0..20_000)).await.unwrap();
    dataset.create_index(NewIndex::new("id", IndexKind::ZoneMap)).await.unwrap();
    for (filter, zones) in [("id = 8191", 1), ("id BETWEEN 8191 AND 8192", 2), ("id >= 16384", 1), ("id < 0", 0)] {
        let search = agreed(&dataset, filter).await.1.searches.remove(0);
        assert_eq!((search.pages_read, search.pages), (zones, 3), "{filter}");
    }
    let upserted = dataset.upsert(rows(19_999..20_001), ["id"]).await.unwrap().rows;
    assert_eq!((upserted.inserted, upserted.updated, dataset.count().await.unwrap()), (1, 1, 20_001));
}

#[tokio::test]
async fn segments_travel_as_text_and_are_committed_at_once() {
    let (store, coordinator) = small_table(3).await;
    reopen(&store).await.append(rows(300..400)).await.unwrap();
    let mut messages = Vec::new();
    for share in [[0, 2], [1, 3]] {
        let segment = reopen(&store).await.build_segment("key", share).await.unwrap();
        messages.push(serde_json::to_string(&segment).unwrap());
    }
    let segments: Vec<Segment> = messages.iter().map(|text| serde_json::from_str(text).unwrap()).collect();
    assert_eq!(coordinator.commit_segments(segments.clone()).await.unwrap().version, Some(3));
    assert_eq!(layout(&coordinator, "key_idx"), [[0, 2], [1, 3]]);
    assert_eq!(coordinator.commit_segments(segments.clone()).await.unwrap().version, None);
    assert_eq!(coordinator.replace_segments(segments.clone()).await.unwrap().version, None);

    let bytes = segments[0].to_bytes();
    assert!((0..bytes.len()).all(|length| Segment::from_bytes(&bytes[..length]).is_err()));
    let error = small_table(4).await.1.commit_segments(segments).await.unwrap_err();
    assert!(error.to_string().contains("another table"), "{error}");
}

#[tokio::test]
async fn overlapping_and_mismatched_segments_are_refused() {
    let (_, dataset) = small_table(3).await;
    let build = async |index: BTree, fragments: &[u32]| dataset.build_segment(index, fragments.to_vec()).await.unwrap();
    let (low, high) = (build("key".into(), &[0, 1]).await, build("key".into(), &[1, 2]).await);
    let stranger = build(BTree::on("id").name("key_idx"), &[2]).await;
    let refusal = async |segments: &[&Segment]| {
        let version = dataset.version();
        let error = dataset.commit_segments(segments.iter().copied().cloned()).await.unwrap_err();
        assert!(matches!(error, Error::InvalidInput(_)) && dataset.refresh().await.unwrap() == version, "{error}");
        error.to_string()
    };
    assert!(refusal(&[&low, &high]).await.contains("overlap, in fragment 1"));
    assert!(refusal(&[&low, &stranger]).await.contains("differ in column"));
    assert!(refusal(&[]).await.contains("no index segments"));
    dataset.commit_segments([low]).await.unwrap();
    assert!(refusal(&[&high]).await.contains("overlaps a committed one, in fragment 1"));
    assert!(refusal(&[&stranger]).await.contains("another column"));

    dataset.replace_segments([high]).await.unwrap();
    assert_eq!(layout(&dataset, "key_idx"), [[1, 2]]);
}

#[tokio::test]
async fn bad_requests_name_the_fault_and_leave_no_files() {
    let (store, dataset) = small_table(1).await;
    dataset.apply(Change::add_column("list", "[id]")).await.unwrap();
    dataset.create_index("id").await.unwrap();
    let before = index_files(&store).await;
    let nowhere = tempfile::tempdir().unwrap().path().join("nowhere");
    for (job, fault) in [
        (dataset.create_index("nope"), "unknown column `nope`"),
        (dataset.create_index("list"), "column list is list"),
        (dataset.create_index(BTree::on("key").name("")), "it is empty"),
        (dataset.create_index(BTree::on("key").name("__lance_frag_reuse")), "reserves"),
        (dataset.create_index(BTree::on("key").name("id_idx")), "already exists"),
        (dataset.create_index("key").sort_memory(0).spill_directory(nowhere), "nowhere"),
    ] {
        let error = job.await.unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
    assert!(dataset.build_segment("key", [0, 7]).await.unwrap_err().to_string().contains("no fragment 7"));
    for path in ["page_lookup", "_versions/"] {
        store.inject(When::write().path(path), Fault::PermissionDenied);
        assert!(matches!(dataset.create_index("key").await, Err(Error::Denied(_))));
        store.heal();
    }
    assert_eq!(index_files(&store).await, before);
}

#[tokio::test]
async fn commit_options_apply_to_index_commits() {
    let (store, dataset) = small_table(1).await;
    let keyed = || dataset.create_index("id").options(CommitOptions::default().key("once"));
    assert_eq!(keyed().await.unwrap().segments_added, 1);
    let files = index_files(&store).await;
    let again = keyed().await.unwrap();
    assert_eq!((again.version, again.segments_added), (Some(2), 0));

    reopen(&store).await.append(rows(100..110)).await.unwrap();
    let pinned = dataset.create_index("key").options(CommitOptions::default().expect_version(2)).await;
    assert!(matches!(pinned, Err(Error::Conflict(_))), "{pinned:?}");
    assert_eq!(index_files(&store).await, files);
}

#[tokio::test]
async fn an_upsert_looks_a_repeated_first_key_up_once() {
    let rows = |ids: std::ops::Range<i64>| {
        let tenants: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id % 2)));
        RecordBatch::try_from_iter([("tenant", tenants), ("id", Arc::new(Int64Array::from_iter_values(ids)) as _)])
            .unwrap()
    };
    let dataset = Dataset::create(Table::new(Storage::memory()), rows(0..40_000)).await.unwrap();
    dataset.create_index("tenant").await.unwrap();
    let counts = dataset.upsert(rows(10_000..50_000), ["tenant", "id"]).await.unwrap().rows;
    assert_eq!((counts.updated, counts.inserted), (30_000, 10_000));
}

#[tokio::test]
async fn an_index_of_an_empty_table_fills_up_later() {
    let dataset = Dataset::create(Table::new(Storage::memory()), Rows::empty(rows(0..0).schema())).await.unwrap();
    dataset.create_index("id").await.unwrap();
    assert_eq!(dataset.update_indices().await.unwrap().version, None);
    dataset.append(rows(0..10)).await.unwrap();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    dataset.update_indices().progress(move |at| log.lock().unwrap().push((at.done, at.total))).await.unwrap();
    assert_eq!(*reports.lock().unwrap(), [0, 10].map(|done| (done, Some(10))));
    assert_eq!(layout(&dataset, "id_idx"), [[0]]);
}

#[tokio::test]
async fn an_index_follows_a_nested_field_through_a_rename() {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..4));
    let fields = vec![Field::new("x", DataType::Int64, true)].into();
    let nested = StructArray::new(fields, vec![ids.clone()], Some(vec![true, false, true, true].into()));
    let rows = RecordBatch::try_from_iter([("id", ids), ("s", Arc::new(nested) as _)]).unwrap();
    let dataset = Dataset::create(Table::new(Storage::memory()), rows).await.unwrap();
    dataset.create_index("s.x").await.unwrap();
    dataset.apply(Change::rename_column("s", "my s")).await.unwrap();
    assert_eq!(dataset.indices().unwrap()[0].columns, ["`my s`.x"]);
    let (found, plan) = agreed(&dataset, "`my s`.x IS NULL OR `my s`.x = 3").await;
    assert_eq!((found, plan.fragments_scanned), (vec![1, 3], 0));
}

#[tokio::test]
async fn changes_in_one_version_see_each_other_through_an_index() {
    let (_, dataset) = small_table(2).await;
    dataset.create_index("id").await.unwrap();
    let update = Change::update(Update::new().set("id", "id + 1000").filter("id < 3"));
    dataset.apply([update, Change::delete("id IN (1, 1001, 5)")]).await.unwrap();
    assert_eq!(agreed(&dataset, "id < 6 OR id >= 1000").await.0, [3, 4, 1000, 1002]);
    dataset.apply([Change::overwrite(rows(500..510)), Change::delete("id > 501")]).await.unwrap();
    assert_eq!(agreed(&dataset, "id >= 0").await.0, [500, 501]);
}
