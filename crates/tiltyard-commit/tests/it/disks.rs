//! Local file systems that lack a call, or fail one.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures::future::try_join_all;
use tempfile::{TempDir, tempdir};
use tiltyard_commit::{Error, Table};
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;

use crate::kit::*;

fn table(folder: &TempDir, store: LocalStore) -> Table {
    Table::new(store.storage(folder.path().join("t")).unwrap())
}

fn failing(calls: &'static [Call], error: impl Fn() -> io::Error + Send + Sync + 'static) -> LocalStore {
    LocalStore::new()
        .with_sync(false)
        .with_fault(move |call, _| if calls.contains(&call) { Err(error()) } else { Ok(()) })
}

/// What `link` answers on exFAT, Android, FUSE and macOS's network mounts.
#[cfg(target_os = "linux")]
const NO_LINKS: &[i32] = &[1, 13, 38, 95];
#[cfg(all(unix, not(target_os = "linux")))]
const NO_LINKS: &[i32] = &[1, 13, 45, 78];
#[cfg(windows)]
const NO_LINKS: &[i32] = &[1, 5, 50];

#[tokio::test]
async fn commits_tags_and_drops_need_no_hard_links() {
    for &code in NO_LINKS {
        for calls in [&[Call::HardLink][..], &[Call::HardLink, Call::ExclusiveRename]] {
            let folder = tempdir().unwrap();
            let open = || table(&folder, failing(calls, move || io::Error::from_raw_os_error(code)));
            create(&open(), "first").await.unwrap();
            try_join_all(["a", "b", "c"].map(async |name| append(&open(), name).await)).await.unwrap();
            assert_eq!(rows(&open()).await.len(), 4);

            open().create_tag("tag", 1).await.unwrap();
            assert!(matches!(open().create_tag("tag", 2).await, Err(Error::AlreadyExists { .. })));
            open().drop_table().await.unwrap();
            assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn racing_writers_sync_no_manifest_but_those_that_land() {
    let mut fewest = usize::MAX;
    // On a busy machine, a writer may give up waiting.
    for _ in 0..5 {
        let (folder, syncs) = (tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
        let open = || {
            let syncs = syncs.clone();
            let count = move |call, path: &std::path::Path| {
                if call == Call::SyncFile && path.iter().any(|part| part == "_versions") {
                    syncs.fetch_add(1, SeqCst);
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
                Ok(())
            };
            table(&folder, LocalStore::new().with_fault(count))
        };
        create(&open(), "first").await.unwrap();
        try_join_all(["a", "b", "c"].map(async |name| append(&open(), name).await)).await.unwrap();
        assert_eq!(rows(&open()).await.len(), 4);
        fewest = fewest.min(syncs.load(SeqCst));
    }
    assert_eq!(fewest, 4);
}

#[cfg(unix)]
#[tokio::test]
async fn a_writer_that_stalls_at_the_front_of_the_queue_stops_no_other() {
    let folder = tempdir().unwrap();
    let writer = table(&folder, LocalStore::new());
    create(&writer, "first").await.unwrap();
    let stalled = std::fs::File::open(folder.path().join("t/_versions")).unwrap();
    stalled.lock().unwrap();
    for name in ["second", "third"] {
        append(&writer, name).await.unwrap();
    }
    drop(stalled);
    append(&writer, "fourth").await.unwrap();
    assert_eq!(rows(&writer).await.len(), 4);
}

#[tokio::test]
async fn a_read_only_directory_is_a_permission_error() {
    for kind in [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem] {
        let folder = tempdir().unwrap();
        create(&table(&folder, LocalStore::new()), "first").await.unwrap();
        let store = LocalStore::new().with_fault(move |_, path| {
            if path.iter().any(|part| part == "_versions") { Err(kind.into()) } else { Ok(()) }
        });
        let read_only = table(&folder, store);
        assert!(matches!(append(&read_only, "second").await, Err(Error::Denied(_))));
        assert_eq!(rows(&read_only).await, ["first"]);
    }
}

#[tokio::test]
async fn a_mount_with_neither_links_nor_renames_is_refused_with_the_remedies() {
    let folder = tempdir().unwrap();
    let store = failing(&[Call::HardLink, Call::ExclusiveRename, Call::Rename], || ErrorKind::Unsupported.into());
    let table = table(&folder, store);
    let error = create(&table, "first").await.unwrap_err();
    assert!(matches!(error, Error::Unsupported(_)));
    assert_says(&error, &["another file system", "s3://"]);
    assert!(table.latest_if_exists().await.unwrap().is_none());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_file_is_renamed_while_it_is_open() {
    let (folder, renames) = (tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let seen = renames.clone();
    let store = LocalStore::new().with_fault(move |call, target| match call {
        Call::HardLink | Call::ExclusiveRename => Err(ErrorKind::Unsupported.into()),
        Call::Rename => {
            seen.fetch_add(1, SeqCst);
            let mut open = std::fs::read_dir("/proc/self/fd")?.filter_map(|fd| fd.ok()?.path().read_link().ok());
            let is_busy = open.any(|file| file.is_file() && file.starts_with(target.parent().unwrap()));
            if is_busy { Err(ErrorKind::ResourceBusy.into()) } else { Ok(()) }
        }
        _ => Ok(()),
    });
    let table = table(&folder, store);
    create(&table, "first").await.unwrap();
    assert_eq!(append(&table, "second").await.unwrap().version, 2);
    assert!(renames.load(SeqCst) > 0);
}

#[tokio::test]
async fn whichever_call_finds_the_disk_full_the_answer_is_true() {
    for stays_full in [false, true] {
        for step in 0.. {
            let folder = tempdir().unwrap();
            let healthy = table(&folder, LocalStore::new().with_sync(false));
            create(&healthy, "first").await.unwrap();
            let (calls, struck) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
            let strikes = struck.clone();
            let store = LocalStore::new().with_fault(move |_, _| {
                let call = calls.fetch_add(1, SeqCst);
                let is_full = call == step || stays_full && call > step;
                strikes.fetch_or(is_full, SeqCst);
                if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
            });

            let outcome = append(&table(&folder, store), "second").await;
            let landed = rows(&healthy).await.len() == 2;
            assert!(outcome.as_ref().is_err_and(Error::may_have_committed) || landed == outcome.is_ok(), "{outcome:?}");
            append(&healthy, "next").await.unwrap();
            if !struck.load(SeqCst) {
                assert!(step > 8);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_commit_that_cannot_be_synced_is_not_acknowledged() {
    let folder = tempdir().unwrap();
    create(&table(&folder, LocalStore::new()), "first").await.unwrap();
    let store = LocalStore::new().with_fault(|call, path| match call {
        Call::SyncDirectory if path.ends_with("_versions") => Err(io::Error::other("I/O error")),
        _ => Ok(()),
    });
    assert!(matches!(append(&table(&folder, store), "second").await, Err(Error::OutcomeUnknown { version: 2, .. })));
}
