//! Tables that are dropped and created again at one place, beside requests that are held up.

use std::sync::Arc;
use std::time::Duration;

use tiltyard_commit::{
    Committed, Error, MemoryStore, Operation, Overlap, Result, StoreHandler, Subject, Table, Transaction,
    format::Fragment,
};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, Request, When};
use tokio::task::JoinHandle;

use crate::kit::*;

/// Has a writer send `transaction` and give up. Its manifest arrives when the store that is returned lands it.
async fn delay(client: &Client, transaction: Transaction) -> FaultyStore {
    let writer = client.other();
    writer.store.inject(manifest_write().once(), Fault::LandLater);
    writer.store.inject(manifest_write(), Fault::FailBefore);
    assert!(writer.commit(transaction).await.unwrap_err().may_have_committed());
    writer.store
}

fn note_write() -> When<Request> {
    When::op(Op::Put).path("_tiltyard/drops").once()
}

fn note_listing() -> When<Request> {
    When::op(Op::List).path("_tiltyard/drops").once()
}

fn manifest_deletion() -> When<Request> {
    When::op(Op::Delete).matching(|request| request.path.ends_with(".manifest")).once()
}

/// Starts a drop that stops before it leaves its note, and again once it has removed a manifest.
fn drop_in_steps(client: &Client) -> ([Gate; 2], JoinHandle<Result<()>>) {
    let (dropper, gates) = (client.other(), [Gate::new(), Gate::new()]);
    dropper.store.inject(note_write(), Fault::Pause(gates[0].clone()));
    dropper.store.inject(manifest_deletion(), Fault::PauseAfter(gates[1].clone()));
    (gates, tokio::spawn(async move { dropper.drop_table().await }))
}

/// Lets a drop of a table with one version go as far as removing that.
async fn remove_the_version([note, deletion]: &[Gate; 2]) {
    note.open();
    deletion.reached().await;
    tokio::time::sleep(Duration::from_millis(6)).await;
}

fn creating_or_appending(table: &Table, name: &str) -> Transaction {
    writing(table, None, name, |new: Vec<Fragment>| Operation::create_or_append(schema(), "2.2", new))
}

