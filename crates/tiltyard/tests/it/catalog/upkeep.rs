//! Maintenance of a whole catalog, and of its own table.

use std::time::Duration;

use futures::StreamExt;
use tiltyard::{Change, Options, Table};

use super::{ROOT, append_to_both, ids, rows, with_two_tables};

#[tokio::test]
async fn a_table_that_fails_keeps_no_other_from_being_maintained() {
    let (_, catalog) = with_two_tables().await;
    catalog.declare_table("declared").await.unwrap();
    catalog.dataset("a").await.unwrap().apply(Change::set_metadata("maintain.compact", "maybe")).await.unwrap();
    catalog.dataset("b").await.unwrap().append(rows(1..16)).max_rows_per_file(1).await.unwrap();
    let done = catalog.maintain().await.unwrap();
    let [a, b] = &Vec::from_iter(done.tables.into_values())[..] else { panic!("not two tables") };
    assert!(a.as_ref().unwrap_err().to_string().contains("maintain.compact"));
    assert_eq!((b.as_ref().unwrap().fragments_removed, done.records.unwrap().versions), (16, 0));
}

#[tokio::test]
async fn commits_clean_up_the_catalogs_own_table() {
    let (store, _) = with_two_tables().await;
    let options = Options::new().object_store(store.shared());
    let own = Table::new(options.storage(format!("{ROOT}/__manifest")).unwrap());
    let catalog = options.catalog(ROOT).await.unwrap();
    let log = async || catalog.log().count().await;
    let entries = log().await;
    catalog.keep_log(Duration::ZERO).await.unwrap();
    assert_eq!(log().await, entries);
    for id in 1..260 {
        append_to_both(&catalog, id).await.unwrap();
    }
    options.finish_background_work().await;
    let versions = own.versions().await.unwrap();
    assert!(versions.len() < 20, "{versions:?}");
    assert_eq!(ids(&catalog, "b").await, Vec::from_iter(0..260));
}
