//! Every call ends, whatever stops answering. Times are those of a paused clock.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tiltyard_commit::{
    Claim, CommitHandler, ConditionalPut, Env, Error, Heartbeat, ManifestStore, MemoryStore, Record, RenameIfAbsent,
    Reservation, Result, RetryPolicy, StoreHandler, Table, TableRef,
};
use tiltyard_local::LocalStore;
use tiltyard_testkit::{Fault, Gate, Request, When};
use tokio::time::{Instant, sleep};

use crate::kit::{Client, NotingLock, append, appending, assert_says, create, manifest_write, rows};

const DEADLINE: Duration = Duration::from_secs(4);

fn impatient(table: &Table) -> Table {
    table.clone().with_retry_policy(RetryPolicy::default().with_deadline(DEADLINE))
}

/// The result of `call`, which must come within three deadlines.
async fn in_time<T>(call: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE * 3, call).await.expect("the call did not end")
}

/// Only an unknown outcome leaves it open whether "second" is in the table.
async fn assert_true(outcome: &Result<tiltyard_commit::Committed>, healthy: &Table) {
    let landed = rows(healthy).await == ["first", "second"];
    assert!(outcome.as_ref().is_err_and(Error::may_have_committed) || landed == outcome.is_ok(), "{outcome:?}");
    outcome.iter().for_each(|committed| assert_eq!(committed.version, 2));
}

#[tokio::test(start_paused = true)]
async fn from_whichever_request_on_storage_is_silent_the_call_ends_with_a_true_answer() {
    let handlers: [fn() -> Arc<dyn CommitHandler>; 4] = [
        || Arc::new(ConditionalPut),
        || Arc::new(RenameIfAbsent),
        || NotingLock::default().handler(),
        || Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))),
    ];
    let kinds: [fn() -> When<Request>; 3] = [When::any, When::write, When::read];
    let faults: [fn(Gate) -> Fault; 2] = [Fault::Pause, Fault::PauseAfter];
    for handler in handlers {
        let mut unknown = 0;
        for (kind, fault) in kinds.into_iter().flat_map(|kind| faults.map(|fault| (kind, fault))) {
            for answered in 0.. {
                let healthy = Client::new().with_handler(handler());
                create(&healthy, "first").await.unwrap();
                let (client, gate) = (healthy.other(), Gate::new());
                let silence = client.store.inject(kind().skip(answered), fault(gate.clone()));
                let outcome = in_time(append(&impatient(&client), "second")).await;
                gate.open();
                sleep(DEADLINE).await;
                assert_true(&outcome, &healthy).await;
                if let Err(error) = &outcome {
                    assert_says(error, &["gave up waiting for"]);
                    unknown += usize::from(error.may_have_committed());
                }
                if silence.hits() == 0 {
                    break;
                }
            }
        }
        assert!(unknown > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_is_left_when_it_stands_still_and_not_when_it_is_long() {
    let (client, first) = Client::created().await;
    let table = impatient(&client);
    let commits = |prefix: &'static str| {
        join_all((0..12).map(|number| table.commit(appending(&table, &first, &format!("{prefix}{number}")))))
    };
    client.store.set_latency(DEADLINE / 4);
    let started = Instant::now();
    assert!(commits("slow").await.iter().all(Result::is_ok));
    assert!(started.elapsed() > DEADLINE * 2);

    client.store.set_latency(Duration::from_millis(5));
    client.store.inject(manifest_write(), Fault::Pause(Gate::new()));
    let errors: Vec<Error> = in_time(commits("stuck")).await.into_iter().map(Result::unwrap_err).collect();
    assert!(errors[0].may_have_committed());
    assert_says(&errors[11], &["an earlier commit to test://bucket/t"]);
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_stays_held_fails_the_commit() {
    let (client, lock) = (Client::created().await.0, NotingLock::default());
    let _held = lock.0.lock().await;
    let error = in_time(append(&impatient(&client).with_handler(lock.handler()), "second")).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)));
    assert_says(&error, &["the commit lock of test://bucket/t", "4.0 s"]);
}

/// Carries every call out, but answers only so many.
#[derive(Debug)]
struct FallsSilent(Arc<MemoryStore>, AtomicUsize);

impl FallsSilent {
    async fn answer<T>(&self, answer: T) -> T {
        if self.1.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() { answer } else { pending().await }
    }
}

