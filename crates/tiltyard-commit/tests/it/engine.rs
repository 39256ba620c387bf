//! Jobs: staging again, reads, reserved ids, the sweep and the deadline.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::{
    Attempt, CommitHandler, Error, Job, MemoryStore, Operation, Overlap, Plan, Proposal, ReadCheck, Result,
    RetryPolicy, Snapshot, Staging, Storage, StoreHandler, Table, Transaction, commit_together, run,
};
use tiltyard_testkit::{Fault, When};
use tokio::time::Instant;

use crate::kit::*;

/// Appends to the first table a file that is named after the version that it has read of the last.
#[derive(Default)]
struct Copy {
    /// Gets one commit during the first staging.
    meanwhile: Option<Table>,
    reserves: bool,
    once: bool,
}

#[derive(Debug)]
struct SameVersion;

#[async_trait]
impl ReadCheck for SameVersion {
    async fn holds(&self, base: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        Ok(base.map(Snapshot::version) == head.map(Snapshot::version))
    }
}

#[async_trait]
impl Job for Copy {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        if self.reserves {
            assert_eq!(tables[0].reserve_fragment_ids(2).await?, 1..3);
        }
        if let Some(rival) = self.meanwhile.take() {
            append(&rival, "rival").await?;
        }
        let (last, files) = (tables.len() - 1, tables[0].files());
        let name = format!("saw-{}", tables[last].existing()?.version());
        let path = files.storage().path(&format!("data/{name}.lance"))?;
        files.add(path.clone());
        files.storage().write(&path, "rows").await?;
        let transaction = Transaction::new(tables[0].base(), Operation::append(vec![fragment(&name)]));
        let plan = Plan::default().write(0, transaction);
        Ok(if self.reserves { plan } else { plan.read(last, Arc::new(SameVersion)) })
    }

    fn can_stage_again(&self) -> bool {
        !self.once
    }
}

fn staging(client: &Client) -> Staging {
    Staging::new(client.table.clone())
}

fn overlap(error: Error) -> Overlap {
    let Error::Conflict(conflict) = error else { panic!("{error}") };
    conflict.overlap
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_reads_have_changed_is_staged_again_and_its_first_files_go() {
    let ((written, _), (read, _)) = (Client::created().await, Client::created().await);
    let mut job = Copy { meanwhile: Some(read.other().table), ..Copy::default() };
    assert_eq!(run(&mut job, vec![staging(&written), staging(&read)]).await.unwrap().len(), 1);
    assert_eq!(rows(&written).await, ["first", "saw-2"]);
    assert_eq!((files(&written, "data").await.len(), files(&written, "_transactions").await.len()), (2, 2));

    let mut job = Copy { meanwhile: Some(written.other().table), once: true, ..Copy::default() };
    written.commit(overwriting(&written, &written.latest().await.unwrap(), "fresh")).await.unwrap();
    assert_eq!(overlap(run(&mut job, vec![staging(&written)]).await.unwrap_err()), Overlap::Reads);
    assert_eq!(rows(&written).await, ["fresh", "rival"]);
    assert_eq!(files(&written, "data").await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn reserved_ids_go_to_the_plan_whatever_lands_meanwhile() {
    let (client, _) = Client::created().await;
    let mut job = Copy { meanwhile: Some(client.other().table), reserves: true, ..Copy::default() };
    let committed = run(&mut job, vec![staging(&client)]).await.unwrap();
    let ids: Vec<u64> = committed[0].snapshot.manifest().fragments.iter().map(|fragment| fragment.id()).collect();
    assert_eq!(ids, [0, 1, 3]);
    assert_eq!(rows(&client).await, ["first", "saw-1", "rival"]);
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_a_failure_only_if_the_store_says_that_nothing_else_was_sent() {
    let denied = |_: &_| object_store::Error::PermissionDenied { path: "t".into(), source: "403".into() };
    for (fault, is_unknown) in [(Fault::PermissionDenied, false), (Fault::Error(denied), true)] {
        let (client, _) = Client::created().await;
        client.store.inject(manifest_write(), fault);
        let error = run(&mut Copy::default(), vec![staging(&client)]).await.unwrap_err();
        assert_eq!(error.may_have_committed(), is_unknown, "{error}");
        assert_eq!(files(&client, "data").await.len(), 1 + usize::from(is_unknown));
        assert!(error.source().is_some_and(|cause| cause.to_string().contains("t")), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_the_retries_of_requests_too() {
    for when in [When::write().path("_transactions"), manifest_write(), When::read().path("_versions")] {
        let (client, first) = Client::created().await;
        client.store.inject(when, Fault::FailBefore);
        let table =
            client.table.clone().with_retry_policy(RetryPolicy::default().with_deadline(Duration::from_millis(100)));
        let started = Instant::now();
        table.commit(appending(&client, &first, "late")).await.unwrap_err();
        assert!(started.elapsed() < Duration::from_millis(250), "{:?} on a paused clock", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_says_what_overlapped() {
    let (client, first) = Client::created().await;
    client.commit(deleting(&first, 7)).await.unwrap();
    assert_eq!(overlap(client.commit(deleting(&first, 7)).await.unwrap_err()), Overlap::Rows(0));
    client.commit(overwriting(&client, &first, "new")).await.unwrap();
    assert_eq!(overlap(client.commit(appending(&client, &first, "old")).await.unwrap_err()), Overlap::Table);
}

/// Counts the proposals that pass through it, and lets only so many through.
#[derive(Debug)]
struct Quota(StoreHandler, AtomicU32);

#[async_trait]
impl CommitHandler for Quota {
    fn name(&self) -> &str {
        "quota"
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let left = self.1.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
        left.map_err(|_| Error::invalid_input("over the quota"))?;
        self.0.publish(table, proposal).await
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        Some(&self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_sees_every_table_of_a_commit_and_can_refuse_the_whole() {
    let quota = Arc::new(Quota(StoreHandler::new(Arc::new(MemoryStore::default())), AtomicU32::new(5)));
    let bucket = Client::new();
    let tables = ["a", "b"].map(|name| Table::new(bucket.storage().child(name).unwrap()).with_handler(quota.clone()));
    for table in &tables {
        create(table, "first").await.unwrap();
    }
    let append_to_both = async |name| {
        let mut transactions = Vec::new();
        for table in &tables {
            transactions.push((table.clone(), appending(table, &table.latest().await.unwrap(), name)));
        }
        commit_together(transactions).await
    };
    append_to_both("second").await.unwrap();
    assert_says(&append_to_both("third").await.unwrap_err(), &["over the quota"]);
    for table in &tables {
        assert_eq!(rows(table).await, ["first", "second"]);
    }
}
