//! Renames that move a table's folder.

use std::path::Path;

use tempfile::tempdir;
use tiltyard::commit::Properties;
use tiltyard::{Catalog, CleanupPolicy, Dataset, Options};

use super::{fails, ids, names, rows};

pub(super) async fn open(root: &Path) -> Catalog {
    Options::new().sync(false).catalog(root).await.unwrap()
}

/// A catalog whose table `a` holds the id 1, and `b` the id 2.
pub(super) async fn fill(catalog: Catalog) -> Catalog {
    catalog.transaction().append("a", rows([1])).append("b", rows([2])).await.unwrap();
    catalog
}

pub(super) async fn swap(catalog: &Catalog) {
    for (from, to) in [("a", "spare"), ("b", "a"), ("spare", "b")] {
        catalog.rename_table(from, to).await.unwrap();
    }
}

/// The tables that LanceDB would list.
pub(super) fn folders(root: &Path) -> Vec<String> {
    let entries = root.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut tables: Vec<String> = entries.filter_map(|name| Some(name.strip_suffix(".lance")?.into())).collect();
    tables.sort_unstable();
    tables
}

async fn create_by_path(folder: &Path) {
    Dataset::create(Options::new().sync(false).table(folder).await.unwrap(), rows([7])).await.unwrap();
}

async fn folders_follow_their_names(root: &Path) {
    let catalog = fill(open(root).await).await;
    swap(&catalog).await;
    catalog.rename_table("a", "A").await.unwrap();
    assert_eq!([folders(root), names(&catalog, "").await], [["A", "b"]; 2]);

    catalog.create_namespace("n").await.unwrap();
    catalog.rename_table("A", "n.a").await.unwrap();
    catalog.transaction().append("n.a", rows([3])).append("b", rows([3])).append("a", rows([3])).await.unwrap();
    let other = open(root).await;
    assert_eq!(
        [ids(&other, "a").await, ids(&other, "b").await, ids(&other, "n.a").await],
        [&[3][..], &[1, 3], &[2, 3]]
    );
    assert_eq!(folders(root), ["a", "b"]);
}

#[tokio::test]
async fn folders_follow_their_names_on_a_disk() {
    folders_follow_their_names(tempdir().unwrap().path()).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn folders_follow_their_names_on_exfat() {
    folders_follow_their_names(tiltyard_testkit::exfat_dir().path()).await;
}

#[tokio::test]
async fn a_handle_from_before_the_move_reaches_no_table() {
    let root = tempdir().unwrap();
    let catalog = fill(open(root.path()).await).await;
    let old = catalog.dataset("a").await.unwrap();
    swap(&open(root.path()).await).await;

    let renamed = "renamed since it was opened";
    fails(old.append(rows([9])).await, renamed);
    fails(old.overwrite(rows([9])).await, renamed);
    fails(old.table().latest().await, renamed);
    fails(old.table().create_tag("tag", 1).await, renamed);
    fails(old.table().cleanup(CleanupPolicy::default()).await, renamed);
    fails(old.table().drop_table().await, renamed);
    catalog.transaction().append("a", rows([3])).await.unwrap();
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![2, 3], vec![1]));
}

#[tokio::test]
async fn declared_tables_and_those_of_other_programs_move_too() {
    let root = tempdir().unwrap();
    let catalog = open(root.path()).await;
    create_by_path(&root.path().join("plain.lance")).await;
    catalog.rename_table("plain", "theirs").await.unwrap();
    let notes = Properties::from([("owner".into(), "us".into())]);
    catalog.backend().declare_table(&"early".parse().unwrap(), notes.clone()).await.unwrap();
    catalog.rename_table("early", "from a to b").await.unwrap();

    assert_eq!([folders(root.path()), names(&catalog, "").await], [["from a to b", "theirs"]; 2]);
    assert_eq!(catalog.describe_table("from a to b").await.unwrap().properties, notes);
    assert_eq!(ids(&catalog, "theirs").await, [7]);
}

/// Release 0.1.0 left a renamed table as this registration does.
#[tokio::test]
async fn a_table_in_the_folder_of_another_name_moves_with_its_next_rename() {
    let root = tempdir().unwrap();
    let catalog = open(root.path()).await;
    create_by_path(&root.path().join("orders.lance")).await;
    catalog.register_table("archive", "orders.lance").await.unwrap();
    catalog.transaction().append("archive", rows([8])).await.unwrap();

    catalog.rename_table("archive", "old").await.unwrap();
    assert_eq!((folders(root.path()), ids(&catalog, "old").await), (vec!["old".into()], vec![7, 8]));
    assert!(!root.path().join("old.lance/.lance-deregistered").exists());
}

#[tokio::test]
async fn files_in_the_new_folder_are_never_replaced() {
    let root = tempdir().unwrap();
    let catalog = fill(open(root.path()).await).await;
    let staged = root.path().join("c.lance/data/staged.lance");
    std::fs::create_dir_all(staged.parent().unwrap()).unwrap();
    std::fs::write(&staged, "rows").unwrap();
    fails(catalog.rename_table("a", "c").await, "c.lance holds files");
    catalog.transaction().append("a", rows([3])).await.unwrap();
    assert_eq!(names(&catalog, "").await, ["a", "b"]);

    std::fs::remove_file(&staged).unwrap();
    catalog.rename_table("a", "c").await.unwrap();
    catalog.deregister_table("b").await.unwrap();
    fails(catalog.rename_table("c", "b").await, "the other table in the folder b.lance");
    assert_eq!(ids(&catalog, "c").await, [1, 3]);
    assert_eq!(Options::new().open(root.path().join("b.lance")).await.unwrap().count().await.unwrap(), 1);
}
