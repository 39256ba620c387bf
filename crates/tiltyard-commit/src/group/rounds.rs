//! Commits a closed group: in one round as a rule, and in more where members must be kept apart.

use std::collections::VecDeque;

use futures::future::try_join_all;

use super::{Appender, MAX_MEMBERS, Member};
use crate::author::AUTHOR;
use crate::protocol::decide::Applied;
use crate::{CommitOptions, Committed, Conflict, Error, Overlap, Result, Snapshot, Staging, Table, engine};

/// Answers every member, and moves `base` along.
pub(super) async fn commit_all<A: Appender>(
    table: &Table,
    appender: &A,
    base: &mut Snapshot,
    members: Vec<Member<A::Rows>>,
) {
    if let Some(current) = appender.read_version() {
        *base = current;
    }
    let mut rounds = into_rounds(members);
    while let Some(mut round) = rounds.pop_front() {
        match commit_round(table, appender, base, &mut round).await {
            Err(Error::InvalidInput(_)) if round.len() > 1 => {
                rounds.push_front(round.split_off(round.len() / 2));
                rounds.push_front(round);
            }
            Ok(Some(committed)) => round.into_iter().for_each(|member| member.answer(Ok(committed.clone()))),
            Ok(None) if round.is_empty() => {}
            Ok(None) => rounds.push_front(round),
            Err(error) => round.into_iter().for_each(|member| member.answer(Err(error.clone()))),
        }
    }
}

/// Cuts the group, in order, wherever a member cannot share a version with those before it.
fn into_rounds<R>(members: Vec<Member<R>>) -> VecDeque<Vec<Member<R>>> {
    let mut rounds: VecDeque<Vec<Member<R>>> = VecDeque::new();
    let mut terms = CommitOptions::default();
    for member in members {
        match rounds.back_mut().filter(|_| can_share(&terms, &member.options)) {
            Some(round) => {
                absorb(&mut terms, &member.options);
                round.push(member);
            }
            None => {
                terms = member.options.clone();
                rounds.push_back(vec![member]);
            }
        }
    }
    rounds
}

/// Two numbers of one application stay apart: a table keeps only the higher, so it could not tell that it had the lower.
fn can_share(ours: &CommitOptions, theirs: &CommitOptions) -> bool {
    // One that names no author is put down to the table's, who would be missing from the list.
    let is_signed = |terms: &CommitOptions| terms.properties.contains_key(AUTHOR);
    let is_plain = |terms: &CommitOptions| {
        terms.tag.is_empty()
            && terms.properties.keys().all(|key| key == AUTHOR)
            && terms.expected_version.is_none()
            && !terms.detached
    };
    is_plain(ours)
        && is_plain(theirs)
        && is_signed(ours) == is_signed(theirs)
        && ours.keys.len() + theirs.keys.len() <= MAX_MEMBERS
        && ours.keys.is_disjoint(&theirs.keys)
        && theirs.sequences.keys().all(|application| !ours.sequences.contains_key(application))
}

fn absorb(terms: &mut CommitOptions, more: &CommitOptions) {
    terms.absorb_keys(more);
    if let Some(author) = more.properties.get(AUTHOR) {
        let authors = terms.properties.entry(AUTHOR.into()).or_insert_with(|| author.clone());
        if !format!(", {authors}, ").contains(&format!(", {author}, ")) {
            *authors = format!("{authors}, {author}");
        }
    }
}

/// The result for the members that are left in `round`. `None` says that some have been answered by their keys, and
/// that the others are yet to be committed.
async fn commit_round<A: Appender>(
    table: &Table,
    appender: &A,
    base: &mut Snapshot,
    round: &mut Vec<Member<A::Rows>>,
) -> Result<Option<Committed>> {
    let (members, mut terms) = (round.len(), round.first().map(|first| first.options.clone()).unwrap_or_default());
    round.iter().for_each(|member| absorb(&mut terms, &member.options));
    let staging = Staging::new(table.clone()).at(Some(base.clone())).with_options(terms.clone());
    let rows: Vec<&A::Rows> = round.iter().map(|member| &member.rows).collect();
    let result = engine::run(&mut appender.job(&rows), vec![staging]).await;
    match result.and_then(|mut all| all.pop().ok_or_else(|| Error::invalid_input("the appender's job wrote nothing"))) {
        Ok(committed) if terms.detached => return Ok(Some(committed)),
        Ok(committed) => {
            appender.committed(&committed.snapshot);
            *base = committed.snapshot.clone();
            // That the table has every key of the round says nothing of members who have none.
            if !committed.already_applied {
                return Ok(Some(committed));
            }
        }
        Err(Error::Conflict(conflict)) if conflict.overlap == Overlap::IdempotencyKeys => {
            *base = table.latest_after(base).await?;
        }
        Err(error) => return Err(error),
    }
    answer_applied(table, base, round).await?;
    // None is answered only if a restore has just rewound the keys.
    if round.len() < members { Ok(None) } else { Err(Error::contended(table.storage(), 1)) }
}

/// Takes out and answers the members whose keys or sequence numbers `head` has. It must have been read just now.
async fn answer_applied<R>(table: &Table, head: &Snapshot, round: &mut Vec<Member<R>>) -> Result<()> {
    let applied = round.iter().map(|member| table.archive.applied(table.storage(), head.manifest(), &member.options));
    let applied = try_join_all(applied.collect::<Vec<_>>()).await?;
    // Its writer may not have got as far as syncing it.
    table.storage().fsync_directory_of(head.path()).await?;
    for (member, applied) in std::mem::take(round).into_iter().zip(applied) {
        match applied {
            Applied::All(version) => {
                member.answer(Ok(Committed { version, snapshot: head.clone(), already_applied: true }))
            }
            Applied::Some(version) => {
                let reason = "it applied some of this append's keys or sequence numbers, but not all";
                member.answer(Err(
                    Conflict::incompatible(table.storage(), version, reason).over(Overlap::IdempotencyKeys)
                ));
            }
            Applied::None | Applied::NoTable => round.push(member),
        }
    }
    Ok(())
}

impl<R> Member<R> {
    fn answer(self, result: Result<Committed>) {
        // A caller that has gone needs no answer.
        self.reply.send(result).ok();
    }
}
