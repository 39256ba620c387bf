//! From what was observed to what it means.

use super::branch;
use crate::{Attempt, Error, Result};

/// What the answer to a write of the slot means. A synchronous request takes no effect after it has returned.
pub fn attempt(answer: Result<Option<String>>, is_synchronous: bool) -> Result<Attempt> {
    match answer {
        Ok(e_tag) => branch(Ok(Attempt::Landed { e_tag })),
        Err(Error::AlreadyExists { .. }) => branch(Ok(Attempt::Taken)),
        Err(error) if error.is_refusal() || is_synchronous => branch(Err(error)),
        Err(error) => branch(Ok(Attempt::InDoubt(error))),
    }
}

/// Whether a failed write is known to have no effect. A store's client repeats requests by itself, so it takes word
/// that each one sent was refused. A store that gives no word proves nothing.
pub fn had_no_effect(sent: u32, refused: u32, is_synchronous: bool) -> bool {
    is_synchronous || sent > 0 && refused == sent
}

/// Whose manifest a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InSlot {
    Ours,
    Another,
    Nothing,
}

/// How the table's latest version stands to our proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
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
pub fn standing_by_head(head: Head, in_doubt: bool) -> Standing {
    match head {
        Head::Later { descends_from_ours: true } => branch(Standing::Landed),
        Head::Later { descends_from_ours: false } => branch(Standing::Lost),
        Head::Untraceable => branch(Standing::Unknown),
        Head::Ours { on_dropped_table: false } => branch(Standing::Landed),
        Head::Ours { on_dropped_table: true } => branch(Standing::Lost),
        Head::Rival => branch(Standing::Lost),
        Head::Predecessor => branch(Standing::Open),
        Head::Gone if in_doubt => branch(Standing::Unknown),
        Head::Gone => branch(Standing::Lost),
    }
}

/// How the requests for one set of proposals have been answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sent {
    /// The last was turned down.
    pub refused: bool,
    /// The last got no answer.
    pub unanswered: bool,
    /// That or an earlier one may still take effect.
    pub in_doubt: bool,
    /// The commit rests on other tables, and none of its requests can be granted any more, whatever its own slots hold.
    pub shut_out: bool,
}

/// What becomes of a commit to one table or to several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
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

pub fn verdict(standings: &[Standing], sent: Sent) -> Verdict {
    let [landed, lost, open] = [Standing::Landed, Standing::Lost, Standing::Open].map(|one| standings.contains(&one));
    match (landed, lost, open) {
        _ if standings.contains(&Standing::Unknown) => branch(Verdict::Unknown),
        _ if standings.contains(&Standing::Blocked) => branch(Verdict::Partial),
        (_, false, false) => branch(Verdict::Landed),
        // A commit over several tables that the store may have recorded lands even if its slots are taken.
        _ if standings.len() > 1 && (sent.unanswered || sent.refused && sent.in_doubt) => branch(Verdict::Resend),
        (true, true, false) => branch(Verdict::Partial),
        (false, true, false) => branch(Verdict::Lost),
        (false, _, true) if (lost || sent.shut_out) && !sent.refused && !sent.unanswered => branch(Verdict::Lost),
        (false, _, true) if sent.refused && !sent.in_doubt => branch(Verdict::Failed),
        (_, _, true) => branch(Verdict::Resend),
    }
}

/// How many of a commit's idempotency keys and sequence numbers a table has, and the latest version that applied one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Applied {
    None,
    Some(u64),
    All(u64),
    NoTable,
}

/// What the keys say of a commit. Tables are given by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Replay {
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

pub fn replay(tables: &[Applied]) -> Replay {
    let some_keys = tables.iter().enumerate().find_map(|(table, applied)| match *applied {
        Applied::Some(version) => Some(Replay::SomeKeys { table, version }),
        _ => None,
    });
    match (some_keys, tables.iter().position(|applied| *applied == Applied::NoTable)) {
        (Some(some_keys), _) => branch(some_keys),
        _ if !tables.iter().any(|applied| matches!(applied, Applied::All(_))) => branch(Replay::New),
        (None, Some(table)) => branch(Replay::MissingTable(table)),
        _ if tables.contains(&Applied::None) => branch(Replay::SomeTables),
        _ => branch(Replay::AlreadyApplied),
    }
}
