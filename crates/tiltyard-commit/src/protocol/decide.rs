//! From what was observed to what it means.

use crate::{Error, Result};

/// How one try at a slot ended.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub enum Attempt {
    /// The slot holds the proposal, durably.
    Landed {
        /// The manifest's ETag, if known. It saves reading the manifest back before the next commit.
        e_tag: Option<String>,
    },
    /// The slot seems to be filled already, possibly by this very proposal.
    Taken,
    /// The request failed, but may have taken effect or may still.
    InDoubt(Error),
}

/// What the answer to a write of the slot means. A synchronous request takes no effect after it has returned.
pub(crate) fn attempt(answer: Result<Option<String>>, is_synchronous: bool) -> Result<Attempt> {
    match answer {
        Ok(e_tag) => Ok(Attempt::Landed { e_tag }),
        Err(Error::AlreadyExists { .. }) => Ok(Attempt::Taken),
        Err(error) if error.is_refusal() || is_synchronous => Err(error),
        Err(error) => Ok(Attempt::InDoubt(error)),
    }
}

/// Whether a failed write is known to have no effect. A store's client repeats requests by itself, so it takes word
/// that each one sent was refused. A store that gives no word proves nothing.
pub(crate) fn had_no_effect(sent: u32, refused: u32, is_synchronous: bool) -> bool {
    is_synchronous || sent > 0 && refused == sent
}

/// Whose manifest a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InSlot {
    Ours,
    Another,
    Nothing,
}

/// How the table's latest version stands to our proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Head {
    Later {
        descends_from_ours: bool,
    },
    /// A later one, and cleanup has removed the versions that would tell what it descends from.
    Untraceable,
    Ours {
        on_dropped_table: bool,
    },
    /// Another commit of the same number.
    Rival,
    /// Still the one that ours was built on.
    Predecessor,
    /// None, or an earlier one of another table.
    Gone,
}

/// Where one table's proposal stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Landed,
    /// It is not in the table and never can be.
    Lost,
    /// Its slot is still the next one.
    Open,
    /// It has passed its commit point, and what a writer that went around the store did keeps it out of the table.
    Blocked,
    Unknown,
}

/// `in_doubt` says that a request of ours may still take effect.
pub(crate) fn standing_by_head(head: Head, in_doubt: bool) -> Standing {
    match head {
        Head::Later { descends_from_ours: true } | Head::Ours { on_dropped_table: false } => Standing::Landed,
        Head::Untraceable => Standing::Unknown,
        Head::Gone if in_doubt => Standing::Unknown,
        Head::Later { .. } | Head::Ours { .. } | Head::Rival | Head::Gone => Standing::Lost,
        Head::Predecessor => Standing::Open,
    }
}

/// How the requests for one set of proposals have been answered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sent {
    /// The last was turned down.
    pub(crate) refused: bool,
    /// The last got no answer.
    pub(crate) unanswered: bool,
    /// That or an earlier one may still take effect.
    pub(crate) in_doubt: bool,
    /// The commit rests on other tables, and none of its requests can be granted any more, whatever its own slots hold.
    pub(crate) shut_out: bool,
}

/// What becomes of a commit to one table or to several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Landed,
    /// Another writer was first: rebase.
    Lost,
    /// An empty slot proves nothing while a request may be on its way. Filling it with the same bytes does.
    Resend,
    Failed,
    /// It is in some tables, and the others need a repair or have been dropped.
    Partial,
    Unknown,
}

pub(crate) fn verdict(standings: &[Standing], sent: Sent) -> Verdict {
    let [landed, lost, open] = [Standing::Landed, Standing::Lost, Standing::Open].map(|one| standings.contains(&one));
    match (landed, lost, open) {
        _ if standings.contains(&Standing::Unknown) => Verdict::Unknown,
        _ if standings.contains(&Standing::Blocked) => Verdict::Partial,
        (_, false, false) => Verdict::Landed,
        // A commit over several tables that the store may have recorded lands even if its slots are taken.
        _ if standings.len() > 1 && (sent.unanswered || sent.refused && sent.in_doubt) => Verdict::Resend,
        (true, true, false) => Verdict::Partial,
        (false, true, false) => Verdict::Lost,
        (false, _, true) if (lost || sent.shut_out) && !sent.refused && !sent.unanswered => Verdict::Lost,
        (false, _, true) if sent.refused && !sent.in_doubt => Verdict::Failed,
        (_, _, true) => Verdict::Resend,
    }
}

/// How many of a commit's idempotency keys and sequence numbers a table has, and the latest version that applied one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Applied {
    None,
    Some(u64),
    All(u64),
    NoTable,
}

/// What the keys say of a commit. Tables are given by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Replay {
    New,
    AlreadyApplied,
    SomeKeys {
        table: usize,
        version: u64,
    },
    /// The commit that had the keys would have left this table with a version.
    MissingTable(usize),
    SomeTables,
}

pub(crate) fn replay(tables: &[Applied]) -> Replay {
    let some_keys = tables.iter().enumerate().find_map(|(table, applied)| match *applied {
        Applied::Some(version) => Some(Replay::SomeKeys { table, version }),
        _ => None,
    });
    match (some_keys, tables.iter().position(|applied| *applied == Applied::NoTable)) {
        (Some(some_keys), _) => some_keys,
        _ if !tables.iter().any(|applied| matches!(applied, Applied::All(_))) => Replay::New,
        (None, Some(table)) => Replay::MissingTable(table),
        _ if tables.contains(&Applied::None) => Replay::SomeTables,
        _ => Replay::AlreadyApplied,
    }
}
