//! The guards and the keys, against what pylance really does to a table.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tempfile::tempdir;
use tiltyard::LocalStore;
use tiltyard::{Dataset, Table};
use tiltyard_local::faults::Call;
use tiltyard_testkit::python;

use super::{fails, ids, rows};

const HELPERS: &str = r#"
import datetime, shutil
uri = args["uri"]
def write(id, mode="append"): lance.write_dataset(pa.table({"id": [id]}), uri, mode=mode)
def clean(): lance.dataset(uri).cleanup_old_versions(datetime.timedelta(0))
def ids(): return sorted(lance.dataset(uri).to_table()["id"].to_pylist())
"#;

fn pylance(table: &Path, script: &str) -> Value {
    python::run(&format!("{HELPERS}{script}"), json!({ "uri": table }))
}

/// A handle whose next manifest is held back, just before it gets its name, until `script` has run.
async fn overtaken_by(script: &'static str, path: &Path) -> Dataset {
    let (table, has_run) = (path.to_owned(), AtomicBool::new(false));
    let store = LocalStore::new().with_fault(move |call, _| {
        if call == Call::HardLink && !has_run.swap(true, Ordering::SeqCst) {
            pylance(&table, script);
        }
        Ok(())
    });
    Dataset::open(Table::new(store.storage(path).unwrap())).await.unwrap()
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn a_writer_that_fills_a_slot_which_pylance_emptied_commits_on_top() {
    for created_by_us in [true, false] {
        let folder = tempdir().unwrap();
        if created_by_us {
            Dataset::create(tiltyard::table(folder.path()).await.unwrap(), rows([1])).await.unwrap();
        } else {
            pylance(folder.path(), "write(1, 'create')");
        }
        let slow = overtaken_by("write(2); write(3); clean()", folder.path()).await;

        assert_eq!(slow.append(rows([4])).await.unwrap().version, 4);
        assert_eq!(slow.table().versions().await.unwrap(), [3, 4]);
        assert_eq!(pylance(folder.path(), "result = ids()"), json!([1, 2, 3, 4]));
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn an_old_handle_cannot_commit_to_a_table_that_pylance_made_anew() {
    for more in ["", "write(8); write(9)", "write(8); write(9); clean()"] {
        let folder = tempdir().unwrap();
        pylance(folder.path(), "write(1, 'create')");
        let old = tiltyard::open(folder.path()).await.unwrap();
        let new = pylance(folder.path(), &format!("shutil.rmtree(uri); write(7, 'create')\n{more}\nresult = ids()"));

        fails(old.append(rows([2])).await, &["dropped and created again"]);
        assert_eq!(json!(ids(old.table()).await), new);
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn keys_and_sequences_outlive_pylances_writes_and_follow_its_restore() {
    let folder = tempdir().unwrap();
    let dataset = Dataset::create(tiltyard::table(folder.path()).await.unwrap(), rows([1])).await.unwrap();
    let replay = async || {
        let fresh = tiltyard::open(folder.path()).await.unwrap();
        fresh.append(rows([2])).key("job").sequence("stream", 1).await.unwrap().already_applied
    };
    assert!(!replay().await);
    pylance(folder.path(), "lance.dataset(uri, version=1).restore()");
    assert!(!replay().await);
    assert_eq!(ids(dataset.table()).await, [1, 2]);

    for script in ["write(3)", "lance.dataset(uri).optimize.compact_files()", "write(4, 'overwrite')", "clean()"] {
        pylance(folder.path(), script);
        assert!(replay().await, "{script}");
    }
}

#[tokio::test]
#[ignore = "needs pylance"]
async fn odd_paths_lead_both_programs_to_the_same_files() {
    let folder = tempdir().unwrap();
    for name in ["a b", "100%", "a%20b", "表/é"] {
        let path = folder.path().join(name);
        let dataset = Dataset::create(tiltyard::table(&path).await.unwrap(), rows([1])).await.unwrap();
        pylance(&path, "write(2)");
        assert_eq!(ids(dataset.table()).await, [1, 2], "{name}");
    }
}

#[cfg(feature = "aws")]
#[tokio::test]
#[ignore = "needs pylance and moto"]
async fn odd_urls_lead_both_programs_to_the_same_objects() {
    let aws = tiltyard_testkit::Aws::new();
    let options = tiltyard::Options::new().storage_options(aws.storage_options());
    for key in ["a b", "c%20d", "100%", "e%2520f", "表/é", "g+h=i", "slash/"] {
        let dataset = Dataset::create(options.table(aws.url(key)).await.unwrap(), rows([1])).await.unwrap();
        python::run(
            "lance.write_dataset(pa.table({'id': [2]}), args['uri'], mode='append', storage_options=args['options'])",
            json!({ "uri": aws.url(key), "options": aws.storage_options() }),
        );
        assert_eq!(ids(dataset.table()).await, [1, 2], "{key}");
    }
}
