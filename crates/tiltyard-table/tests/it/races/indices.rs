//! Index commits against other writers. Each racer has its own handle, at the version that they all start from.

use tiltyard_commit::Error;
use tiltyard_table::{Change, Dataset, IndexKind, NewIndex, Update};
use tiltyard_testkit::{Fault, Gate, Op, When};

use crate::index::{agreed, index_files, layout, rows, small_table};
use crate::support::{files, reopen, table_in};

#[tokio::test]
async fn three_index_commits_from_one_version_leave_two_indices() {
    let (store, dataset) = small_table(2).await;
    let gate = Gate::new();
    store.inject(When::op(Op::Put).path(".manifest").times(3), Fault::Pause(gate.clone()));
    let mut racers = Vec::new();
    for column in ["key", "key", "name"] {
        racers.push(tokio::spawn(reopen(&store).await.create_index(column).into_future()));
    }
    gate.reached_by(3).await;
    gate.open();
    let mut versions = Vec::new();
    for racer in racers {
        versions.push(racer.await.unwrap().unwrap().version.unwrap());
    }
    let last_replacement = dataset.checkout(versions[0].max(versions[1])).await.unwrap();
    let first_replacement = dataset.checkout(versions[0].min(versions[1])).await.unwrap();
    versions.sort_unstable();
    assert_eq!((versions, dataset.refresh().await.unwrap()), (vec![2, 3, 4], 4));

    let indices = dataset.indices().unwrap();
    assert_eq!(indices.iter().map(|index| index.name.as_str()).collect::<Vec<_>>(), ["key_idx", "name_idx"]);
    assert_eq!(indices[0], last_replacement.indices().unwrap()[0]);
    assert_ne!(indices[0], first_replacement.indices().unwrap()[0]);
    assert_eq!(layout(&dataset, "key_idx"), [[0, 1]]);
}

#[tokio::test]
async fn racing_updates_and_merges_never_overlap() {
    let (store, dataset) = small_table(1).await;
    dataset.create_index("key").await.unwrap();
    dataset.append(rows(100..200)).await.unwrap();
    let (twin, merger) = (reopen(&store).await, reopen(&store).await);
    dataset.append(rows(200..300)).await.unwrap();
    let (winner, later) = (dataset.checkout(3).await.unwrap(), reopen(&store).await);

    winner.update_indices().await.unwrap();
    let files = index_files(&store).await;
    assert_eq!(twin.update_indices().await.unwrap().version, None);
    assert_eq!(index_files(&store).await, files);
    later.update_indices().await.unwrap();
    assert_eq!(layout(&later, "key_idx"), [[0], [1], [2]]);
    merger.merge_index("key_idx").await.unwrap();
    assert_eq!(layout(&merger, "key_idx").concat(), [0, 1, 2]);
    let (found, plan) = agreed(&merger, "key >= 0").await;
    assert_eq!((found.len(), plan.fragments_scanned), (300, 0));
}

#[tokio::test]
async fn an_update_does_not_bring_back_a_dropped_index() {
    let (store, dataset) = small_table(1).await;
    dataset.create_index("key").await.unwrap();
    dataset.append(rows(100..200)).await.unwrap();
    reopen(&store).await.drop_index("key_idx").await.unwrap();
    assert_eq!(dataset.update_indices().await.unwrap().version, None);
    assert_eq!(reopen(&store).await.indices().unwrap(), []);
}

#[tokio::test]
async fn a_segment_that_loses_the_race_for_a_fragment_is_refused() {
    let (store, dataset) = small_table(3).await;
    let rival = reopen(&store).await;
    let ours = [dataset.build_segment("key", [1]).await.unwrap(), dataset.build_segment("key", [2]).await.unwrap()];
    rival.commit_segments([rival.build_segment("key", [0, 1]).await.unwrap()]).await.unwrap();
    assert!(dataset.commit_segments(ours.clone()).await.unwrap_err().to_string().contains("overlap"));
    dataset.commit_segments([ours[1].clone()]).await.unwrap();
    assert_eq!(layout(&dataset, "key_idx"), [vec![0, 1], vec![2]]);
}

#[tokio::test]
async fn a_compaction_that_an_index_overtakes_remaps_it() {
    let (store, compactor) = small_table(4).await;
    let rival = reopen(&store).await;
    rival.commit_segments([rival.build_segment("key", [0, 1]).await.unwrap()]).await.unwrap();
    let compacted = compactor.compact().await.unwrap();
    assert_eq!((compacted.fragments_removed, compacted.fragments_indexed), (4, 0));
    assert_eq!((compactor.fragment_ids(), layout(&compactor, "key_idx")), (vec![4, 5], vec![vec![4]]));
    assert_eq!(files(compactor.table(), "data/").await.len(), 6, "the first attempt's file is left");
    assert_eq!(agreed(&compactor, "key >= 0").await.0.len(), 400);
}

