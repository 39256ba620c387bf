//! The store as an ordinary object store.

use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tiltyard_commit::FileSystem;
use tiltyard_local::LocalStore;

use crate::{Folder, create, read, unsynced};

async fn listed(store: &dyn ObjectStore, prefix: &Path) -> Vec<Path> {
    let mut paths: Vec<_> = store.list(Some(prefix)).map_ok(|object| object.location).try_collect().await.unwrap();
    paths.sort();
    paths
}

#[tokio::test]
async fn paths_and_listings_agree_with_object_stores_own() {
    let folder = Folder::new();
    for name in ["a b/c d", "100%/x%20y", "таблица/数据", "run#1/a#b", "x/../y/./z"] {
        create(&unsynced(), &folder.path(name), name).await.unwrap();
        let theirs = LocalFileSystem::new().get(&folder.path(name)).await.unwrap();
        assert_eq!(theirs.bytes().await.unwrap(), name);
    }
    assert_eq!(folder.entries(""), ["100%", "a b", "run#1", "y", "таблица"]);
    std::fs::write(folder.file("y/unfinished#1"), "").unwrap();
    let _lock = unsynced().lock(&folder.path("y")).await.unwrap();
    let _upload = unsynced().put_multipart(&folder.path("y/open")).await.unwrap();

    let ours = listed(&unsynced(), &folder.path("")).await;
    assert_eq!(ours.len(), 5);
    assert_eq!(ours, listed(&LocalFileSystem::new(), &folder.path("")).await);
    assert_eq!(unsynced().file_names(&folder.path("y"), 9).await.unwrap(), ["z"]);
    let level = unsynced().list_with_delimiter(Some(&folder.path(""))).await.unwrap();
    assert_eq!((level.common_prefixes.len(), level.objects.len()), (5, 0));
    assert_eq!(unsynced().list_with_delimiter(Some(&folder.path("y"))).await.unwrap().objects.len(), 1);
    assert!(create(&unsynced(), &folder.path("hidden#12"), "").await.is_err());
}

#[test]
fn a_relative_path_starts_at_the_working_directory() {
    let (_, url) = LocalStore::locate("missing/../t 1/".as_ref()).unwrap();
    assert_eq!(url.to_file_path().unwrap(), std::env::current_dir().unwrap().join("t 1"));
}

#[tokio::test]
async fn long_listings_are_complete() {
    let (folder, store) = (Folder::new(), unsynced());
    (0..1100).for_each(|n| std::fs::write(folder.file(&format!("{n:04}")), "").unwrap());
    assert_eq!(listed(&store, &folder.path("")).await.len(), 1100);
    let rest: Vec<_> =
        store.list_with_offset(Some(&folder.path("")), &folder.path("1089")).try_collect().await.unwrap();
    assert_eq!(rest.len(), 10);
    assert_eq!(store.file_names(&folder.path(""), 7).await.unwrap().len(), 7);
}

#[tokio::test]
async fn only_absence_is_not_found() {
    let (folder, store) = (Folder::new(), unsynced());
    create(&store, &folder.path("dir/file"), "text").await.unwrap();
    for name in ["missing", "missing/file", "dir", "dir/file/below"] {
        assert!(matches!(store.get(&folder.path(name)).await, Err(Error::NotFound { .. })), "{name}");
        assert!(matches!(store.head(&folder.path(name)).await, Err(Error::NotFound { .. })), "{name}");
    }
    assert!(listed(&store, &folder.path("missing")).await.is_empty());
    assert!(store.file_names(&folder.path("missing"), 9).await.unwrap().is_empty());
    let heads = store.head_all(&[folder.path("missing"), folder.path("dir/file")]).await.unwrap();
    assert_eq!(heads.iter().map(|head| head.as_ref().map(|meta| meta.size)).collect::<Vec<_>>(), [None, Some(4)]);
    assert!(matches!(create(&store, &folder.path("dir/file/below"), "").await, Err(Error::Generic { .. })));

    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("loop", folder.file("loop")).unwrap();
        assert!(matches!(store.get(&folder.path("loop")).await, Err(Error::Generic { .. })));
        assert!(store.head_all(&[folder.path("loop")]).await.is_err());
        assert!(store.file_names(&folder.path("loop"), 9).await.is_err());
        assert!(store.list(Some(&folder.path("loop"))).try_collect::<Vec<_>>().await.is_err());
    }
}

#[tokio::test]
async fn ranges_are_cut_to_the_file() {
    let (folder, store) = (Folder::new(), unsynced());
    let path = folder.path("digits");
    create(&store, &path, "0123456789").await.unwrap();
    assert_eq!(store.get_range(&path, 8..u64::MAX / 2).await.unwrap(), "89");
    assert_eq!(store.get_ranges(&path, &[5..7, 0..2, 3..3, 9..20]).await.unwrap(), ["56", "01", "", "9"]);
    let suffix = store.get_opts(&path, GetOptions::new().with_range(Some(GetRange::Suffix(3)))).await.unwrap();
    assert_eq!(suffix.bytes().await.unwrap(), "789");
    assert!(matches!(store.get_range(&path, 10..11).await, Err(Error::Generic { .. })));
}

