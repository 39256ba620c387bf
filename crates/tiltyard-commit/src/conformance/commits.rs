//! Whole commits, through the real engine.

use std::collections::BTreeSet;
use std::sync::Arc;

use tiltyard_format::{Fragment, pb};

use super::bench::{Bench, Case, Checked, FILE_VERSION, WRITERS, cases, ensure, in_slot, race, schema};
use crate::{
    CommitHandler, ManifestStore, Operation, Result, StoreHandler, Table, TableRef, Transaction, commit_together,
    snapshot_together,
};

const APPENDS: usize = 2;

pub(super) const HANDLER_CASES: &[Case<dyn CommitHandler>] = cases![racing_commits_all_land];

pub(super) const STORE_CASES: &[Case<dyn ManifestStore>] =
    cases![racing_appends_all_land, the_next_client_finishes_a_commit, snapshots_split_no_commit];

async fn racing_commits_all_land(bench: Bench<dyn CommitHandler>) -> Checked {
    let storage = bench.table().await?.storage;
    append_at_once((0..WRITERS).map(|turn| Table::new(storage.clone()).with_handler(bench.client(turn))).collect())
        .await
}

async fn racing_appends_all_land(bench: Bench<dyn ManifestStore>) -> Checked {
    let table = bench.table().await?;
    append_at_once((0..WRITERS).map(|turn| open(bench.client(turn), &table)).collect()).await
}

async fn the_next_client_finishes_a_commit(bench: Bench<dyn ManifestStore>) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    for version in 1..=2 {
        let abandoned = store.stage(&table, version).await?;
        store.reserve(&abandoned).await?;
        let seen = open(bench.client(1), &table).latest().await?.version();
        ensure!(seen == version, "a reader saw version {seen} after version {version} was reserved");
        let placed = in_slot(&table.storage, version).await?;
        ensure!(
            placed == Some(abandoned.proposal.payload.into()),
            "the reserved version {version} was not put in place"
        );
    }
    Ok(())
}

async fn snapshots_split_no_commit(bench: Bench<dyn ManifestStore>) -> Checked {
    if bench.client(0).max_tables() < 2 {
        return Ok(());
    }
    let tables = bench.two_tables().await?;
    let handles = |turn| {
        let store = bench.client(turn);
        tables.each_ref().map(|table| open(store.clone(), table))
    };
    commit_together(handles(0).map(|table| (table, creation())).into()).await?;

    let writers = (0..WRITERS / 2).map(handles).map(|tables| async move {
        for _ in 0..APPENDS {
            let snapshots = snapshot_together(&tables).await?;
            let versions: Vec<u64> = snapshots.iter().map(|snapshot| snapshot.version()).collect();
            ensure!(versions.first() == versions.last(), "tables that always commit together were at {versions:?}");
            let appends = snapshots.iter().map(|base| Transaction::new(Some(base), append("both")));
            commit_together(tables.iter().cloned().zip(appends).collect()).await?;
        }
        Ok(())
    });
    race(writers.collect::<Vec<_>>()).await?;
    for table in handles(1) {
        let (found, expected) = (table.latest().await?.manifest().fragments.len(), WRITERS / 2 * APPENDS);
        ensure!(found == expected, "{expected} commits were acknowledged, and a table has {found}");
    }
    Ok(())
}

/// Every writer creates the table unless it exists, and appends. Each acknowledged append must be there once.
async fn append_at_once(writers: Vec<Table>) -> Checked {
    let Some(reader) = writers.first().cloned() else { return Ok(()) };
    let writers = writers.into_iter().enumerate().map(|(writer, table)| async move {
        let mut base = table.commit(creation()).await?.snapshot;
        let mut acknowledged = Vec::new();
        for file in (0..APPENDS).map(|number| format!("{writer}-{number}.lance")) {
            base = table.commit(Transaction::new(Some(&base), append(&file))).await?.snapshot;
            acknowledged.push(file);
        }
        Ok(acknowledged)
    });
    let acknowledged: BTreeSet<String> = race(writers.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
    let mut found = files(&reader).await?;
    found.sort();
    ensure!(found.iter().eq(&acknowledged), "{acknowledged:?} were acknowledged, and the table has {found:?}");
    Ok(())
}

fn open(store: Arc<dyn ManifestStore>, table: &TableRef) -> Table {
    let handler = table.name.iter().cloned().fold(StoreHandler::new(store), StoreHandler::named);
    Table::new(table.storage.clone()).with_handler(Arc::new(handler))
}

fn creation() -> Transaction {
    Transaction::new(None, Operation::create_or_append(schema(), FILE_VERSION, Vec::new()))
}

fn append(path: &str) -> Operation {
    let file = pb::DataFile { path: path.into(), fields: vec![0], ..Default::default() };
    Operation::append(vec![Fragment::new(vec![file], 1)])
}

async fn files(table: &Table) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for fragment in table.latest().await?.manifest().fragments.iter() {
        files.extend(fragment.decode()?.files.into_iter().map(|file| file.path));
    }
    Ok(files)
}
