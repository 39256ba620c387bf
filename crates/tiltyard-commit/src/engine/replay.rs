//! The terms that can end a commit before it is built: its idempotency keys, and its expected version.

use futures::future::try_join_all;
use uuid::Uuid;

use super::Staging;
use crate::protocol::decide::{self, Applied, Replay};
use crate::{CommitOptions, Committed, Conflict, Error, Intent, Overlap, Result, Snapshot, Table, commit_log};

/// A table, the terms of its commit, and a version of it.
pub(super) type Terms<'a> = (&'a Table, &'a CommitOptions, Option<&'a Snapshot>);

fn applied(tables: &[Terms<'_>]) -> Result<Vec<Applied>> {
    let applied = |(_, options, head): &Terms<'_>| {
        head.map_or(Ok(Applied::NoTable), |head| commit_log::applied(head.manifest(), options))
    };
    tables.iter().map(applied).collect()
}

/// Whether any of the versions has any of the keys.
pub(super) fn is_suspected(tables: &[Terms<'_>]) -> Result<bool> {
    Ok(decide::replay(&applied(tables)?) != Replay::New)
}

/// Spares a job its work if the keys that its bases have still count: a restore may have rewound them.
pub(super) async fn before_staging(tables: &mut [Staging]) -> Result<Option<Vec<Committed>>> {
    fn terms(tables: &[Staging]) -> Vec<Terms<'_>> {
        tables.iter().map(|staging| (&staging.table, &staging.options, staging.base())).collect()
    }
    // Only the plan can tell whether a table without keys is written.
    let lacks_keys = |staging: &Staging| staging.options.keys.is_empty() && staging.options.sequences.is_empty();
    if tables.iter().any(lacks_keys) || !is_suspected(&terms(tables))? {
        return Ok(None);
    }
    try_join_all(tables.iter().map(|staging| staging.table.admit(Intent::Commit))).await?;
    try_join_all(tables.iter_mut().map(Staging::refresh)).await?;
    answer(&terms(tables), None).await
}

/// The result of the commit `id`, unless its keys are new. All heads must have been read after any that had the keys.
pub(super) async fn answer(tables: &[Terms<'_>], id: Option<Uuid>) -> Result<Option<Vec<Committed>>> {
    let applied = applied(tables)?;
    let those = |wanted: fn(&Applied) -> bool| {
        let chosen = tables.iter().zip(&applied).filter(|(_, applied)| wanted(applied));
        chosen.map(|((table, ..), _)| table.storage().to_string()).collect()
    };
    match decide::replay(&applied) {
        Replay::New => Ok(None),
        Replay::SomeKeys { table, version } => {
            let reason = "it applied some of this commit's keys or sequence numbers, but not all";
            Err(Conflict::retryable(tables[table].0.storage(), version, reason).over(Overlap::IdempotencyKeys))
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

pub(super) fn check_expected(table: &Table, options: &CommitOptions, head: Option<&Snapshot>) -> Result<()> {
    let latest = head.map_or(0, Snapshot::version);
    let Some(expected) = options.expected_version.filter(|expected| *expected != latest) else { return Ok(()) };
    let reason = format!("the commit expects version {expected}, and the latest is {latest}");
    Err(Conflict::incompatible(table.storage(), latest, reason).over(Overlap::Version))
}
