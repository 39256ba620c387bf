//! One winner per name, whatever the mount can do.

use std::io::{self, ErrorKind};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use object_store::{Error, ObjectStoreExt};
use tiltyard_commit::FileSystem;
use tiltyard_local::faults::Call;
use tiltyard_local::{CreateMethod, LocalStore};
use tiltyard_testkit::Gate;

use crate::{Folder, create, lacking, plain_renames_only, read, unsynced};

/// Races puts, copies and renames for several names, through the given spellings of one directory.
async fn assert_one_winner(store: &LocalStore, folder: &Folder, spellings: [&str; 2]) {
    for round in 0..8 {
        let racers = (0..6).map(|racer| async move {
            let target = folder.path(&format!("{}/{round}", spellings[racer % 2]));
            let (source, text) = (folder.path(&format!("sources/{racer}")), racer.to_string().repeat(5000));
            store.put(&source, text.clone().into()).await.unwrap();
            let outcome = match racer % 3 {
                0 => create(store, &target, &text).await.map(drop),
                1 => store.copy_if_not_exists(&source, &target).await,
                _ => store.rename_if_not_exists(&source, &target).await,
            };
            assert_eq!(store.head(&source).await.is_err(), racer % 3 == 2 && outcome.is_ok());
            match outcome {
                Ok(()) => Some(text),
                Err(Error::AlreadyExists { .. }) => None,
                Err(error) => panic!("{error}"),
            }
        });
        let winners: Vec<_> = join_all(racers).await.into_iter().flatten().collect();
        assert_eq!(winners, [read(&folder.path(&format!("{}/{round}", spellings[0]))).await]);
    }
    assert_eq!(folder.entries(spellings[0]), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[tokio::test]
async fn each_method_has_one_winner() {
    for (store, method) in [
        (LocalStore::new(), CreateMethod::HardLink),
        (lacking(&[Call::HardLink]), CreateMethod::ExclusiveRename),
        (plain_renames_only(), CreateMethod::ClaimDirectory),
    ] {
        let folder = Folder::new();
        assert_eq!(store.create_method(&folder.path("race")).await.unwrap(), method);
        assert_one_winner(&store, &folder, ["race", "race"]).await;
    }
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_has_one_winner_through_two_spellings() {
    let folder = Folder::exfat();
    assert_ne!(unsynced().create_method(&folder.path("race")).await.unwrap(), CreateMethod::HardLink);
    assert_one_winner(&unsynced(), &folder, ["race", "RACE"]).await;
}

#[tokio::test]
async fn every_known_way_to_decline_a_link_leads_to_another_method() {
    #[cfg(unix)]
    let codes = {
        use rustix::io::Errno;
        // exFAT, macOS (45 there), Android and FUSE.
        [Errno::PERM, Errno::NOTSUP, Errno::ACCESS, Errno::NOSYS].map(Errno::raw_os_error)
    };
    #[cfg(windows)]
    let codes = [1, 50];
    for code in codes {
        for declined in [&[Call::HardLink][..], &[Call::HardLink, Call::ExclusiveRename]] {
            let store = unsynced().with_fault(move |call, _| {
                if declined.contains(&call) { Err(io::Error::from_raw_os_error(code)) } else { Ok(()) }
            });
            let folder = Folder::new();
            create(&store, &folder.path("a"), "first").await.unwrap();
            assert!(matches!(create(&store, &folder.path("a"), "second").await, Err(Error::AlreadyExists { .. })));
            assert_eq!(read(&folder.path("a")).await, "first");
        }
    }
}

#[tokio::test]
async fn a_failing_link_is_an_error_and_no_reason_to_change_method() {
    let store = unsynced()
        .with_fault(|call, _| if call == Call::HardLink { Err(ErrorKind::StorageFull.into()) } else { Ok(()) });
    let folder = Folder::new();
    assert!(matches!(create(&store, &folder.path("a"), "text").await, Err(Error::Generic { .. })));
    assert!(folder.entries("").is_empty());
}

#[tokio::test]
async fn a_read_only_directory_is_a_permission_error() {
    for kind in [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem] {
        let store = unsynced().with_fault(move |_, _| Err(kind.into()));
        let error = create(&store, &Folder::new().path("a"), "text").await.unwrap_err();
        assert!(matches!(error, Error::PermissionDenied { .. }), "{error}");
    }
}

#[tokio::test]
async fn a_mount_with_neither_link_nor_rename_is_refused_with_remedies() {
    let store = lacking(&[Call::HardLink, Call::ExclusiveRename, Call::Rename]);
    let folder = Folder::new();
    for error in [
        create(&store, &folder.path("a"), "text").await.unwrap_err(),
        store.put(&folder.path("a"), "text".into()).await.unwrap_err(),
        store.create_method(&folder.path("")).await.unwrap_err(),
    ] {
        assert!(matches!(error, Error::NotSupported { .. }), "{error}");
        assert!(error.to_string().contains("another file system"), "{error}");
    }
    assert!(folder.entries("").is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn files_are_closed_before_they_are_renamed() {
    let folder = Folder::new();
    let root = folder.file("").canonicalize().unwrap();
    let store = plain_renames_only().with_fault(move |call, _| {
        let mut open = std::fs::read_dir("/proc/self/fd")?.filter_map(|fd| fd.ok()?.path().read_link().ok());
        let busy = call == Call::Rename && open.any(|file| file.starts_with(&root));
        if busy { Err(ErrorKind::ResourceBusy.into()) } else { Ok(()) }
    });
    create(&store, &folder.path("a"), "text").await.unwrap();
    store.put(&folder.path("b"), "text".into()).await.unwrap();
    let mut upload = store.put_multipart(&folder.path("c")).await.unwrap();
    upload.put_part("text".into()).await.unwrap();
    upload.complete().await.unwrap();
    assert_eq!(folder.entries(""), ["a", "b", "c"]);
}

/// Pauses a writer of `slow` inside the claim, after it found the name free, until a writer of `fast` is done.
async fn overtake_in_the_claim(folder: &Folder, slow: &'static str, fast: &str) -> object_store::Result<()> {
    let (gate, first) = (Gate::new(), Once::new());
    let paused = plain_renames_only().with_fault({
        let gate = gate.clone();
        move |call, path| {
            if call == Call::Rename && path.ends_with(slow) {
                first.call_once(|| futures::executor::block_on(gate.pass()));
            }
            Ok(())
        }
    });
    let overtake = async {
        gate.reached().await;
        let outcome = create(&plain_renames_only(), &folder.path(fast), "fast").await;
        gate.open();
        outcome.unwrap();
    };
    let slow = folder.path(slow);
    tokio::join!(create(&paused, &slow, "slow"), overtake).0.map(drop)
}

#[tokio::test]
async fn an_evicted_writer_cannot_overwrite_the_winner() {
    let folder = Folder::new();
    assert!(matches!(overtake_in_the_claim(&folder, "a", "a").await, Err(Error::AlreadyExists { .. })));
    assert_eq!(read(&folder.path("a")).await, "fast");
    assert_eq!(folder.entries(""), ["a"]);
}

#[tokio::test]
async fn an_evicted_writer_whose_name_is_still_free_succeeds() {
    let folder = Folder::new();
    overtake_in_the_claim(&folder, "a", "b").await.unwrap();
    assert_eq!(read(&folder.path("a")).await, "slow");
    assert_eq!(folder.entries(""), ["a", "b"]);
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_fences_an_evicted_writer_that_spells_the_path_differently() {
    let folder = Folder::exfat();
    assert!(matches!(overtake_in_the_claim(&folder, "dir/a", "DIR/A").await, Err(Error::AlreadyExists { .. })));
    assert_eq!(read(&folder.path("dir/a")).await, "fast");
}

#[tokio::test]
async fn a_crash_at_any_call_leaves_a_whole_file_or_none_and_blocks_nobody() {
    use std::sync::atomic::{AtomicUsize, Ordering};

    for store in [unsynced(), lacking(&[Call::HardLink]), plain_renames_only()] {
        let crashes = (0..12).map(|survived| {
            let (store, calls) = (store.clone(), AtomicUsize::new(0));
            async move {
                let folder = Folder::new();
                let dying = store.clone().with_fault(move |_, _| {
                    if calls.fetch_add(1, Ordering::SeqCst) < survived { Ok(()) } else { Err(io::Error::other("dead")) }
                });
                let landed = create(&dying, &folder.path("a"), "first").await.is_ok();
                assert_eq!(store.file_names(&folder.path(""), 10).await.unwrap().len(), usize::from(landed));
                assert_eq!(create(&store, &folder.path("a"), "second").await.is_ok(), !landed);
                assert_eq!(read(&folder.path("a")).await, if landed { "first" } else { "second" });

                let soon = SystemTime::now() + Duration::from_secs(5);
                store.remove_leftovers(&folder.path(""), soon, false).await.unwrap();
                assert_eq!(folder.entries(""), ["a"]);
                landed
            }
        });
        let landed = join_all(crashes).await;
        assert_eq!((landed[0], landed[11]), (false, true), "the crashes must span the whole write");
    }
}
