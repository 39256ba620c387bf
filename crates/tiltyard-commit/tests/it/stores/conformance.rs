//! What must pass the conformance kit, and the handlers and locks that must not.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::conformance::{Report, Suite};
use tiltyard_commit::{
    CommitHandler, CommitLease, CommitLock, ConditionalPut, DirectoryLock, ManifestStore, MemoryStore, RenameIfAbsent,
    Result, Storage, StoreHandler, UnsafePut,
};
use tiltyard_local::LocalStore;
use tokio::sync::Semaphore;

#[track_caller]
pub(super) fn assert_fails(report: &Report, case: &str) {
    assert!(report.failures().any(|(name, _)| name == case), "{case} should have failed:\n{report}");
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_passes() {
    let store: Arc<dyn ManifestStore> = Arc::new(MemoryStore::default());
    Suite::new().check_store([store]).await.assert_passed();
}

#[test]
fn the_example_store_passes() {
    super::file_store::main().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_safe_handlers_pass() {
    let through_store = StoreHandler::new(Arc::new(MemoryStore::default()));
    let handlers: [Arc<dyn CommitHandler>; 3] =
        [Arc::new(ConditionalPut), Arc::new(RenameIfAbsent), Arc::new(through_store)];
    for handler in handlers {
        Suite::new().check_handler([handler]).await.assert_passed();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_directory_lock_passes() {
    let directory = tempfile::tempdir().unwrap();
    let root = LocalStore::new().with_sync(false).storage(directory.path()).unwrap();
    let lock: Arc<dyn CommitLock> = Arc::new(DirectoryLock);
    Suite::on(root).check_lock([lock]).await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn the_unsafe_handler_is_caught() {
    let report = Suite::new().check_handler([Arc::new(UnsafePut) as Arc<dyn CommitHandler>]).await;
    assert_fails(&report, "racing_proposals_have_one_winner");
    assert_fails(&report, "racing_commits_all_land");
}

/// A lock that only [`CommitLease::release`] frees.
#[derive(Clone, Debug)]
struct Latch(Arc<Semaphore>);

fn latch() -> Arc<dyn CommitLock> {
    Arc::new(Latch(Arc::new(Semaphore::new(1))))
}

#[async_trait]
impl CommitLock for Latch {
    async fn lock(&self, _: &Storage, _: u64) -> Result<Box<dyn CommitLease>> {
        self.0.acquire().await.unwrap().forget();
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl CommitLease for Latch {
    async fn release(self: Box<Self>, _: bool) -> Result<()> {
        self.0.add_permits(1);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_holds_within_one_client_only_is_caught() {
    let report = Suite::new().check_lock([latch(), latch()]).await;
    assert_fails(&report, "a_held_lock_keeps_others_waiting");
    assert_fails(&report, "racing_holders_take_turns");
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_outlives_a_cancelled_commit_is_caught() {
    let report = Suite::new().with_time_limit(Duration::from_secs(9)).check_lock([latch()]).await;
    assert_eq!(report.failures().next(), Some(("a_dropped_lease_comes_free", "it did not end within 9s")));
}

#[tokio::test(start_paused = true)]
async fn a_suite_with_no_client_fails_and_a_skipped_case_shows() {
    let report = Suite::new().without("a_proposal_lands_whole").check_handler([]).await;
    assert!(report.to_string().starts_with("skipped  a_proposal_lands_whole\nFAILED "), "{report}");
}
