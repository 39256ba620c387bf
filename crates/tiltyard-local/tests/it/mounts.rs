//! A bucket that is mounted as a folder.

use object_store::{Error, ObjectStoreExt};
use tiltyard_commit::FileSystem;
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;
use tiltyard_testkit::{Aws, S3fs};

use crate::{create, read, unsynced};

#[tokio::test]
#[ignore = "needs s3fs"]
async fn nothing_picks_a_winner_on_s3fs_whatever_the_mount_would_answer() {
    let mount = S3fs::mount(&Aws::new());
    let [file, other] = ["file", "other"].map(|name| LocalStore::locate(&mount.path().join(name)).unwrap().0);
    let store = unsynced().with_fault(|call, _| {
        assert!(!matches!(call, Call::HardLink | Call::ExclusiveRename), "the mount was asked");
        Ok(())
    });
    store.put(&file, "plain".into()).await.unwrap();
    assert_eq!(read(&file).await, "plain");

    for refused in [
        create(&store, &other, "new").await.map(drop),
        store.copy_if_not_exists(&file, &other).await,
        store.rename_if_not_exists(&file, &other).await,
        store.create_method(&other).await.map(drop),
        store.clone().with_create_only_required(true).put(&other, "plain".into()).await.map(drop),
    ] {
        assert!(matches!(refused, Err(Error::NotSupported { .. })), "{refused:?}");
    }
    let storage = store.clone().storage(mount.path()).unwrap();
    for refused in [
        store.lock(&other).await.map(drop),
        storage.probe_create_only().await.map(drop),
        storage.probe_rename_if_absent().await.map(drop),
    ] {
        assert!(matches!(refused, Err(tiltyard_commit::Error::Unsupported(_))), "{refused:?}");
    }
    assert_eq!(mount.path().read_dir().unwrap().count(), 1);
}
