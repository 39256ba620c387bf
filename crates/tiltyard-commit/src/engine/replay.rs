//! The terms that can end a commit before it is built: its idempotency keys, and its expected version.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Staging;
use crate::bounded::{join_all, try_join_all};
use crate::protocol::decide::{self, Applied, Replay};
use crate::{CommitOptions, Committed, Conflict, Error, Intent, Overlap, Result, Snapshot, Table, commit_log, keys};

/// A table, the terms of its commit, and a version of it.
pub(super) type Terms<'a> = (&'a Table, &'a CommitOptions, Option<&'a Snapshot>);

async fn applied(tables: &[Terms<'_>]) -> Result<Vec<Applied>> {
    let applied = tables.iter().map(|(table, options, head)| async move {
        let Some(head) = head else { return Ok(Applied::NoTable) };
        table.archive.applied(table.storage(), head.manifest(), options).await
    });
    try_join_all(applied).await
}

/// Whether any of the versions has any of the keys.
pub(super) async fn is_suspected(tables: &[Terms<'_>]) -> Result<bool> {
    Ok(decide::replay(&applied(tables).await?) != Replay::New)
}

/// What a commit to `tables` with the keys and sequence numbers of `options` would answer, if it is already applied.
///
/// Every commit asks this itself. It is for a caller that cannot make its commit any more, as when the columns have
/// changed since.
pub async fn already_applied(tables: &[Table], options: &CommitOptions) -> Result<Option<Vec<Committed>>> {
    let stagings: Vec<_> =
        tables.iter().map(|table| Staging::new(table.clone()).with_options(options.clone())).collect();
    on_latest(&stagings).await
}

/// The result of a job that need not be staged.
pub(super) async fn on_latest(tables: &[Staging]) -> Result<Option<Vec<Committed>>> {
    match &tables[..keyed(tables)] {
        [] => Ok(None),
        written => Ok(ask_latest(written).await?.0),
    }
}

/// Spares a job its work if the keys that its bases have still count: a restore may have rewound them.
pub(super) async fn before_staging(tables: &mut [Staging]) -> Result<Option<Vec<Committed>>> {
    let written = keyed(tables);
    let tables = &mut tables[..written];
    if !join_all(tables.iter().map(base_has_keys)).await.contains(&true) {
        return Ok(None);
    }
    let (answer, heads) = ask_latest(tables).await?;
    tables.iter_mut().zip(heads).for_each(|(staging, head)| staging.move_to(head));
    Ok(answer)
}

/// How many tables are written, if they all have keys, and else 0. Of one without, only the plan can tell.
fn keyed(tables: &[Staging]) -> usize {
    let keyed = tables.iter().take_while(|staging| staging.options.runs_once()).count();
    if tables[keyed..].iter().all(|staging| staging.is_only_read) { keyed } else { 0 }
}

/// An error comes again when the commit looks at the head.
async fn base_has_keys(staging: &Staging) -> bool {
    let (Some(base), storage) = (staging.base(), staging.table.storage()) else { return false };
    // Where requests are dear, the archive is read beside the commit's first ones, which saves a round trip.
    if !storage.capabilities().cheap_requests {
        return keys::recently_applied(base.manifest(), &staging.options).is_ok_and(|found| found != Applied::None);
    }
    let applied = staging.table.archive.applied(storage, base.manifest(), &staging.options).await;
    if matches!(applied, Ok(Applied::None)) {
        staging.lacks_keys.get_or_init(|| base.clone());
    }
    applied.is_ok_and(|found| found != Applied::None)
}

/// What the tables' latest versions say of the keys, and those versions.
async fn ask_latest(tables: &[Staging]) -> Result<(Option<Vec<Committed>>, Vec<Option<Snapshot>>)> {
    try_join_all(tables.iter().map(|staging| staging.table.admit(Intent::Commit))).await?;
    let read = || try_join_all(tables.iter().map(Staging::latest));
    let mut heads = read().await?;
    if tables.len() > 1 {
        heads = read().await?;
    }
    let terms = tables.iter().zip(&heads).map(|(staging, head)| (&staging.table, &staging.options, head.as_ref()));
    Ok((answer(&terms.collect::<Vec<_>>(), None).await?, heads))
}

/// The result of the commit `id`, unless its keys are new. All heads must have been read after any that had the keys.
pub(super) async fn answer(tables: &[Terms<'_>], id: Option<Uuid>) -> Result<Option<Vec<Committed>>> {
    let applied = applied(tables).await?;
    let those = |wanted: fn(&Applied) -> bool| {
        let chosen = tables.iter().zip(&applied).filter(|(_, applied)| wanted(applied));
        chosen.map(|((table, ..), _)| table.storage().to_string()).collect()
    };
    match decide::replay(&applied) {
        Replay::New => Ok(None),
        Replay::SomeKeys { table, version } => {
            let reason = "it applied some of this commit's keys or sequence numbers, but not all";
            Err(Conflict::incompatible(tables[table].0.storage(), version, reason).over(Overlap::IdempotencyKeys))
        }
        Replay::MissingTable(table) => Err(Error::invalid_input(format!(
            "an earlier transaction had this key or sequence number, but there is no table {}: it was not in that \
             transaction, or has been dropped since. Nothing was changed",
            tables[table].0.name().map_or(tables[table].0.storage().to_string(), |name| name.to_string())
        ))),
        Replay::SomeTables => Err(Error::PartiallyApplied {
            applied: those(|applied| matches!(applied, Applied::All(_))),
            missing: those(|applied| *applied == Applied::None),
        }),
        Replay::AlreadyApplied if are_separate_commits(tables, &applied) => Err(Error::invalid_input(
            "the tables have this key from separate commits, so it cannot stand for this transaction. Nothing was changed",
        )),
        Replay::AlreadyApplied => {
            let answers = tables.iter().zip(&applied).map(|((table, _, head), applied)| async move {
                let snapshot = head.ok_or_else(|| table.not_found())?.clone();
                // Its writer may not have got as far as the fsync.
                table.storage().fsync_directory_of(snapshot.path()).await?;
                let version = if let Applied::All(version) = applied { *version } else { snapshot.version() };
                let already_applied = id.and_then(|id| commit_log::version_of(snapshot.manifest(), id)).is_none();
                Ok(Committed { version, snapshot, already_applied })
            });
            try_join_all(answers).await.map(Some)
        }
    }
}

/// Whether the commit logs show that no one commit gave the tables their keys.
fn are_separate_commits(tables: &[Terms<'_>], applied: &[Applied]) -> bool {
    let commits = tables.iter().zip(applied).filter_map(|((_, options, head), applied)| match applied {
        Applied::All(version) if options.sequences.is_empty() => commit_log::entry((*head)?.manifest(), *version),
        _ => None,
    });
    commits.map(|entry| entry.transaction()).collect::<BTreeSet<_>>().len() > 1
}

pub(super) fn check_expected(table: &Table, options: &CommitOptions, head: Option<&Snapshot>) -> Result<()> {
    let latest = head.map_or(0, Snapshot::version);
    let Some(expected) = options.expected_version.filter(|expected| *expected != latest) else { return Ok(()) };
    let reason = format!("the commit expects version {expected}, and the latest is {latest}");
    Err(Conflict::incompatible(table.storage(), latest, reason).over(Overlap::Version))
}
