//! What pylance can do and Tiltyard cannot: carried along, read only, or refused by name.

use tiltyard_commit::Error;
use tiltyard_table::{Change, Dataset, Update};

use super::{assert_agrees, made_by_pylance, pylance};
use crate::support::*;

#[tokio::test]
#[ignore = "needs pylance"]
async fn vector_text_and_bitmap_indices_stay_right_through_our_changes() {
    let build = r#"
        import random
        rng, ids = random.Random(1), range(600)
        vectors = pa.array([[rng.random() for _ in range(8)] for _ in ids], pa.list_(pa.float32(), 8))
        columns = {"id": ids, "kind": [n % 7 for n in ids], "text": [f"word{n % 11} filler" for n in ids], "vector": vectors}
        table = lance.write_dataset(pa.table(columns), uri, max_rows_per_file=150)
        table.create_index("vector", "IVF_PQ", num_partitions=2, num_sub_vectors=2)
        table.create_scalar_index("text", "INVERTED")
        table.create_scalar_index("kind", "BITMAP")
    "#;
    let compare = r#"
        def ids(**query):
            return table.to_table(columns=["id"], disable_scoring_autoprojection=True, **query)["id"].to_pylist()
        assert len(table.describe_indices()) == 3
        for kind in (3, 99):
            assert sorted(ids(filter=f"kind = {kind}")) == sorted(ids(filter=f"kind = {kind}", use_scalar_index=False))
        for word in ("word4", "changed"):
            assert sorted(ids(full_text_query=word)) == sorted(ids(filter=f"text LIKE '{word} %'"))
        query = dict(column="vector", q=[0.5] * 8, k=20)
        assert ids(nearest=dict(query, nprobes=2, refine_factor=100)) == ids(nearest=dict(query, use_index=False))
    "#;
    let plans = r#"
        assert "ScalarIndexQuery" in table.scanner(filter="kind = 3").explain_plan()
        assert "ANN" in table.scanner(nearest=query).explain_plan()
    "#;
    let with_indices = format!("{compare}{plans}");
    let (directory, dataset) = made_by_pylance(build).await;
    dataset.delete("id % 50 = 0 OR id BETWEEN 160 AND 280").await.unwrap();
    pylance(&directory, &with_indices);
    let update = Update::new().set("kind", "99").set("text", "'changed text'").filter("id BETWEEN 400 AND 440");
    dataset.update(update).await.unwrap();
    pylance(&directory, &with_indices);
    assert!(dataset.compact().rewrite_indexed(true).target_rows(145).await.unwrap().fragments_removed > 0);
    pylance(&directory, &with_indices);
    assert!(clean(dataset.table()).await.files > 0);
    pylance(&directory, &with_indices);
    dataset.compact().rewrite_indexed(true).await.unwrap();
    clean(dataset.table()).await;
    assert_eq!(fragment_count(&dataset), 2, "one that the remapped indices cover, and the updated rows");
    // The full-text index covers neither, so pylance is free to plan without it.
    pylance(&directory, compare);
    pylance(&directory, "table.optimize.optimize_indices()");
    pylance(&directory, &with_indices);
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn columns_that_pylance_reshaped_are_read_and_rewritten() {
    let script = r#"
        at = pa.array([{"x": n} for n in range(8)])
        table = lance.write_dataset(rows(range(8)).append_column("at", at), uri, max_rows_per_file=4)
        table.delete("id = 1")
        table.add_columns(pa.field("empty", pa.list_(pa.string())))
        table.add_columns(lambda batch: pa.record_batch({"at": [{"y": f"y{n}"} for n in batch["id"]]}))
        table.alter_columns({"path": "id", "data_type": pa.int32()}, {"path": "at.x", "name": "left"})
        table.merge_insert("id").when_matched_update_all().execute(pa.table({"id": pa.array([2], pa.int32()), "text": ["new"]}))
    "#;
    let (directory, dataset) = made_by_pylance(script).await;
    assert_agrees(&directory, &dataset).await;
    assert_eq!(lines(dataset.scan().filter("id = 2")).await, ["2|new|{left: 2, y: y2}|null"]);
    dataset.compact().await.unwrap();
    assert_agrees(&directory, &dataset).await;
    assert_eq!(lines(dataset.scan().filter("id = 2")).await, ["2|new|{left: 2, y: y2}|null"]);
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn mixed_file_versions_and_long_deletion_lists_are_read_and_written() {
    let script = r#"
        lance.write_dataset(rows(range(20_000)), uri, data_storage_version="2.0", max_rows_per_file=12_000)
        lance.write_dataset(rows([20_000]), uri, mode="append", data_storage_version="2.2").delete("id % 2 = 1")
    "#;
    let (directory, dataset) = made_by_pylance(script).await;
    dataset.apply([Change::delete("id % 4 = 2"), Change::append(rows([-1]))]).await.unwrap();
    assert_eq!(dataset.count().await.unwrap(), 5002);
    assert_agrees(&directory, &dataset).await;
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn tables_with_spilled_lineage_or_inline_deletions_are_read_only() {
    for (script, feature) in [
        (
            "table = lance.write_dataset(rows(range(9)), uri, enable_stable_row_ids=True)\n\
             table.update_config({'lance.row_lineage.spill': 'true', 'lance.row_lineage.inline_max_bytes': '0'})",
            "row lineage",
        ),
        (
            "table = lance.write_dataset(rows(range(9)), uri)\ntable.update_config({'lance.deletions.inline_max_bytes': '999'})",
            "inline deletions",
        ),
    ] {
        let script = format!("{script}\ntable.delete('id = 1')\ntable.update({{'text': \"'new'\"}}, 'id = 2')");
        let (directory, dataset) = made_by_pylance(&script).await;
        assert_agrees(&directory, &dataset).await;
        assert_eq!(lines(dataset.scan().filter("id IN (1, 2)")).await, ["2|new"]);
        let before = files(dataset.table(), "").await;
        assert!(matches!(fails(dataset.append(rows([9])).await, &[feature]), Error::Unsupported(_)));
        fails(dataset.compact().await, &[feature]);
        fails(dataset.table().cleanup(Default::default()).await, &[feature]);
        assert_eq!(files(dataset.table(), "").await, before);
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn blobs_of_the_older_kind_are_bytes() {
    let script = r#"
        blob = pa.field("video", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
        lance.write_dataset(rows(range(3)).append_column(blob, pa.array([b"a", b"b", b"c"], blob.type)), uri, data_storage_version="2.1")
    "#;
    let (directory, dataset) = made_by_pylance(script).await;
    assert_eq!(lines(dataset.scan().columns(["video"])).await, ["61", "62", "63"]);
    dataset.update(Update::new().set("text", "'new'")).await.unwrap();
    dataset.delete("id = 0").await.unwrap();
    assert_eq!(ids(dataset.scan()).await, [1, 2]);
    pylance(&directory, "assert [blob.read() for blob in table.take_blobs('video', indices=[0, 1])] == [b'b', b'c']");
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn a_branch_opens_by_its_path_and_cleanup_keeps_its_files() {
    let script = "lance.write_dataset(rows(range(3)), uri).create_branch('trial').insert(rows([3]))\nlance.dataset(uri).create_branch('a/b')";
    let (directory, dataset) = made_by_pylance(script).await;
    let trial = Dataset::open(local(&directory.path().join("tree/trial"))).await.unwrap();
    assert_eq!(ids(trial.scan()).await, [0, 1, 2, 3]);
    fails(trial.table().drop_table().await, &["is the branch \"trial\""]);
    dataset.overwrite(rows([7])).await.unwrap();
    dataset.overwrite(rows([8])).await.unwrap();
    assert_eq!(clean(dataset.table()).await.versions, 1);
    pylance(&directory, "assert table.checkout_version(('trial', None)).to_table() == rows(range(4))");
    dataset.table().drop_table().await.unwrap();
    assert!(!directory.path().join("tree").exists());
}
