//! G8 and progress: every error is true, and there is none once faults have stopped.

use std::ops::Range;
use std::time::Duration;

use tiltyard_commit::{Conflict, Error, Overlap, Subject};

use super::{Evidence, Verdict, require};
use crate::Fault;
use crate::log::{Commit, Edit, Failure, Keying, Kind, Lookup, Read, Tick};
use crate::scenario::Role;

const COMMIT_LOG_LENGTH: usize = 100;
/// Files can be committed for this long after they were written.
const STAGING_LIMIT: Duration = Duration::from_hours(6 * 24);

/// A call that failed.
struct Failed<'a> {
    call: Call,
    span: Range<Tick>,
    tables: Vec<usize>,
    error: &'a Error,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Commit(usize),
    ReadLatest,
    Checkout,
    Other(&'static str),
}

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (call, commit) in evidence.log.commits.iter().enumerate() {
        let Some((ended, Err(error))) = &commit.answer else { continue };
        let tables = commit.edits.iter().map(|edit| edit.table).collect();
        check_any(evidence, &Failed { call: Call::Commit(call), span: commit.started..*ended, tables, error })?;
        check_commit(evidence, call, *ended, error)?;
    }
    for read in &evidence.log.reads {
        let Err(error) = &read.answer else { continue };
        let call = if read.version.is_some() { Call::Checkout } else { Call::ReadLatest };
        check_any(evidence, &Failed { call, span: read.started..read.ended, tables: read.tables.clone(), error })?;
        if let (Some(number), Error::NotFound { .. }) = (read.version, error) {
            require!(may_be_gone(evidence, read, number), HonestErrors, "a reader was wrongly told: {error}");
        }
    }
    for Failure { call, started, ended, table, error } in &evidence.log.errors {
        check_any(evidence, &Failed { call: Call::Other(call), span: *started..*ended, tables: vec![*table], error })?;
    }
    Ok(())
}

/// A version that cleanup has given up may be withheld once it can no longer be told from an orphan.
fn may_be_gone(evidence: &Evidence<'_>, read: &Read, number: u64) -> bool {
    let (table, history) = (read.tables[0], &evidence.tables[read.tables[0]]);
    let mut tags = evidence.log.tags.iter().filter(|tag| (tag.table, tag.version) == (table, number));
    let is_tagged = tags.any(|tag| tag.from < read.started && tag.until > read.ended);
    let is_beyond_the_log = history.after(number).len() >= COMMIT_LOG_LENGTH;
    history.get(number).is_none_or(|version| version.removed < read.ended)
        || is_beyond_the_log && !is_tagged && floor(evidence, table, read.ended) > number
}

/// The highest version below which a cleanup had set out to remove all.
fn floor(evidence: &Evidence<'_>, table: usize, at: Tick) -> u64 {
    let floors = format!("{}/_tiltyard/floors/", evidence.log.roots[table]);
    let changes = evidence.log.changes.iter().take_while(|change| change.at < at);
    changes.filter_map(|change| change.path.as_ref().strip_prefix(&floors)?.parse().ok()).max().unwrap_or(0)
}

fn check_any(evidence: &Evidence<'_>, failed: &Failed<'_>) -> Verdict {
    let Failed { call, span, tables, error } = failed;
    let (scenario, is_commit) = (evidence.scenario, matches!(call, Call::Commit(_)));
    // Without a floor, a creation that came too late looks like another table, which cleanup will not remove.
    if scenario.has(Role::ForeignCleaner)
        && *call == Call::Other("clean up")
        && error.to_string().contains("from version 1,")
    {
        return Ok(());
    }
    let is_cleaned_up = |table: &usize| floor(evidence, *table, span.end) > 1 || scenario.has(Role::ForeignCleaner);
    let may_be_true = match error {
        Error::NotFound { what: Subject::Table, .. } => {
            tables.iter().any(|table| evidence.tables[*table].get(1).is_none_or(|first| first.landed > span.start))
        }
        Error::NotFound { what: Subject::Version | Subject::File, .. } => {
            *call != Call::ReadLatest && tables.iter().any(is_cleaned_up)
        }
        Error::Corrupt(_) => {
            scenario.faults.contains_key(&Fault::Garbled)
                || scenario.displaces()
                || tables.iter().any(|table| evidence.tables[*table].torn_at < span.end)
        }
        Error::PartiallyApplied { .. } => {
            scenario.displaces() || matches!(call, Call::Commit(call) if has_key_in_some_tables(evidence, *call))
        }
        // A server that is given a damaged copy of a staged manifest takes that for what was staged.
        Error::InvalidInput(fault) if fault.contains("is not a manifest of") => {
            scenario.hosts > 0 && scenario.faults.contains_key(&Fault::Garbled)
        }
        Error::InvalidInput(_) => match call {
            Call::Commit(call) => {
                scenario.holiday > Some(STAGING_LIMIT) || is_repeat(evidence, *call, Keying::FragmentSet)
            }
            _ => false,
        },
        // The writer that goes around the store is still at it.
        Error::Conflict(conflict) if *call == Call::Other("repair") => conflict.overlap == Overlap::Version,
        Error::Conflict(_) | Error::AlreadyExists { what: Subject::Table, .. } => is_commit,
        Error::Contended { .. } | Error::OutcomeUnknown { .. } | Error::Denied(_) | Error::Unavailable(_) => true,
        Error::Storage(_) => scenario.faults.contains_key(&Fault::Denied),
        _ => false,
    };
    require!(may_be_true, HonestErrors, "{call:?} was wrongly told: {error}");

    let is_calm = evidence.log.calm_since.is_some_and(|calm| span.start > calm);
    let is_an_answer = error.is_not_found(if *call == Call::Checkout { Subject::Version } else { Subject::Table });
    require!(!is_calm || is_an_answer, Progress, "{call:?} failed after the storm: {error}");
    Ok(())
}