#[tokio::test]
async fn an_upload_appears_whole_or_leaves_nothing() {
    let (folder, store) = (Folder::new(), unsynced());
    let mut upload = store.put_multipart(&folder.path("whole")).await.unwrap();
    let (first, second) = (upload.put_part("one ".into()), upload.put_part("two".into()));
    second.await.unwrap();
    first.await.unwrap();
    assert!(!folder.file("whole").exists());
    upload.complete().await.unwrap();
    assert_eq!(read(&folder.path("whole")).await, "one two");

    let mut gappy = store.put_multipart(&folder.path("gappy")).await.unwrap();
    drop(gappy.put_part("never sent".into()));
    gappy.put_part("sent".into()).await.unwrap();
    assert!(gappy.complete().await.is_err());
    store.put_multipart(&folder.path("aborted")).await.unwrap().abort().await.unwrap();
    drop(store.put_multipart(&folder.path("dropped")).await.unwrap());
    assert_eq!(folder.entries(""), ["whole"]);
}

async fn assert_e_tags_follow_contents(folder: Folder) {
    let (store, path) = (unsynced(), folder.path("file"));
    let mut seen = Vec::new();
    for round in 0..10 {
        let e_tag = create(&store, &path, &round.to_string()).await.unwrap().e_tag;
        assert_eq!(store.head(&path).await.unwrap().e_tag, e_tag);
        assert_eq!(store.get(&path).await.unwrap().meta.e_tag, e_tag);
        assert!(e_tag.is_some() && !seen.contains(&e_tag));
        seen.push(e_tag);
        store.delete(&path).await.unwrap();
    }
}

#[tokio::test]
async fn e_tags_change_when_a_file_is_replaced_at_once_by_one_as_long() {
    assert_e_tags_follow_contents(Folder::new()).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_e_tags_change_within_one_tick_of_its_clock() {
    assert_e_tags_follow_contents(Folder::exfat()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_names_the_characters_that_it_refuses() {
    for name in ["a?b", "a?b/c"] {
        let error = create(&unsynced(), &Folder::exfat().path(name), "").await.unwrap_err();
        assert!(matches!(error, Error::Generic { .. }) && error.to_string().contains("may not allow"), "{error}");
    }
}

#[tokio::test]
async fn a_hint_is_overwritten_whatever_its_length() {
    let folder = Folder::new();
    for text in ["medium", "the longest", "short"] {
        unsynced().write_in_place(&folder.path("dir/hint"), text.into()).await.unwrap();
        assert_eq!(read(&folder.path("dir/hint")).await, text);
    }
}

#[tokio::test]
async fn sweeps_take_only_old_leftovers_and_empty_directories() {
    let (folder, store) = (Folder::new(), unsynced());
    let root = folder.path("t");
    create(&store, &folder.path("t/data/kept"), "").await.unwrap();
    std::fs::write(folder.file("t/data/crashed.lance#1"), "12345").unwrap();
    drop(store.lock(&folder.path("t/free")).await.unwrap());
    let held = store.lock(&folder.path("t/held")).await.unwrap();

    let hour = Duration::from_secs(3600);
    assert!(store.remove_leftovers(&root, SystemTime::now() - hour, false).await.unwrap().is_empty());
    for (dry_run, left) in [(true, 2), (false, 1)] {
        let found = store.remove_leftovers(&root, SystemTime::now() + hour, dry_run).await.unwrap();
        assert_eq!(found.iter().map(|file| file.size).collect::<Vec<_>>(), [5]);
        assert_eq!(folder.entries("t/data").len(), left);
    }
    store.remove_empty_directories(&root).await.unwrap();
    assert_eq!(folder.entries("t"), ["data", "held"]);

    drop(held);
    store.delete(&folder.path("t/data/kept")).await.unwrap();
    store.remove_empty_directories(&root).await.unwrap();
    assert!(folder.entries("").is_empty());
}

#[tokio::test]
async fn a_sweep_leaves_files_that_only_look_like_scratch() {
    let (folder, store) = (Folder::new(), unsynced());
    create(&store, &folder.path("t/_versions/1.manifest"), "").await.unwrap();
    std::fs::write(folder.file("t/_versions/2.manifest#1"), "").unwrap();
    std::fs::write(folder.file("t/invoice#12"), "").unwrap();
    let soon = SystemTime::now() + Duration::from_secs(3600);
    store.remove_leftovers(&folder.path("t"), soon, false).await.unwrap();
    assert_eq!(folder.entries("t"), ["_versions", "invoice#12"]);
    assert_eq!(folder.entries("t/_versions"), ["1.manifest"]);
}
