//! Deletions that say which file they mean.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use object_store::ObjectStoreExt;
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;

use crate::{Folder, create, read, unsynced};

async fn only_the_described_file_goes(folder: Folder) {
    let (store, storage) = (unsynced(), unsynced().storage(folder.file("t")).unwrap());
    let paths = ["t/a/kept", "t/a/replaced", "t/a/same", "t/b/gone", "t/c/same"].map(|name| folder.path(name));
    for path in &paths[1..] {
        create(&store, path, "old").await.unwrap();
    }
    let listed = storage.list(storage.root()).await.unwrap();
    create(&store, &paths[0], "old").await.unwrap();
    // As long as the old one, and within one tick of a coarse clock.
    store.put(&paths[1], "new".into()).await.unwrap();
    fs::remove_dir_all(folder.file("t/b")).unwrap();

    storage.delete_unchanged(&listed).await.unwrap();
    assert_eq!(folder.entries("t/a"), ["kept", "replaced"]);
    assert!(folder.entries("t/c").is_empty());

    storage.delete_unchanged(&[store.head(&paths[1]).await.unwrap()]).await.unwrap();
    assert_eq!(folder.entries("t/a"), ["kept"]);
}

/// The table is dropped and created again between the comparison and the removal.
async fn a_held_deletion_spares_the_next_table(folder: Folder) {
    let path = folder.path("t/_versions/1.manifest");
    create(&unsynced(), &path, "old").await.unwrap();
    let table = folder.file("t");
    let held = unsynced().with_fault(move |_, file| {
        fs::remove_dir_all(&table)?;
        fs::create_dir_all(table.join("_versions"))?;
        fs::write(file, "new")
    });
    let storage = held.storage(folder.file("t")).unwrap();
    storage.delete_unchanged(&storage.list(storage.root()).await.unwrap()).await.unwrap();
    assert_eq!(read(&path).await, "new");
}

#[tokio::test]
async fn a_later_file_of_the_same_name_stays() {
    only_the_described_file_goes(Folder::new()).await;
    a_held_deletion_spares_the_next_table(Folder::new()).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn a_later_file_of_the_same_name_stays_on_exfat() {
    only_the_described_file_goes(Folder::exfat()).await;
    a_held_deletion_spares_the_next_table(Folder::exfat()).await;
}

#[tokio::test]
async fn many_deletions_share_a_sync() {
    let (folder, syncs) = (Folder::new(), Arc::new(AtomicUsize::new(0)));
    fs::create_dir(folder.file("many")).unwrap();
    (0..1000).for_each(|number| fs::write(folder.file(&format!("many/{number}")), "x").unwrap());
    let counted = syncs.clone();
    let store = LocalStore::new().with_fault(move |call, path| {
        counted.fetch_add(usize::from(call == Call::SyncDirectory && path.ends_with("many")), SeqCst);
        Ok(())
    });
    let storage = store.storage(folder.file("many")).unwrap();
    storage.delete_unchanged(&storage.list(storage.root()).await.unwrap()).await.unwrap();
    assert_eq!((folder.entries("many").len(), syncs.load(SeqCst)), (0, 4));
}