/// Whether the call has this keying, and another with its key has landed.
fn is_repeat(evidence: &Evidence<'_>, call: usize, keying: Keying) -> bool {
    let commits = &evidence.log.commits;
    let mut landed = evidence.tables.iter().flat_map(|history| &history.versions).flat_map(|version| &version.calls);
    commits[call].keying == keying && landed.any(|twin| *twin != call && commits[*twin].key == commits[call].key)
}

/// Whether some of the call's tables have its key, and others never get it.
fn has_key_in_some_tables(evidence: &Evidence<'_>, call: usize) -> bool {
    let commits = &evidence.log.commits;
    let has_key = |edit: &Edit| {
        let mut landed = evidence.tables[edit.table].versions.iter().flat_map(|version| &version.calls);
        landed.any(|twin| commits[*twin].key == commits[call].key)
    };
    commits[call].edits.iter().any(has_key) && !commits[call].edits.iter().all(has_key)
}

fn check_commit(evidence: &Evidence<'_>, call: usize, ended: Tick, error: &Error) -> Verdict {
    let commits = &evidence.log.commits;
    let commit = &commits[call];
    match error {
        Error::Conflict(conflict) if conflict.overlap == Overlap::IdempotencyKeys => {
            let is_real = is_repeat(evidence, call, Keying::KeyAndMore);
            require!(is_real, ExactlyOnce, "call {call} had only keys of one kind, but was told: {error}");
        }
        // It has no read version of its own.
        Error::Conflict(_) if commit.edits.iter().any(|edit| edit.is_conditional) => {}
        Error::Contended { .. } | Error::AlreadyExists { .. } => {
            let later = commit.edits.iter().flat_map(|edit| evidence.tables[edit.table].after(edit.read_version));
            let has_begun = |rival: &usize| commits[*rival].started < ended;
            let read = commit.lookups.iter().flat_map(|lookup| evidence.tables[lookup.table].after(lookup.version));
            let raced =
                later.chain(read).any(|version| version.calls.is_empty() || version.calls.iter().any(has_begun));
            require!(
                raced || commit.edits.iter().any(|edit| evidence.tables[edit.table].torn_at < ended),
                HonestErrors,
                "call {call} had no rival, but was told: {error}"
            );
        }
        Error::Conflict(conflict) if conflict.overlap == Overlap::Reads => {
            let is_real = commit.lookups.iter().any(|lookup| is_outdated(evidence, lookup, conflict));
            require!(is_real, Serializable, "what call {call} read still held, but it was told: {error}");
        }
        Error::Conflict(conflict) => {
            let is_real = commit.edits.iter().any(|edit| has_rival(evidence, commit, edit, conflict));
            require!(is_real, Isolation, "call {call} could have been rebased, but was told: {error}");
        }
        _ => {}
    }
    Ok(())
}

/// Whether the conflict names a version in which the lookup gives other rows, or that cleanup has taken since.
fn is_outdated(evidence: &Evidence<'_>, lookup: &Lookup, conflict: &Conflict) -> bool {
    let history = &evidence.tables[lookup.table];
    let Some((read, rival)) = history.get(lookup.version).zip(history.get(conflict.rival_version)) else {
        return false;
    };
    let [then, now] = [read, rival].map(|version| version.rows.iter().filter(|row| lookup.keys.contains(&row.key)));
    conflict.table.ends_with(evidence.log.roots[lookup.table].as_ref()) && (then.ne(now) || rival.removed != Tick::MAX)
}

/// Whether the conflict names a version after the read version, by which something had landed that can clash.
fn has_rival(evidence: &Evidence<'_>, commit: &Commit, edit: &Edit, conflict: &Conflict) -> bool {
    let history = &evidence.tables[edit.table];
    let rivals = history.after(edit.read_version).iter().filter(|rival| rival.number <= conflict.rival_version);
    let calls = rivals.flat_map(|rival| &rival.calls).map(|call| &evidence.log.commits[*call]);
    let mut edits = calls.flat_map(|rival| &rival.edits).filter(|theirs| theirs.table == edit.table);
    let can_clash = |theirs: &Edit| match (edit.kind, theirs.kind) {
        (Kind::Create | Kind::Overwrite | Kind::Restore(_), _) => false,
        (_, Kind::Overwrite | Kind::Restore(_) | Kind::Alter(_))
        | (Kind::Upsert | Kind::Alter(_) | Kind::Index(_), _) => true,
        (Kind::Append, _) | (_, Kind::Create | Kind::Append) | (Kind::Delete, Kind::Index(_)) => false,
        (Kind::Delete | Kind::Compact, Kind::Delete | Kind::Upsert | Kind::Compact | Kind::Index(_)) => true,
    };
    let later = || history.after(edit.read_version).iter();
    let has_cause = match conflict.overlap {
        // Any of the versions that add and drop columns can be named for what they do together.
        Overlap::Schema => {
            later().flat_map(|it| evidence.edits(edit.table, it)).any(|(_, it)| matches!(it.kind, Kind::Alter(_)))
        }
        Overlap::CleanedUp => {
            edit.kind != Kind::Append
                && later().count() > 0
                && history.get(edit.read_version).is_some_and(|it| it.removed < Tick::MAX)
        }
        _ => history.get(conflict.rival_version).is_some_and(|rival| evidence.is_repair(rival)),
    };
    conflict.table.ends_with(evidence.log.roots[edit.table].as_ref())
        && history.get(conflict.rival_version).is_some()
        && (commit.exact && conflict.rival_version > edit.read_version || has_cause || edits.any(can_clash))
}