#[async_trait]
impl ManifestStore for FallsSilent {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        self.answer(self.0.get(table, version).await).await
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        self.answer(self.0.latest(table).await).await
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        self.answer(self.0.list(table, after, limit).await).await
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.answer(self.0.create(claim).await).await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        self.answer(self.0.finalize(table, staged, placed).await).await
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        self.answer(self.0.delete(table, through).await).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_manifest_store_that_falls_silent_is_given_up() {
    let mut outcomes = Vec::new();
    for answers in 0..4 {
        let store = Arc::new(MemoryStore::default());
        let healthy = Client::new().with_handler(Arc::new(StoreHandler::new(store.clone())));
        create(&healthy, "first").await.unwrap();
        let handler = StoreHandler::new(Arc::new(FallsSilent(store, answers.into())));
        let outcome = in_time(append(&impatient(&healthy.other()).with_handler(Arc::new(handler)), "second")).await;
        assert_true(&outcome, &healthy).await;
        outcomes.push(outcome.map(drop).map_err(|error| error.may_have_committed()));
    }
    assert_eq!(outcomes, [Err(false), Err(false), Err(true), Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn work_goes_on_while_it_beats_or_has_an_allowance_or_a_step_under_way() {
    let env = Env::default().with_patience(DEADLINE);
    let beating = async || {
        for _ in 0..20 {
            sleep(DEADLINE / 2).await;
            Heartbeat::current().beat();
        }
    };
    env.wait_for(String::new, beating()).await.unwrap();
    let allowed = async |silence| {
        Heartbeat::current().allow(DEADLINE * 5);
        sleep(silence).await;
    };
    env.wait_for(String::new, allowed(DEADLINE * 5)).await.unwrap();
    env.wait_for(String::new, allowed(DEADLINE * 7)).await.unwrap_err();

    sleep(DEADLINE).await;
    let inner = env.wait_for(|| "the step".into(), pending::<()>());
    let stalled = env.wait_for(|| "the whole".into(), inner).await.unwrap().unwrap_err();
    assert_eq!(stalled.to_string(), "gave up waiting for the step: no progress for 4.0 s");
}

#[tokio::test(start_paused = true)]
async fn a_slow_storage_is_used_again_after_a_silence() {
    let (client, _) = Client::created().await;
    let table = impatient(&client);
    let silence = client.store.inject(When::any(), Fault::Pause(Gate::new()));
    table.latest().await.unwrap_err();
    silence.remove();
    client.store.set_latency(DEADLINE * 3 / 4);
    let mut failures = 0;
    while table.latest().await.is_err() {
        failures += 1;
        assert!(failures <= 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_without_a_deadline_keeps_the_patience_of_the_storage() {
    let (client, _) = Client::created().await;
    client.store.inject(When::any(), Fault::Pause(Gate::new()));
    let table = |patience| {
        let storage = client.storage().clone().with_patience(patience);
        Table::new(storage).with_retry_policy(RetryPolicy::default().with_max_attempts(3))
    };
    in_time(table(DEADLINE).latest()).await.unwrap_err();
    assert!(tokio::time::timeout(Duration::from_hours(24), table(Duration::MAX).latest()).await.is_err());
}

/// A call that hangs goes on when the disk comes back, after the commit has ended.
#[tokio::test(flavor = "multi_thread")]
async fn whichever_call_finds_the_disk_hanging_the_answer_is_true() {
    let hang_from = async |step: usize, sync: bool| {
        let folder = tempfile::tempdir().unwrap();
        let table = |store: LocalStore| Table::new(store.storage(folder.path().join("t")).unwrap());
        let healthy = table(LocalStore::new().with_sync(false));
        create(&healthy, "first").await.unwrap();

        let (calls, disk) = (AtomicUsize::new(0), Arc::new(tokio::sync::RwLock::new(())));
        let hung = disk.clone().write_owned().await;
        let store = LocalStore::new().with_sync(sync).with_fault(move |_, _| {
            if calls.fetch_add(1, SeqCst) >= step {
                drop(futures::executor::block_on(disk.read()));
            }
            Ok(())
        });
        let hanging = table(store).with_retry_policy(RetryPolicy::default().with_deadline(Duration::from_secs(2)));
        let outcome = append(&hanging, "second").await;
        drop((hung, hanging));
        sleep(Duration::from_secs(1)).await;
        assert_true(&outcome, &healthy).await;
        outcome.map(drop).map_err(|error| error.may_have_committed())
    };
    let in_mode = |sync| join_all((0..24).map(move |step| hang_from(step, sync)));
    for outcomes in join_all([true, false].map(in_mode)).await {
        assert!([Err(false), Err(true), Ok(())].iter().all(|outcome| outcomes.contains(outcome)), "{outcomes:?}");
    }
}