#[tokio::test]
async fn a_remap_is_redone_for_whatever_has_become_of_its_indices() {
    for (rival_does, names) in [("drop", 0), ("replace", 1), ("add", 2), ("delete", 1), ("append", 1)] {
        let (store, compactor) = small_table(3).await;
        compactor.create_index("key").await.unwrap();
        let (rival, gate) = (reopen(&store).await, Gate::new());
        store.inject(When::op(Op::Put).path("_indices").once(), Fault::Pause(gate.clone()));
        let compaction = tokio::spawn(compactor.compact().into_future());
        gate.reached().await;
        match rival_does {
            "drop" => drop(rival.drop_index("key_idx").await.unwrap()),
            "replace" => drop(rival.create_index("key").await.unwrap()),
            "add" => drop(rival.create_index(NewIndex::new("name", IndexKind::Bitmap)).await.unwrap()),
            "delete" => drop(rival.delete("id = 5").await.unwrap()),
            _ => drop(rival.append(rows(300..400)).await.unwrap()),
        }
        gate.open();
        assert_eq!(compaction.await.unwrap().unwrap().fragments_removed, 3, "{rival_does}");

        let indices = compactor.indices().unwrap();
        assert_eq!(indices.len(), names, "{rival_does}");
        assert!(indices.iter().all(|index| index.uncovered_fragments.len() == usize::from(rival_does == "append")));
        assert_eq!(agreed(&compactor, "key = 55433 OR key = 39595").await.0.contains(&5), rival_does != "delete");
        assert_eq!(agreed(&compactor, "name = 'n250'").await.0, [250]);
    }
}

#[tokio::test]
async fn a_remap_leaves_a_table_that_was_created_again_alone() {
    let (store, compactor) = small_table(2).await;
    compactor.create_index("key").await.unwrap();
    let gate = Gate::new();
    store.inject(When::op(Op::Put).path("_indices").once(), Fault::Pause(gate.clone()));
    let compaction = tokio::spawn(compactor.compact().into_future());
    gate.reached().await;
    table_in(&store).drop_table().await.unwrap();
    let new = Dataset::create(table_in(&store), rows(1000..1200)).max_rows_per_file(100).await.unwrap();
    new.create_index("key").await.unwrap();
    new.append(rows(1200..1300)).await.unwrap();
    gate.open();

    assert!(matches!(compaction.await.unwrap(), Err(Error::Conflict(_))));
    assert_eq!((new.refresh().await.unwrap(), agreed(&new, "key >= 0").await.0.len()), (3, 300));
}

#[tokio::test]
async fn a_compaction_goes_around_an_index_whose_files_are_gone() {
    let (store, dataset) = small_table(2).await;
    dataset.create_index("key").await.unwrap();
    dataset.append(rows(200..400)).max_rows_per_file(100).await.unwrap();
    for file in index_files(&store).await {
        dataset.table().storage().delete(&file.as_str().into()).await.unwrap();
    }
    let compacted = dataset.compact().await.unwrap();
    assert_eq!((compacted.fragments_removed, compacted.fragments_indexed), (2, 2));
}

#[tokio::test]
async fn an_index_that_is_built_again_beside_a_compaction_loses_no_rows() {
    let (store, builder) = small_table(3).await;
    builder.create_index("key").await.unwrap();
    reopen(&store).await.compact().await.unwrap();
    builder.create_index("key").await.unwrap();
    assert_eq!(layout(&builder, "key_idx"), [builder.fragment_ids()]);
    assert_eq!(agreed(&builder, "key = 39595").await.0, [5]);
}

#[tokio::test]
async fn a_build_that_a_compaction_or_an_update_overtakes_covers_less() {
    for refreshed in [false, true] {
        let (store, builder) = small_table(3).await;
        let segment = builder.build_segment("id", [0, 1, 2]).await.unwrap();
        let rival = reopen(&store).await;
        rival.update(Update::new().set("id", "-id").filter("id BETWEEN 120 AND 190")).await.unwrap();
        assert!(rival.compact().target_rows(100).await.unwrap().fragments_removed > 0);
        if refreshed {
            builder.refresh().await.unwrap();
        }
        builder.commit_segments([segment]).await.unwrap();
        assert_eq!(layout(&builder, "id_idx"), [[0, 2]]);
        let (mut found, plan) = agreed(&builder, "id IN (5, 110, 150, -150)").await;
        found.sort_unstable();
        assert_eq!((found, plan.fragments_looked_up), (vec![-150, 5, 110], 1));
    }
}

#[tokio::test]
async fn a_segment_of_a_column_that_was_dropped_or_overwritten_answers_for_nothing() {
    for refreshed in [false, true] {
        for change in [Change::drop_column("key"), Change::overwrite(rows(1000..1100))] {
            let (store, builder) = small_table(1).await;
            let segment = builder.build_segment("key", [0]).await.unwrap();
            reopen(&store).await.apply(change).await.unwrap();
            if refreshed {
                builder.refresh().await.unwrap();
            }
            match builder.commit_segments([segment]).await {
                Ok(_) => assert!(
                    builder.indices().unwrap().iter().all(|index| index.uncovered_fragments == builder.fragment_ids())
                ),
                Err(error) => assert!(matches!(error, Error::Conflict(_)), "{error}"),
            }
        }
    }
}

#[tokio::test]
async fn rows_that_a_restore_brings_back_are_found() {
    let (_, dataset) = small_table(2).await;
    dataset.delete("id = 7").await.unwrap();
    let segment = dataset.build_segment("id", [0, 1]).await.unwrap();
    dataset.commit_segments([segment.clone()]).await.unwrap();
    let adopted = dataset.adopt_segment(dataset.snapshot().manifest().indices[0].clone()).await.unwrap();

    dataset.restore(1).await.unwrap();
    dataset.commit_segments([segment]).await.unwrap();
    let (found, plan) = agreed(&dataset, "id = 7").await;
    assert_eq!((found, plan.fragments_scanned), (vec![7], 0));

    // Another program's segment may lack the rows that were deleted when it was built.
    dataset.restore(1).await.unwrap();
    dataset.commit_segments([adopted]).await.unwrap();
    assert_eq!(layout(&dataset, "id_idx"), [[1]]);
}
