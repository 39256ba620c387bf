//! Cuts the power after every call that changes the disk, and looks at what is left of a table.

use std::io::ErrorKind;
use std::path::Path;

use tempfile::tempdir;
use tiltyard::LocalStore;
use tiltyard::commit::{Catalog, Proposal, publish_prepared};
use tiltyard::{BTree, Dataset, Options, Table, Update, Verify};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_local::faults::Call;
use tiltyard_local::power_loss::{Recorder, Survivors};

use super::{clean, fails, ids, rows};

/// What a reader finds: the latest version, its ids and the number of tags.
type State = Option<(u64, Vec<i64>, usize)>;

/// The state of the table in `folder`, or the damage to it.
async fn state_in(folder: &Path) -> Result<State, String> {
    let table = Options::new().sync(false).table(folder.join("db/t.lance")).await.unwrap();
    let Some(head) = table.latest_if_exists().await.map_err(|error| error.to_string())? else { return Ok(None) };
    if let Some(problem) = Verify::new(table.clone()).await.map_err(|error| error.to_string())?.problems.first() {
        return Err(problem.to_string());
    }
    let tags = table.tags().await.map_err(|error| error.to_string())?;
    Ok(Some((head.version(), ids(&table).await, tags.len())))
}

/// Runs one operation of each kind, and returns a description of the first power loss that breaks a promise.
async fn first_breach(store: LocalStore) -> Option<String> {
    let disk = tempdir().unwrap();
    let recorder = Recorder::new(disk.path());
    let table = Table::new(recorder.attach(store).storage(disk.path().join("db/t.lance")).unwrap());
    // Each state, and how many calls it had taken when it was acknowledged.
    let mut acknowledged = vec![(0, None)];
    let mut note = async || acknowledged.push((recorder.moments().len(), state_in(disk.path()).await.unwrap()));

    let dataset = Dataset::create(table.clone(), rows([1, 2])).await.unwrap();
    note().await;
    dataset.append(rows([3])).await.unwrap();
    note().await;
    dataset.delete("id = 1").await.unwrap();
    note().await;
    dataset.compact().await.unwrap();
    note().await;
    dataset.create_index(BTree::on("id")).await.unwrap();
    note().await;
    clean(&table).await;
    note().await;
    table.create_tag("kept", dataset.version()).await.unwrap();
    note().await;
    table.delete_tag("kept").await.unwrap();
    note().await;
    table.drop_table().await.unwrap();
    note().await;

    for (moment, calls) in recorder.moments().iter().zip(1..) {
        let done = acknowledged.iter().rposition(|(needed, _)| *needed <= calls).unwrap();
        for survivors in [Survivors::Synced, Survivors::AllNames, Survivors::NamesIn("db/t.lance/_versions".into())] {
            let after = tempdir().unwrap();
            moment.materialize(after.path(), &survivors).unwrap();
            let found = state_in(after.path()).await;
            // The operation under way may have made it too.
            if !acknowledged.iter().skip(done).take(2).any(|(_, state)| found.as_ref() == Ok(state)) {
                return Some(format!("{survivors:?} after {moment}: {found:?} in place of {:?}", acknowledged[done].1));
            }
        }
    }
    None
}

#[tokio::test]
async fn what_was_acknowledged_survives_and_nothing_is_torn() {
    assert_eq!(first_breach(LocalStore::new()).await, None);
}

#[tokio::test]
async fn the_same_holds_with_plain_renames_only() {
    let store = LocalStore::new().with_fault(|call, _| match call {
        Call::HardLink | Call::ExclusiveRename => Err(ErrorKind::Unsupported.into()),
        _ => Ok(()),
    });
    assert_eq!(first_breach(store).await, None);
}

#[tokio::test]
async fn without_syncs_it_does_not() {
    assert!(first_breach(LocalStore::new().with_sync(false)).await.is_some());
}

#[tokio::test]
async fn a_manifest_that_another_program_built_does_not_outlast_its_files() {
    for is_in_catalog in [false, true] {
        let disk = tempdir().unwrap();
        let recorder = Recorder::new(disk.path());
        let db = |sync| recorder.attach(LocalStore::new().with_sync(sync)).storage(disk.path().join("db")).unwrap();
        let by_path = |sync| Table::new(db(sync).child("t.lance").unwrap());
        Dataset::create(by_path(true), rows([1, 2])).await.unwrap();
        let unsynced = Dataset::open(by_path(false)).await.unwrap();
        unsynced.update(Update::new().set("id", "3").filter("id = 2")).await.unwrap();
        let (mut table, built) = (by_path(true), unsynced.snapshot());
        let bytes = table.storage().read(built.path()).await.unwrap();
        table.storage().delete(built.path()).await.unwrap();
        if is_in_catalog {
            let catalog = DirectoryCatalog::builder(db(true)).build().unwrap();
            table = catalog.table(&"t".parse().unwrap()).await.unwrap();
        }

        let proposal = Proposal::new(table.storage(), built.naming(), 2, bytes);
        publish_prepared(vec![(table, proposal)]).await.unwrap();
        let after = tempdir().unwrap();
        recorder.moments().last().unwrap().materialize(after.path(), &Survivors::Synced).unwrap();
        assert_eq!(state_in(after.path()).await, Ok(Some((2, vec![1, 3], 0))));
    }
}

#[tokio::test]
async fn a_data_file_that_another_writer_left_empty_is_named_and_its_version_set_aside() {
    let folder = tempdir().unwrap();
    let open = async || tiltyard::table(folder.path()).await.unwrap();
    let dataset = Dataset::create(open().await, rows([1])).await.unwrap();
    dataset.append(rows([2])).await.unwrap();
    let name = dataset.snapshot().manifest().fragments.get(1).unwrap().decode().unwrap().files.remove(0).path;
    std::fs::write(folder.path().join("data").join(&name), "").unwrap();

    fails(Dataset::open(open().await).await.unwrap().scan().collect().await, &[&name]);
    assert_eq!(Verify::new(open().await).repair(true).await.unwrap().latest_version, Some(1));
    assert_eq!(ids(&open().await).await, [1]);
    assert!(folder.path().join("data").join(name).exists());
}