#[tokio::test(start_paused = true)]
async fn a_stray_whose_files_came_after_the_drops_listing_does_not_hide_the_new_table() {
    let (client, first) = Client::created().await;
    let (gates, dropping) = drop_in_steps(&client);
    gates[0].reached().await;
    let network = delay(&client, overwriting(&client, &first, "stray")).await;
    remove_the_version(&gates).await;
    create(&client.other(), "new").await.unwrap();
    gates[1].open();
    dropping.await.unwrap().unwrap();

    assert!(network.land_delayed().await[0].is_ok());
    assert_eq!(rows(&client.other()).await, ["new"]);
    client.other().drop_table().await.unwrap();
    assert_eq!(client.storage().list(client.storage().root()).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn the_successor_of_a_stray_does_not_hide_the_new_table() {
    let (client, first) = Client::created().await;
    let stray = delay(&client, appending(&client, &first, "stray")).await;
    let (gates, _stalled) = drop_in_steps(&client);
    remove_the_version(&gates).await;
    let creator = client.other();
    let creation = creator.stall(Fault::Pause, creating_or_appending(&creator, "new")).await;
    assert!(stray.land_delayed().await[0].is_ok());
    let second = client.other().latest().await.unwrap();
    let successor = delay(&client, appending(&client, &second, "successor")).await;
    assert_eq!(creation.resume().await.unwrap().version, 1);

    assert!(successor.land_delayed().await[0].is_ok());
    assert_eq!(rows(&client.other()).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn strays_in_a_row_do_not_hide_the_new_table() {
    let client = Client::on(tiltyard_testkit::FaultyStore::in_memory(), true);
    create(&client, "old").await.unwrap();
    let mut late = Vec::new();
    for restores in [false, false, true, false] {
        let head = client.latest().await.unwrap();
        let change = match restores {
            true => Transaction::new(Some(&head), Operation::restore(1)),
            false => appending(&client, &head, &head.version().to_string()),
        };
        let path = client.commit(change).await.unwrap().snapshot.path().clone();
        late.push((client.storage().read(&path).await.unwrap(), path));
    }
    client.drop_table().await.unwrap();
    create(&client.other(), "new").await.unwrap();
    for (bytes, path) in late {
        client.storage().write(&path, bytes).await.unwrap();
    }
    assert_eq!(rows(&client.other()).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_stray_whose_files_a_drop_failed_to_remove_does_not_hide_the_new_table() {
    let (client, first) = Client::created().await;
    let network = delay(&client, appending(&client, &first, "stray")).await;
    let is_named = |request: &Request| request.path.ends_with(".lance") || request.path.ends_with(".txn");
    client.store.inject(When::op(Op::Delete).matching(is_named), Fault::PermissionDenied);
    client.drop_table().await.unwrap_err();
    create(&client.other(), "new").await.unwrap();

    assert!(network.land_delayed().await[0].is_ok());
    assert_eq!(rows(&client.other()).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_stray_whose_data_file_arrives_late_too_does_not_hide_the_new_table() {
    let (client, first) = Client::created().await;
    let network = delay(&client, overwriting(&client, &first, "stray")).await;
    client.drop_table().await.unwrap();
    create(&client, "new").await.unwrap();

    client.storage().write(&client.storage().data_path("stray.lance"), "rows").await.unwrap();
    assert!(network.land_delayed().await[0].is_ok());
    assert_eq!(rows(&client.other()).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn no_rows_are_added_to_a_late_creation_that_has_lost_its_data_file() {
    let client = Client::new();
    let network = delay(&client, creating_or_appending(&client, "late")).await;
    client.storage().delete(&client.storage().data_path("late.lance")).await.unwrap();
    assert!(network.land_delayed().await[0].is_ok());

    let error = append(&client, "in vain").await.unwrap_err();
    assert!(matches!(error, Error::Corrupt(_)));
    assert_says(&error, &["late.lance", "drop it again"]);
    client.commit(overwriting(&client, &client.latest().await.unwrap(), "anew")).await.unwrap();
    assert_eq!(rows(&client).await, ["anew"]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_through_a_store_does_not_take_a_lone_stray_for_a_table() {
    let (client, first) = Client::created().await;
    let network = delay(&client, appending(&client, &first, "stray")).await;
    client.drop_table().await.unwrap();
    assert!(network.land_delayed().await[0].is_ok());

    let client = client.other().with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    assert_eq!(client.commit(creating_or_appending(&client, "new")).await.unwrap().version, 1);
    assert_eq!(rows(&client).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_was_dropped_unawares_does_not_come_back_with_files_that_the_drop_has_listed() {
    let client = Client::new();
    let creator = client.stall(Fault::PauseAfter, creating_or_appending(&client, "slow")).await;
    let (gates, dropping) = drop_in_steps(&client);
    remove_the_version(&gates).await;

    assert_says(&creator.resume().await.unwrap_err(), &["created and dropped meanwhile"]);
    gates[1].open();
    dropping.await.unwrap().unwrap();
    assert!(client.latest_if_exists().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_was_dropped_unawares_brings_copies_to_the_next_table() {
    let (client, read_back) = (Client::new(), Gate::new());
    client.store.inject(manifest_write().once(), Fault::StoredThenAlreadyExists);
    client.store.inject(When::op(Op::Get).path(".manifest").once(), Fault::Pause(read_back.clone()));
    let creator = client.clone();
    let creating = tokio::spawn(async move { creator.commit(creating_or_appending(&creator, "slow")).await });
    read_back.reached().await;
    let (gates, dropping) = drop_in_steps(&client);
    remove_the_version(&gates).await;
    create(&client.other(), "new").await.unwrap();

    read_back.open();
    assert_eq!(creating.await.unwrap().unwrap().version, 2);
    gates[1].open();
    dropping.await.unwrap().unwrap();
    assert_eq!(rows(&client).await.len(), 2);
}

/// Starts a creation whose manifest is delayed, and that loses its race to one with the file `winner` when it resends.
async fn lose_with_a_copy_on_its_way(client: &Client, then: When<Request>) -> (Gate, JoinHandle<Result<Committed>>) {
    let (creator, resending, gate) = (client.clone(), Gate::new(), Gate::new());
    client.store.inject(manifest_write().once(), Fault::LandLater);
    client.store.inject(manifest_write().once(), Fault::Pause(resending.clone()));
    let creating = tokio::spawn(async move { creator.commit(creating_or_appending(&creator, "late-first")).await });
    resending.reached().await;
    create(&client.other(), "winner").await.unwrap();
    client.store.inject(then, Fault::Pause(gate.clone()));
    resending.open();
    gate.reached().await;
    (gate, creating)
}

/// Holds up a creation that has lost its race, while the winner is dropped and its late copy takes the slot.
async fn win_late_after_a_drop(client: &Client) -> (Gate, JoinHandle<Result<Committed>>) {
    let held_up = lose_with_a_copy_on_its_way(client, note_listing()).await;
    client.other().drop_table().await.unwrap();
    assert!(client.store.land_delayed().await[0].is_ok());
    held_up
}

#[tokio::test(start_paused = true)]
async fn a_creation_whose_late_copy_wins_after_a_drop_is_not_applied_again() {
    let client = Client::new();
    let (gate, creating) = win_late_after_a_drop(&client).await;

    gate.open();
    assert_eq!(creating.await.unwrap().unwrap().version, 1);
    assert_eq!(rows(&client).await, ["late-first"]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_fails_after_its_late_copy_has_won_is_committed() {
    let client = Client::new();
    let (gate, creating) = win_late_after_a_drop(&client).await;
    append(&client.other(), "on-top").await.unwrap();

    client.store.inject(When::op(Op::List).path("_versions").once(), Fault::PermissionDenied);
    gate.open();
    assert_eq!(creating.await.unwrap().unwrap().version, 1);
    assert_eq!(rows(&client).await, ["late-first", "on-top"]);
    assert_eq!((files(&client, "data").await.len(), files(&client, "_transactions").await.len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_creation_whose_late_copy_is_beyond_the_commit_log_keeps_its_files() {
    let client = Client::new();
    let (gate, creating) = win_late_after_a_drop(&client).await;
    add_versions(&client.other(), 200).await;

    client.store.inject(When::op(Op::List).path("_versions").once(), Fault::PermissionDenied);
    gate.open();
    assert!(creating.await.unwrap().unwrap_err().may_have_committed());
    assert_eq!(files(&client, "data").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_cannot_disown_its_late_copy_has_an_unknown_outcome() {
    let client = Client::new();
    let (gate, creating) = lose_with_a_copy_on_its_way(&client, note_listing()).await;
    client.store.inject(When::op(Op::Delete), Fault::FailBefore);
    gate.open();
    assert!(creating.await.unwrap().unwrap_err().may_have_committed());

    client.other().drop_table().await.unwrap();
    assert!(client.store.land_delayed().await[0].is_ok());
    assert_eq!(rows(&client.other()).await, ["late-first"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_creation_whose_file_a_drop_is_about_to_remove_is_no_table() {
    let client = Client::new();
    let (_never, _creating) = lose_with_a_copy_on_its_way(&client, manifest_write().once()).await;
    let (gates, dropping) = drop_in_steps(&client);
    remove_the_version(&gates).await;
    assert!(client.store.land_delayed().await[0].is_ok());

    let next = client.other();
    assert_eq!(next.commit(creating_or_appending(&next, "new")).await.unwrap().version, 1);
    gates[1].open();
    dropping.await.unwrap().unwrap();
    assert_eq!(rows(&next).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_drop_that_finishes_another_leaves_no_file_for_version_1_to_come_back_with() {
    let client = Client::new();
    let first = create(&client, "old-first").await.unwrap().snapshot;
    client.commit(overwriting(&client, &first, "second")).await.unwrap();
    let (stalled, gate) = (client.other(), Gate::new());
    stalled.store.inject(manifest_deletion(), Fault::PauseAfter(gate.clone()));
    let _dropping = tokio::spawn(async move { stalled.drop_table().await });
    gate.reached().await;

    client.other().drop_table().await.unwrap();
    assert_eq!(client.storage().list(client.storage().root()).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_drop_removes_the_staged_manifest_of_a_creation_that_has_given_up() {
    let client = Client::new();
    let first = create(&client, "late-first").await.unwrap().snapshot;
    let (storage, staged) = (client.storage(), format!("{}-{}", first.path(), uuid::Uuid::nil()));
    let manifest = storage.read(first.path()).await.unwrap();
    client.drop_table().await.unwrap();
    create(&client.other(), "winner").await.unwrap();
    storage.write(&storage.data_path("late-first.lance"), "rows").await.unwrap();
    storage.write(&staged.into(), manifest).await.unwrap();

    client.other().drop_table().await.unwrap();
    assert_eq!(files(&client, "_versions").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_drop_removes_the_file_of_a_creation_that_has_joined_its_table_late() {
    let (client, _) = Client::created().await;
    let (gates, dropping) = drop_in_steps(&client);
    gates[0].reached().await;
    assert_eq!(client.commit(creating_or_appending(&client, "late-first")).await.unwrap().version, 2);
    gates.iter().for_each(Gate::open);
    dropping.await.unwrap().unwrap();
    assert_eq!(files(&client, "data").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_written_for_a_creation_is_looked_for_before_it_is_appended() {
    let (client, first) = Client::created().await;
    let append = Transaction::new(Some(&first), Operation::append(vec![fragment("removed-first")]));
    let error = client.commit(append).await.unwrap_err();
    assert!(matches!(&error, Error::Conflict(conflict) if conflict.overlap == Overlap::CleanedUp), "{error}");
    assert_eq!(rows(&client).await, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_whose_orphan_lost_its_file_to_another_programs_cleanup_blames_no_rival() {
    let client = Client::new();
    let creator = client.stall(Fault::Pause, creating_or_appending(&client, "slow")).await;
    let rival = client.other();
    create(&rival, "1").await.unwrap();
    append(&rival, "2").await.unwrap();
    rival.storage().delete_all(&[slot(&rival, 1), rival.storage().data_path("slow.lance")]).await.unwrap();

    assert!(creator.resume().await.unwrap_err().is_not_found(Subject::File));
    assert_eq!(rows(&rival).await, ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_sends_no_manifest_with_the_files_of_a_later_table() {
    let ((client, _), gate) = (Client::created().await, Gate::new());
    let restore = Transaction::new(Some(&append(&client, "2").await.unwrap().snapshot), Operation::restore(1));
    let (restorer, oldest) = (client.other(), slot(&client, 1).to_string());
    restorer.store.inject(When::op(Op::Get).path(oldest).once(), Fault::Pause(gate.clone()));
    let replace = async {
        gate.reached().await;
        client.drop_table().await.unwrap();
        create(&client, "new").await.unwrap();
        gate.open();
    };
    let (restored, ()) = tokio::join!(restorer.commit(restore), replace);

    assert_says(&restored.unwrap_err(), &["dropped and created again"]);
    assert!(restorer.sent(Op::Put).iter().all(|request| !request.path.ends_with(".manifest")));
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_of_an_old_version_does_not_let_its_tables_drop_hit_the_new_table() {
    let (client, old) = Client::created().await;
    let bytes = client.storage().read(old.path()).await.unwrap();
    client.drop_table().await.unwrap();
    create(&client, "new").await.unwrap();
    add_versions(&client, 1).await;
    clean(&client).await;
    client.storage().create(old.path(), bytes).await.unwrap();

    assert_says(&client.drop_table_of(&old).await.unwrap_err(), &["dropped and created again"]);
    assert_eq!(rows(&client).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn cleanup_spares_the_files_of_a_restore_whose_version_an_interrupted_drop_has_removed() {
    let (client, _) = Client::created().await;
    let second = append(&client, "2").await.unwrap().snapshot;
    let head = client.commit(overwriting(&client, &second, "3")).await.unwrap().snapshot;
    let restore = client.stall(Fault::Pause, Transaction::new(Some(&head), Operation::restore(2))).await;
    let dropper = client.other();
    dropper.store.inject(When::op(Op::Delete).path(slot(&client, 1).to_string()), Fault::Pause(Gate::new()));
    assert!(tokio::time::timeout(Duration::from_secs(1), dropper.drop_table()).await.is_err());
    assert_eq!(client.other().versions().await.unwrap(), [1, 3]);
    clean(&client.other()).await;

    assert_eq!(restore.resume().await.unwrap().version, 4);
    assert_eq!(rows(&client).await, ["first", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_does_not_put_a_dropped_tables_staged_version_on_top_of_the_new_table() {
    let store = Arc::new(MemoryStore::default());
    let connect = |client: &Client| client.other().with_handler(Arc::new(StoreHandler::new(store.clone())));
    let (client, gate) = (connect(&Client::new()), Gate::new());
    let first = create(&client, "old").await.unwrap().snapshot;
    let (writer, reader) = (connect(&client), connect(&client));
    let placing = || When::op(Op::Put).matching(|request| request.path.ends_with(".manifest"));
    writer.store.inject(placing(), Fault::Pause(Gate::new()));
    let commit = writer.commit(appending(&writer, &first, "staged"));
    assert!(tokio::time::timeout(Duration::from_secs(1), commit).await.is_err());
    let staged = files(&client, "_versions").await.into_iter().find(|path| path.as_ref().contains(".manifest-"));
    let (staged, storage) = (staged.unwrap(), client.storage());
    let bytes = storage.read(&staged).await.unwrap();
    reader.store.inject(When::op(Op::List).once(), Fault::Pause(gate.clone()));
    let replace = async {
        gate.reached().await;
        client.drop_table().await.unwrap();
        create(&client, "new").await.unwrap();
        storage.write(&staged, bytes).await.unwrap();
        gate.open();
    };

    assert_eq!(tokio::join!(reader.latest(), replace).0.unwrap().version(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_over_a_drop_leaves_the_next_tables_version_in_that_slot_alone() {
    for requests in 0.. {
        let client = Client::on(FaultyStore::in_memory(), false);
        create(&client, "first").await.unwrap();
        append(&client, "second").await.unwrap();
        let (reader, gate) = (client.other(), Gate::new());
        reader.store.inject(When::any().skip(requests), Fault::Pause(gate.clone()));
        let mut reading = tokio::spawn(async move { reader.latest_if_exists().await.map(drop) });
        tokio::select! {
            _ = &mut reading => return assert!(requests > 5),
            () = gate.reached() => {}
        }
        client.drop_table().await.unwrap();
        let next = client.other();
        create(&next, "anew").await.unwrap();
        append(&next, "more").await.unwrap();
        gate.open();
        reading.await.unwrap().unwrap();
        assert_eq!(rows(&client.other()).await, ["anew", "more"], "after {requests} requests");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_on_a_stray_does_not_take_it_for_the_version_that_has_replaced_it() {
    for requests in 0.. {
        let client = Client::new();
        let first = create(&client, "first").await.unwrap().snapshot;
        let late = delay(&client, appending(&client, &first, "late")).await;
        client.drop_table().await.unwrap();
        let next = client.other();
        let anew = create(&next, "anew").await.unwrap().snapshot;
        late.land_delayed().await;
        let (reader, gate) = (client.other(), Gate::new());
        // Not its deletion, which has no condition in this store.
        reader.store.inject(When::read().skip(requests).once(), Fault::Pause(gate.clone()));
        let mut reading = tokio::spawn(async move { reader.latest().await.unwrap() });
        tokio::select! {
            _ = &mut reading => return assert!(requests > 5),
            () = gate.reached() => {}
        }
        let second = append(&next, "more").await.unwrap().snapshot;
        next.storage().delete(anew.path()).await.unwrap();
        gate.open();
        let seen = reading.await.unwrap();
        assert!(seen.is_same_commit(&second) || seen.is_same_commit(&anew), "after {requests} requests");
    }
}
