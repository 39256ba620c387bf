//! What a cleanup removes when it has the table to itself.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::format::Naming;
use tiltyard_commit::protocol::guard::REMOVAL_DELAY;
use tiltyard_commit::{
    Attempt, CleanupPolicy, CommitHandler, CommitOptions, ConditionalPut, Intent, ManifestStore, MemoryStore, Proposal,
    Result, Storage, StoreHandler, TableRef, Transaction,
};
use tokio::time::Instant;

use crate::kit::{DAY, Fixture, everything};
use crate::steps::ID;
use crate::steps::Step::*;

const UUID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";
const BLOB: &str = "10000000000000000000000000000000.blob";

/// The versions 1 to 5, which were made 8, 6, 4, 2 and 0 days ago, and share no files.
async fn daily(table: Fixture) -> Fixture {
    let table = table.with_table().await;
    for _ in 0..4 {
        table.pass(2 * DAY);
        table.run(&[Overwrite]).await;
    }
    table
}

async fn floors(table: &Fixture) -> Vec<String> {
    table.files("_tiltyard/floors/").await.iter().map(|path| path.replace("_tiltyard/floors/", "")).collect()
}

#[tokio::test(start_paused = true)]
async fn the_policy_says_which_versions_stay() {
    for (policy, oldest) in [
        (everything(), 5),
        (everything().keep_last(2), 4),
        (everything().keep_last(9), 1),
        (everything().keep_from(3), 3),
        (CleanupPolicy::older_than(3 * DAY), 3),
        (CleanupPolicy::older_than(3 * DAY).keep_from(2), 2),
        (CleanupPolicy::default(), 1),
    ] {
        let table = daily(Fixture::empty("t")).await;
        let (before, head) = (table.sizes().await, table.latest().await.unwrap());
        let forecast = table.cleanup(policy.dry_run(true)).await.unwrap();
        assert_eq!(table.sizes().await, before);

        let report = table.cleanup_after(&head, policy).await.unwrap();
        assert_eq!(table.versions().await.unwrap(), Vec::from_iter(oldest..=5), "{policy:?}");
        let gone = &before - &table.sizes().await;
        let sizes = (oldest - 1, gone.len() as u64, gone.iter().map(|(_, size)| size).sum());
        assert_eq!(((report.versions, report.files, report.bytes), forecast), (sizes, report));
        assert_eq!(table.files("data/").await.len() as u64, 6 - oldest + u64::from(oldest == 1));
        assert_eq!(floors(&table).await, Vec::from_iter((oldest > 1).then(|| oldest.to_string())));
        table.assert_whole().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_is_removed_only_after_the_delay_and_one_floor_is_left() {
    let table = daily(Fixture::empty("t")).await;
    for (keep, expected) in [(3, REMOVAL_DELAY), (3, Duration::ZERO), (1, REMOVAL_DELAY)] {
        let started = Instant::now();
        table.cleanup(everything().keep_last(keep)).await.unwrap();
        assert_eq!(started.elapsed(), expected);
    }
    assert_eq!(floors(&table).await, ["5"]);
}

#[tokio::test(start_paused = true)]
async fn tags_and_pins_keep_their_versions_until_a_pin_is_a_week_old() {
    let table = Fixture::created().await;
    table.run(&[Overwrite, Overwrite, Overwrite]).await;
    table.create_tag("kept", 1).await.unwrap();
    table.write(&[format!("_tiltyard/pins/3-{UUID}")]).await;
    for left in [[1, 3, 4].as_slice(), &[1, 4]] {
        table.cleanup(everything()).await.unwrap();
        assert_eq!(table.versions().await.unwrap(), left);
        table.assert_whole().await;
        table.pass(8 * DAY);
    }
    assert!(table.files("_tiltyard/pins/").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn no_file_goes_while_a_pinned_version_is_missing() {
    for (pinned, is_blind) in [(2, true), (3, false), (4, false), (5, false)] {
        let table = Fixture::created().await;
        table.run(&[Overwrite, Overwrite, Overwrite, Remove(2)]).await;
        table.write(&[format!("_tiltyard/pins/{pinned}-{UUID}")]).await;
        let before = table.files("data/").await;
        table.cleanup(everything()).await.unwrap();
        assert_eq!(table.files("data/").await == before, is_blind, "{pinned}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_no_version_names_goes_after_a_week_if_it_is_of_a_tables_kinds() {
    let table = Fixture::created().await;
    table.run(&[Append]).await;
    let staged = |version| format!("_versions/{}", Naming::V2.staging_name(version, UUID.parse().unwrap()));
    let leftovers = [
        "data/left.lance".to_owned(),
        format!("data/left/{BLOB}"),
        "_deletions/0-1-7.bin".into(),
        "_deletions/0-1-7.arrow".into(),
        format!("_transactions/1-{UUID}.txn"),
        format!("_indices/{UUID}/pages"),
        format!("_tiltyard/keys/{UUID}"),
        "_tiltyard/workspaces/w/file".into(),
        staged(1),
    ];
    let others = [
        "data/notes.txt".to_owned(),
        "data/photos/cat.jpg".into(),
        "_deletions/mine.bin".into(),
        "_transactions/1-mine.txn".into(),
        format!("_transactions/mine-{UUID}.txn"),
        "_indices/mine/pages".into(),
        "_tiltyard/keys/mine".into(),
        staged(2),
        staged(3),
    ];
    table.write(&others).await;
    let kept = table.files("").await;
    table.write(&leftovers).await;

    table.pass(6 * DAY);
    assert_eq!(table.cleanup(everything().keep_last(2)).await.unwrap().files, 0);
    table.pass(2 * DAY);
    table.cleanup(everything().keep_last(2)).await.unwrap();
    assert_eq!(table.files("").await, kept);
}

#[tokio::test(start_paused = true)]
async fn deletions_segments_and_blobs_go_with_the_last_version_that_names_them() {
    let table = Fixture::created().await;
    table.run(&[Delete(0, 0, 0), Extend("a", ID, &[0]), Delete(0, 1, 1), Replace("a", ID, &[0]), Compact(1)]).await;
    let blobs =
        Vec::from_iter(table.files("data/").await.iter().map(|file| file.replace(".lance", &format!("/{BLOB}"))));
    table.write(&blobs).await;
    for _ in 0..2 {
        table.cleanup(everything()).await.unwrap();
        for (directory, files) in [("data/", 4), ("_deletions/", 1), ("_indices/", 1), ("_transactions/", 1)] {
            assert_eq!(table.files(directory).await.len(), files, "{directory}");
        }
        table.pass(8 * DAY);
    }
}

#[tokio::test(start_paused = true)]
async fn the_archive_of_keys_keeps_the_nodes_that_a_version_leads_to() {
    let table = Fixture::created().await;
    for file in ["one", "two"] {
        let head = table.latest().await.unwrap();
        table.commit(Transaction::new(Some(&head), Set(|it| it).on(&head).0).only_once(file)).await.unwrap();
    }
    let nodes = table.files("_tiltyard/keys/").await;
    table.cleanup(everything()).await.unwrap();
    assert_eq!((nodes.len(), table.files("_tiltyard/keys/").await.len()), (2, 2));
    table.pass(8 * DAY);
    table.cleanup(everything()).await.unwrap();
    let [root] = table.files("_tiltyard/keys/").await.try_into().unwrap();
    assert!(table.check_keys(&table.latest().await.unwrap(), false).await.unwrap().is_empty());

    // Below a damaged node, any may be needed.
    table.write(&[root, format!("_tiltyard/keys/{UUID}")]).await;
    table.cleanup(everything()).await.unwrap();
    assert_eq!(table.files("_tiltyard/keys/").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_orphans_files_stay_and_those_of_another_programs_version_go() {
    let table = Fixture::created().await;
    table.run(&[Overwrite]).await;
    let orphan = table.latest().await.unwrap();
    let of_orphan =
        format!("data/{}", orphan.manifest().fragments.iter().next().unwrap().decode().unwrap().files[0].path);
    table.run(&[Remove(2), Overwrite, Foreign(|_| ()), Overwrite]).await;
    table.put_manifest(orphan.manifest()).await;

    table.cleanup(everything()).await.unwrap();
    let files = table.files("data/").await;
    assert!(files.contains(&of_orphan) && files.len() == 2, "{files:?}");
    // Those of the head, of the orphan, and of the version whose place it has.
    assert_eq!(table.files("_transactions/").await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_has_no_say_on_the_versions_below_it() {
    let table = Fixture::created().await;
    table.run(&[Overwrite, Overwrite]).await;
    let orphan = table.latest().await.unwrap();
    table.run(&[Remove(3), Remove(2)]).await;
    let before = table.files("data/").await;
    table.run(&[Overwrite]).await;
    let of_second = table.files("data/").await.into_iter().find(|file| !before.contains(file)).unwrap();
    table.run(&[Overwrite, Overwrite]).await;
    table.put_manifest(orphan.manifest()).await;

    table.cleanup(everything()).await.unwrap();
    assert!(!table.files("data/").await.contains(&of_second));
}

#[tokio::test(start_paused = true)]
async fn versions_beyond_the_heads_commit_log_release_their_files_and_a_detached_one_stays() {
    let table = Fixture::created().await;
    table.run(&[Overwrite; 102]).await;
    let base = table.checkout(1).await.unwrap();
    let detached =
        Transaction::new(Some(&base), Set(|it| it).on(&base).0).with_options(CommitOptions::default().detached());
    let detached = table.commit(detached).await.unwrap().version;
    table.cleanup(everything()).await.unwrap();
    assert_eq!(table.files("data/").await.len(), 3);
    table.checkout(detached).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_store_forgets_the_versions_below_the_floor_after_the_delay() {
    let store = Arc::new(MemoryStore::default());
    let table = daily(Fixture::empty("t").with_handler(Arc::new(StoreHandler::new(store.clone())))).await;
    table.create_tag("kept", 1).await.unwrap();
    for (keep, first, delay) in [(5, 1, Duration::ZERO), (4, 2, REMOVAL_DELAY), (2, 4, REMOVAL_DELAY)] {
        let started = Instant::now();
        table.cleanup(everything().keep_last(keep)).await.unwrap();
        let records = store.list(&TableRef::new(table.storage().clone(), None), 0, 9).await.unwrap();
        assert_eq!((records[0].version, started.elapsed()), (first, delay));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cleanup_is_due_when_the_oldest_version_is_past_its_age_by_an_eighth() {
    let table = daily(Fixture::empty("t")).await;
    let is_due = async |policy| table.is_cleanup_due(&table.latest().await.unwrap(), policy).await.unwrap();
    let days = |days: f64| CleanupPolicy::older_than(DAY.mul_f64(days));
    assert!(is_due(days(5.3)).await && !is_due(days(5.4)).await);
    assert!(is_due(everything().keep_last(4)).await && !is_due(everything().keep_last(5)).await);
    assert!(!is_due(everything().keep_from(1)).await);

    table.create_tag("below-the-floor", 1).await.unwrap();
    table.cleanup(everything().keep_from(2)).await.unwrap();
    assert!(is_due(days(3.5)).await && !is_due(days(3.6)).await);
    table.run(&[Remove(2), Remove(3)]).await;
    assert!(is_due(everything()).await && !is_due(everything().keep_last(2)).await && !is_due(days(1.0)).await);
}

/// Notes what it is asked to admit.
#[derive(Debug, Default)]
struct Doorman(Mutex<Vec<Intent>>);

#[async_trait]
impl CommitHandler for Doorman {
    fn name(&self) -> &str {
        "doorman"
    }

    async fn admit(&self, _: &Storage, intent: Intent) -> Result<()> {
        self.0.lock().unwrap().push(intent);
        Ok(())
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        ConditionalPut.publish(table, proposal).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_handler_is_asked_about_a_cleanup_and_its_renewal_but_not_about_a_dry_run() {
    let doorman = Arc::new(Doorman::default());
    let table = Fixture::empty("__manifest").with_table().await;
    table.run(&[Overwrite]).await;
    let table = table.with_handler(doorman.clone());
    table.cleanup(everything().dry_run(true)).await.unwrap();
    assert_eq!(*doorman.0.lock().unwrap(), []);
    table.cleanup(everything()).await.unwrap();
    let mut asked = doorman.0.lock().unwrap().clone();
    asked.dedup();
    assert_eq!(asked, [Intent::Maintain, Intent::Renew]);
}

#[tokio::test(start_paused = true)]
async fn a_catalog_keeps_each_slot_that_an_idle_client_could_commit_into() {
    let table = Fixture::empty("__manifest").with_table().await;
    table.run(&[Set(|it| it), Overwrite, Set(|it| it)]).await;
    table.cleanup(everything().dry_run(true)).await.unwrap();
    table.cleanup(everything().keep_last(4)).await.unwrap();
    assert_eq!(table.versions().await.unwrap(), [1, 2, 3, 4]);

    // Version 5 has a copy of the rows, so that 3 can go once 4 does.
    table.cleanup(everything().keep_last(2)).await.unwrap();
    assert_eq!(table.versions().await.unwrap(), [3, 4, 5]);
    assert_eq!(table.files("data/").await.len(), 2);
    table.run(&[Foreign(|_| ()), Overwrite, Overwrite]).await;
    table.cleanup(everything()).await.unwrap();
    assert_eq!(table.versions().await.unwrap(), [6, 7, 9]);
    assert_eq!(table.files("data/").await.len(), 1);
    table.checkout(9).await.unwrap();
}
