//! The names of files, and the locations of tables.

use std::sync::Arc;

use object_store::memory::InMemory;
use tiltyard::Options;
use tiltyard_commit::format::names::{parse_manifest_name, parse_staging_name};
use tiltyard_commit::{Name, Storage, Table};

use crate::{as_inputs, block_on};

/// The input is a file name, which also turns up in each directory whose listing Tiltyard interprets.
pub(crate) fn file_name(input: &[u8]) -> bool {
    let Ok(name) = std::str::from_utf8(input) else { return false };
    if let Some((naming, version)) = parse_manifest_name(name) {
        assert_eq!(naming.file_name(version), name, "a version has two spellings");
    }
    if let Some((naming, version)) = parse_staging_name(name) {
        assert!(name.starts_with(&naming.file_name(version)));
    }
    let storage = Storage::memory().child("table").unwrap();
    let Ok(path) = storage.path(name) else { return false };
    assert!(path.prefix_matches(storage.root()) && path.parts().all(|part| part.as_ref() != ".."), "{path} leads out");

    // A listing's names mean something only with a number at their start or an extension of Lance's.
    let may_matter =
        name.trim_start_matches('d').starts_with(|first: char| first.is_ascii_digit()) || name.ends_with(".json");
    if !may_matter {
        return false;
    }
    block_on(async {
        let table = Table::new(storage.clone().with_ordered_listing(input.len().is_multiple_of(2)));
        table.commit(crate::table::creation(&table)).await.unwrap();
        for directory in ["_versions", "_indices", "_refs/tags", "_tiltyard/floors", "_tiltyard/pins"] {
            let path = storage.path(&format!("{directory}/{name}")).unwrap();
            storage.write(&path, r#"{"version":1}"#).await.unwrap();
        }
        crate::table::exercise(&table, None).await;
    });
    true
}

pub(crate) fn file_names() -> Vec<Vec<u8>> {
    as_inputs(&[
        "7.manifest",
        "18446744073709551613.manifest",
        "d9223372036854775809.manifest",
        "18446744073709551613.manifest-0f8fad5b-d9cb-469f-a165-70867728950e",
        "1-0f8fad5b-d9cb-469f-a165-70867728950e",
        "0f8fad5b-d9cb-469f-a165-70867728950e/index.idx",
        "18446744073709551615",
        "caf%C3%A9.json",
        "latest_version_hint.json",
        "0.turn",
    ])
}

/// The input is where a user says that a table is. Every scheme leads to memory, and no request is sent.
pub(crate) fn url(input: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(input) else { return false };
    if let Ok(name) = text.parse::<Name>() {
        assert_eq!(name.to_string().parse::<Name>().unwrap(), name);
    }
    let Ok(storage) = Options::new().object_store(Arc::new(InMemory::new())).storage(text) else { return false };
    assert_eq!((storage.url().password(), storage.url().query()), (None, None), "messages would show a secret");
    if let Ok(child) = storage.child("data") {
        assert!(child.root().prefix_matches(storage.root()));
    }
    true
}

pub(crate) fn urls() -> Vec<Vec<u8>> {
    as_inputs(&[
        "s3://bucket/sales/orders.lance",
        "gs://bucket/with%20space/caf%C3%A9",
        "az://container@account/key/",
        "memory:///table",
        "mystore://host:9000/a/b",
    ])
}
