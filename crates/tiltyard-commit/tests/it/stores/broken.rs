//! The conformance kit catches stores that are wrong in one way each.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::conformance::{Report, Suite};
use tiltyard_commit::{Claim, ManifestStore, Record, Reservation, Result, TableRef};

use super::conformance::assert_fails;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    Overwrites,
    ChecksThenWrites,
    ClaimsOneByOne,
    IgnoresFollows,
    IgnoresLaterRecords,
    KeepsClientsApart,
    KeysByPrefix,
    SortsAsText,
    IgnoresTheLimit,
    FinalizesBlindly,
    NeverFinalizes,
    NeverDeletes,
    DeletesEverything,
}

type Records = BTreeMap<(String, u64), Record>;

#[derive(Debug)]
struct Flawed {
    flaw: Flaw,
    records: Arc<Mutex<Records>>,
}

fn key(table: &TableRef, version: u64) -> (String, u64) {
    (table.storage.url().to_string(), version)
}

impl Flawed {
    fn of(&self, table: &TableRef) -> Vec<Record> {
        let (wanted, _) = key(table, 0);
        let is_wanted = |url: &str| url == wanted || self.flaw == Flaw::KeysByPrefix && url.starts_with(&wanted);
        let records = self.records.lock().unwrap();
        let mut found: Vec<Record> =
            records.iter().filter(|((url, _), _)| is_wanted(url)).map(|(_, record)| record.clone()).collect();
        if self.flaw == Flaw::SortsAsText {
            found.sort_by_key(|record| record.version.to_string());
        }
        found
    }

    fn admits(&self, claim: &Claim) -> bool {
        let has = |version| self.records.lock().unwrap().contains_key(&key(&claim.table, version));
        let is_overtaken = self.of(&claim.table).iter().any(|record| record.version > claim.record.version);
        (self.flaw == Flaw::Overwrites || !has(claim.record.version))
            && (self.flaw == Flaw::IgnoresLaterRecords || claim.follows.is_some() || !is_overtaken)
            && (self.flaw == Flaw::IgnoresFollows || claim.follows.is_none_or(has))
    }
}

/// The tests have one thread, so whatever lies between two waits is atomic.
#[async_trait]
impl ManifestStore for Flawed {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        Ok(self.of(table).into_iter().find(|record| record.version == version))
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        Ok(self.of(table).pop())
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let limit = if self.flaw == Flaw::IgnoresTheLimit { usize::MAX } else { limit };
        Ok(self.of(table).into_iter().filter(|record| record.version > after).take(limit).collect())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        for group in claims.chunks(if self.flaw == Flaw::ClaimsOneByOne { 1 } else { claims.len() }) {
            if !group.iter().all(|claim| self.admits(claim)) {
                return Ok(Reservation::Taken);
            }
            if self.flaw == Flaw::ChecksThenWrites {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let added = group.iter().map(|claim| (key(&claim.table, claim.record.version), claim.record.clone()));
            self.records.lock().unwrap().extend(added);
        }
        Ok(Reservation::Reserved)
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let (mut records, key) = (self.records.lock().unwrap(), key(table, staged.version));
        let is_due = records.get(&key) == Some(staged) && self.flaw != Flaw::NeverFinalizes;
        if is_due || self.flaw == Flaw::FinalizesBlindly {
            records.insert(key, placed.clone());
        }
        Ok(())
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let through = match self.flaw {
            Flaw::NeverDeletes => 0,
            Flaw::DeletesEverything => u64::MAX,
            _ => through,
        };
        let doomed = key(table, 0)..=key(table, through);
        self.records.lock().unwrap().retain(|key, _| !doomed.contains(key));
        Ok(())
    }
}

async fn check(flaw: Flaw) -> Report {
    let shared = Arc::new(Mutex::default());
    let client = || {
        let records = if flaw == Flaw::KeepsClientsApart { Arc::default() } else { shared.clone() };
        Arc::new(Flawed { flaw, records }) as Arc<dyn ManifestStore>
    };
    Suite::new().with_time_limit(Duration::from_secs(10)).check_store([client(), client()]).await
}

#[tokio::test(start_paused = true)]
async fn the_store_passes_without_a_flaw() {
    check(Flaw::None).await.assert_passed();
}

#[tokio::test(start_paused = true)]
async fn every_flaw_is_caught_by_its_case() {
    for (flaw, case) in [
        (Flaw::Overwrites, "a_version_is_created_once"),
        (Flaw::ChecksThenWrites, "racing_claims_have_one_winner"),
        (Flaw::ClaimsOneByOne, "one_taken_version_fails_them_all"),
        (Flaw::IgnoresFollows, "a_cleaned_version_cannot_be_claimed_again"),
        (Flaw::IgnoresLaterRecords, "no_first_record_goes_under_a_later_one"),
        (Flaw::KeepsClientsApart, "every_client_reads_what_one_wrote"),
        (Flaw::KeysByPrefix, "tables_do_not_share_records"),
        (Flaw::SortsAsText, "versions_are_ordered_as_numbers"),
        (Flaw::IgnoresTheLimit, "versions_are_ordered_as_numbers"),
        (Flaw::FinalizesBlindly, "a_late_finalize_changes_nothing"),
        (Flaw::NeverFinalizes, "every_client_reads_what_one_wrote"),
        (Flaw::NeverDeletes, "a_dropped_table_starts_afresh"),
        (Flaw::DeletesEverything, "delete_removes_the_lowest_records"),
    ] {
        assert_fails(&check(flaw).await, case);
    }
}
