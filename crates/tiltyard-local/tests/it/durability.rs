//! What a power loss leaves, after every call.

use std::io::ErrorKind;

use object_store::{Error, ObjectStoreExt};
use tiltyard_commit::FileSystem;
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;
use tiltyard_local::power_loss::{Moment, Recorder, Survivors};

use crate::{Folder, create, lacking, plain_renames_only, unsynced};

fn left_of(name: &str, moment: &Moment, survivors: &Survivors) -> Option<String> {
    let after = Folder::new();
    moment.materialize(after.0.path(), survivors).unwrap();
    std::fs::read_to_string(after.file(name)).ok()
}

/// Asserts that `name` was never there in part, and is now there for good.
fn assert_durable(recorder: &Recorder, name: &str) {
    let moments = recorder.moments();
    for moment in &moments {
        let left = left_of(name, moment, &Survivors::AllNames);
        assert!(matches!(left.as_deref(), None | Some("text")), "{name} is {left:?} after {moment}");
    }
    assert_eq!(left_of(name, moments.last().unwrap(), &Survivors::Synced).as_deref(), Some("text"), "{name}");
}

#[tokio::test]
async fn every_kind_of_write_is_whole_or_absent_and_durable_once_acknowledged() {
    for store in [unsynced(), lacking(&[Call::HardLink]), plain_renames_only()] {
        let folder = Folder::new();
        let recorder = Recorder::new(folder.0.path());
        let store = recorder.attach(store.with_sync(true));

        create(&store, &folder.path("a/b/created"), "text").await.unwrap();
        assert_durable(&recorder, "a/b/created");
        store.put(&folder.path("a/c/put"), "text".into()).await.unwrap();
        assert_durable(&recorder, "a/c/put");
        let mut upload = store.put_multipart(&folder.path("d/uploaded")).await.unwrap();
        upload.put_part("text".into()).await.unwrap();
        upload.complete().await.unwrap();
        assert_durable(&recorder, "d/uploaded");
        store.rename_if_not_exists(&folder.path("a/c/put"), &folder.path("e/moved")).await.unwrap();
        assert_durable(&recorder, "e/moved");
        store.rename(&folder.path("e/moved"), &folder.path("f/renamed")).await.unwrap();
        assert_durable(&recorder, "f/renamed");
        store.delete(&folder.path("d/uploaded")).await.unwrap();

        for gone in ["a/c/put", "e/moved", "d/uploaded"] {
            assert_eq!(left_of(gone, recorder.moments().last().unwrap(), &Survivors::Synced), None, "{gone}");
        }
    }
}

#[tokio::test]
async fn directories_that_another_writer_left_unsynced_are_synced_too() {
    let folder = Folder::new();
    let recorder = Recorder::new(folder.0.path());
    create(&recorder.attach(unsynced()), &folder.path("a/b/theirs"), "text").await.unwrap();
    create(&recorder.attach(LocalStore::new()), &folder.path("a/b/ours"), "text").await.unwrap();
    assert_durable(&recorder, "a/b/ours");
}

#[tokio::test]
async fn a_directory_made_again_is_synced_again() {
    let folder = Folder::new();
    let recorder = Recorder::new(folder.0.path());
    let (store, other) = (recorder.attach(LocalStore::new()), recorder.attach(LocalStore::new()));
    create(&store, &folder.path("a/b/old"), "text").await.unwrap();
    other.delete(&folder.path("a/b/old")).await.unwrap();
    other.remove_empty_directories(&folder.path("a")).await.unwrap();
    create(&store, &folder.path("a/b/new"), "text").await.unwrap();
    assert_durable(&recorder, "a/b/new");
}

#[tokio::test]
async fn without_sync_the_recorder_shows_loss_and_torn_files() {
    let folder = Folder::new();
    let recorder = Recorder::new(folder.0.path());
    create(&recorder.attach(unsynced()), &folder.path("a/b/file"), "text").await.unwrap();
    let end = recorder.moments().pop().unwrap();
    assert_eq!(left_of("a/b/file", &end, &Survivors::Synced), None);
    assert_eq!(left_of("a/b/file", &end, &Survivors::NamesIn("a".into())), None);
    assert_eq!(left_of("a/b/file", &end, &Survivors::NamesIn("a/b".into())).as_deref(), Some(""));
}

#[tokio::test]
async fn a_failed_sync_is_a_refusal_only_before_the_file_is_visible() {
    for (failing, visible) in [(Call::SyncFile, false), (Call::SyncDirectory, true)] {
        let store = LocalStore::new().with_fault(move |call, _| {
            if call == failing { Err(ErrorKind::ReadOnlyFilesystem.into()) } else { Ok(()) }
        });
        let folder = Folder::new();
        let error = create(&store, &folder.path("a"), "text").await.unwrap_err();
        assert_eq!(folder.file("a").exists(), visible);
        assert_eq!(matches!(error, Error::PermissionDenied { .. }), !visible, "{error}");
    }
}
