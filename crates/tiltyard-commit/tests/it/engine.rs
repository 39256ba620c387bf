//! Jobs: staging again, reads, reserved ids, the sweep and the deadline.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::{
    Attempt, CommitHandler, CommitOptions, Conflict, Error, Job, MemoryStore, Operation, Overlap, Plan, Proposal,
    ReadCheck, Result, RetryPolicy, Snapshot, Staging, Storage, StoreHandler, Subject, Table, Transaction,
    commit_together, run,
};
use tiltyard_testkit::{Fault, Gate, Op, When};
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

/// A table, its first version, and another table whose reads can be checked with its commits.
async fn on_one_store() -> (Client, Snapshot, Client) {
    let written = Client::new().with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    let table = Table::new(written.storage().child("other").unwrap()).with_handler(written.handler().clone());
    let read = Client { store: written.store.clone(), table };
    create(&read, "first").await.unwrap();
    let first = create(&written, "first").await.unwrap().snapshot;
    (written, first, read)
}

fn staging(client: &Client) -> Staging {
    Staging::new(client.table.clone())
}

fn with_deadline(client: &Client, milliseconds: u64) -> Table {
    client.table.clone().with_retry_policy(RetryPolicy::default().with_deadline(Duration::from_millis(milliseconds)))
}

fn overlap(error: Error) -> Overlap {
    let Error::Conflict(conflict) = error else { panic!("{error}") };
    conflict.overlap
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_reads_have_changed_is_staged_again_and_its_first_files_go() {
    let (written, _, read) = on_one_store().await;
    let mut job = Copy { meanwhile: Some(read.table.clone()), ..Copy::default() };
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
    for when in [When::op(Op::Put).path("_transactions"), When::read().path("_versions")] {
        let (client, first) = Client::created().await;
        client.store.inject(when, Fault::FailBefore);
        let table = with_deadline(&client, 100);
        let started = Instant::now();
        table.commit(appending(&client, &first, "late")).await.unwrap_err();
        assert!(started.elapsed() < Duration::from_millis(250), "{:?} on a paused clock", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_has_been_sent_is_seen_through_after_the_deadline() {
    for is_through_a_store in [false, true] {
        let (mut client, first) = Client::created().await;
        if is_through_a_store {
            client = client.with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
        }
        client.store.inject(manifest_write().once(), Fault::FailBefore);
        assert_eq!(with_deadline(&client, 0).commit(appending(&client, &first, "late")).await.unwrap().version, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_staging_that_ends_after_the_deadline_can_lose_a_race() {
    /// Reads the table, which changes during its first staging.
    struct Slow(Copy, Client, u32);

    #[async_trait]
    impl Job for Slow {
        async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
            tokio::time::sleep(Duration::from_secs(10)).await;
            self.2 += 1;
            if self.2 == 1 {
                return self.0.stage(tables).await;
            }
            let gate = Gate::new();
            self.1.store.inject(manifest_write().once(), Fault::Pause(gate.clone()));
            // It waits for the job's turn for half of its own deadline.
            let rival = with_deadline(&self.1.other(), 200);
            tokio::spawn(async move {
                gate.reached().await;
                append(&rival, "faster").await.unwrap();
                gate.open();
            });
            Ok(Plan::default().write(0, appending(&self.1, tables[0].existing()?, "slow")))
        }
    }

    let (client, _) = Client::created().await;
    let mut job = Slow(Copy { meanwhile: Some(client.other().table), ..Copy::default() }, client.clone(), 0);
    run(&mut job, vec![Staging::new(with_deadline(&client, 3000))]).await.unwrap();
    assert_eq!(rows(&client).await, ["first", "rival", "faster", "slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_met_its_own_copy_under_way_is_in_doubt_when_it_is_then_denied() {
    let (client, _) = Client::created().await;
    let under_way = |_: &_| object_store::Error::AlreadyExists { path: "t".into(), source: "409".into() };
    client.store.inject(manifest_write().once(), Fault::Error(under_way));
    client.store.inject(manifest_write(), Fault::PermissionDenied);
    assert!(run(&mut Copy::default(), vec![staging(&client)]).await.unwrap_err().may_have_committed());
    assert_eq!(files(&client, "data").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_counts_on_the_transaction_or_on_its_staging_and_not_on_a_table_that_is_only_read() {
    let (client, first, read) = on_one_store().await;
    let key = |key: &str| CommitOptions::default().key(key);
    for is_replay in [false, true] {
        let mut job = vec![appending(&client, &first, "keyed").with_options(key("own"))];
        assert_eq!(run(&mut job, vec![staging(&client)]).await.unwrap()[0].already_applied, is_replay);
        let tables = vec![staging(&client).with_options(key("staged")), staging(&read)];
        assert_eq!(run(&mut Copy::default(), tables).await.unwrap()[0].already_applied, is_replay);
        add_versions(&read, 1).await;
    }
    let mut job = vec![appending(&client, &first, "both").with_options(key("one"))];
    assert_says(&run(&mut job, vec![staging(&client).with_options(key("two"))]).await.unwrap_err(), &["options"]);
    assert_eq!(rows(&client).await, ["first", "keyed", "saw-1"]);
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

#[tokio::test(start_paused = true)]
async fn a_missing_file_is_blamed_on_the_cleanup_of_its_own_table() {
    struct Missing(String);
    #[async_trait]
    impl Job for Missing {
        async fn stage(&mut self, _: &mut [Staging]) -> Result<Plan> {
            Err(Error::not_found(Subject::File, &self.0))
        }

        fn retries(&self, _: &Conflict) -> bool {
            false
        }
    }

    let (first, _, second) = on_one_store().await;
    let mut superseded = Vec::new();
    for client in [&first, &second] {
        superseded.push(Staging::new(client.table.clone()).at(Some(client.latest().await.unwrap())));
        append(client, "later").await.unwrap();
    }
    let error = run(&mut Missing(format!("{}/data/gone.lance", second.storage())), superseded).await.unwrap_err();
    assert!(matches!(&error, Error::Conflict(conflict) if conflict.table == second.storage().to_string()), "{error}");
}
