//! G2: what `resolve` told a bystander stays true, even if the attempt was still under way.

use tiltyard_commit::Resolution;

use super::history::Version;
use super::manifest::attempt_in;
use super::{Evidence, Verdict, require};
use crate::log::{Attempt, Inquiry};

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for Inquiry { table, attempt, answer } in &evidence.log.inquiries {
        let has_landed = evidence.tables[*table].versions.iter().any(|version| holds(version, attempt));
        let is_true = match answer {
            Resolution::Committed => has_landed,
            Resolution::NotCommitted => !has_landed || was_made_again(evidence, *table, attempt),
            _ => true,
        };
        require!(is_true, ExactlyOnce, "{attempt:?} of table {table} was wrongly resolved as {answer:?}");
    }
    Ok(())
}

/// Whether the version is the attempt's transaction, or finishes it after it was displaced.
fn holds(version: &Version, attempt: &Attempt) -> bool {
    let (high, low) = attempt.id.as_u64_pair();
    let finishes = |entry: &str| entry.split(':').nth(3) == Some(&format!("{:x}", high ^ low));
    version.transaction_id == attempt.id.to_string() || version.listed("tiltyard.commits").last().is_some_and(finishes)
}

/// Whether its transaction went on to try for a later version.
fn was_made_again(evidence: &Evidence<'_>, table: usize, attempt: &Attempt) -> bool {
    let changes = evidence.log.changes.iter().filter(|change| change.path.prefix_matches(&evidence.log.roots[table]));
    let mut attempts = changes.filter_map(|change| attempt_in(&change.path, change.contents.as_ref()?));
    attempts.any(|later| later.id == attempt.id && later.version > attempt.version)
}
