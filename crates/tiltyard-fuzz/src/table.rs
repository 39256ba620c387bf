//! Manifests and transactions, as another program might have left them in a table.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use tiltyard_commit::format::{Fragment, Index, Manifest, Naming, Schema, pb};
use tiltyard_commit::{
    CleanupPolicy, CommitOptions, ConfigUpdate, Operation, RetryPolicy, RowsByFragment, Snapshot, Storage, Table,
    Transaction,
};

use crate::block_on;

fn fragments(file: &str) -> Vec<Fragment> {
    vec![Fragment::new(vec![pb::DataFile { path: file.into(), fields: vec![0], ..Default::default() }], 10)]
}

fn rows(offset: u32) -> RowsByFragment {
    [(0, [offset].into())].into()
}

pub(crate) fn creation(table: &Table) -> Transaction {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    Transaction::new(None, Operation::create(Schema::new(vec![id], Default::default()), "2.2", fragments("a.lance")))
        .attach(table.storage().data_path("a.lance"), "rows".into())
}

fn options() -> CommitOptions {
    CommitOptions::default().key("job").sequence("stream", 7).property("note", "text")
}

/// The input is the manifest of the table's latest version: as a whole file, and as a message that gets a frame.
pub(crate) fn manifest(input: &[u8]) -> bool {
    let framed = [&(input.len() as u32).to_le_bytes(), input, &[0; 8], &[0, 0, 2, 0], b"LANC"].concat();
    let file = Bytes::from(if input.ends_with(b"LANC") { input.to_vec() } else { framed });
    let Ok(manifest) = Manifest::decode(file.clone()) else { return false };
    if let Ok(encoded) = manifest.encode() {
        assert_eq!(Manifest::decode(encoded.clone()).unwrap().encode().unwrap(), encoded, "encoding is not stable");
    }
    manifest.next_field_id().ok();
    for segment in &manifest.indices {
        segment.coverage().and_then(|coverage| segment.with_coverage(coverage.as_ref())).ok();
    }
    block_on(async {
        let table = Table::new(Storage::memory());
        let first = table.commit(creation(&table)).await.unwrap().snapshot;
        table.storage().write(&table.storage().manifest_path(Naming::V2, manifest.version), file).await.unwrap();
        exercise(&table, Some(&first)).await;
    });
    true
}

/// The input is the transaction of a rival, which a commit has to be rebased over.
pub(crate) fn transaction(input: &[u8]) -> bool {
    // To the commit, all that do not decode are alike.
    if pb::Transaction::decode(input).is_err() && input.len() > 1 {
        return false;
    }
    block_on(async {
        let table = Table::new(Storage::memory());
        let first = table.commit(creation(&table)).await.unwrap().snapshot;
        let mut rival = first.manifest().clone();
        (rival.version, rival.inline_transaction) = (2, Some(Bytes::copy_from_slice(input)));
        let path = table.storage().manifest_path(Naming::V2, 2);
        table.storage().write(&path, rival.encode().unwrap()).await.unwrap();
        exercise(&table, Some(&first)).await;
    });
    pb::Transaction::decode(input).is_ok()
}

/// Reads, commits and cleans up. Any of it may fail.
pub(crate) async fn exercise(table: &Table, stale: Option<&Snapshot>) {
    let table = table.clone().with_retry_policy(RetryPolicy::default().with_max_attempts(2));
    if let Ok(history) = table.history().await {
        history.try_collect::<Vec<_>>().await.ok();
    }
    let latest = table.latest().await.ok();
    if let Some(latest) = &latest {
        table.resolve(Default::default(), latest.version().min(2)).await.ok();
        table.create_tag("kept", latest.version()).await.ok();
    }
    for base in stale.into_iter().chain(&latest) {
        let upsert = Operation::update(rows(base.version() as u32 % 10), fragments("b.lance"), Vec::new());
        table.commit(Transaction::new(Some(base), upsert).with_options(options())).await.ok();
    }
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.ok();
}

/// A second version for each of several operations.
fn second_versions() -> Vec<Manifest> {
    let operations = [
        Operation::append(fragments("c.lance")),
        Operation::delete(rows(3), "id = 3"),
        Operation::update(rows(4), fragments("c.lance"), Vec::new()),
        Operation::rewrite(vec![(vec![0], fragments("c.lance"))]),
        Operation::update_config(ConfigUpdate::default().config("a", Some("b".into()))),
        Operation::restore(1),
    ];
    let second = |operation| async {
        let table = Table::new(Storage::memory());
        let first = table.commit(creation(&table)).await.unwrap().snapshot;
        let options = CommitOptions::default().key("other job").sequence("stream", 3);
        let committed = table.commit(Transaction::new(Some(&first), operation).with_options(options)).await.unwrap();
        committed.snapshot.manifest().clone()
    };
    operations.map(|operation| block_on(second(operation))).into()
}

pub(crate) fn manifests() -> Vec<Vec<u8>> {
    // A Roaring bitmap that holds fragment 0.
    let fragment_bitmap = vec![0x3a, 0x30, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 16, 0, 0, 0, 0, 0];
    let segment = pb::IndexMetadata { name: "by_id".into(), fields: vec![0], fragment_bitmap, ..Default::default() };
    let mut examples = Vec::new();
    for manifest in second_versions() {
        let (mut indexed, mut bare) = (manifest.clone(), manifest);
        indexed.indices.push(Index::from_bytes(segment.encode_to_vec().into()).unwrap());
        bare.inline_transaction = None;
        let bare = bare.encode().unwrap();
        examples.extend([indexed.encode().unwrap().to_vec(), bare[4..bare.len() - 16].to_vec()]);
    }
    examples
}

pub(crate) fn transactions() -> Vec<Vec<u8>> {
    second_versions().into_iter().map(|manifest| manifest.inline_transaction.unwrap().to_vec()).collect()
}
