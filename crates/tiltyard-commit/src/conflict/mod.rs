//! Decides whether work done on one version is still right on a later one.
//!
//! The [`matrix`] judges each rival by its kind of operation alone. Whatever depends on details is judged by
//! [`compare`], from the two versions themselves, which also works when cleanup has removed those between them.

pub(crate) mod compare;
mod matrix;
pub(crate) mod rivals;

use std::collections::BTreeSet;

use compare::{Clash, Comparison};
use matrix::Rule;
use rivals::Rival;

use crate::commit::deletions::Deletions;
use crate::operation::Change;
use crate::{Conflict, OperationKind, Result, Snapshot, Storage, state};

/// Follows one transaction from its read version to ever later heads.
pub(crate) struct Rebase {
    base: Snapshot,
    /// The latest version that the transaction is known to apply to.
    reached: Snapshot,
    crossed: BTreeSet<OperationKind>,
    crossed_cleaned: bool,
}

impl Rebase {
    pub(crate) fn new(base: Snapshot) -> Self {
        Self { reached: base.clone(), base, crossed: BTreeSet::new(), crossed_cleaned: false }
    }

    /// Fails unless `head` descends from the read version, as opposed to belonging to a new table at the same place.
    pub(crate) async fn check_same_table(&self, table: &Storage, head: &Snapshot) -> Result<()> {
        let known = &self.reached;
        let id = state::table_id(known.manifest());
        let same = if head.version() <= known.version() {
            head.is_same_commit(known)
        } else if id.is_some() && id == state::table_id(head.manifest()) {
            true
        } else if let Some(stored) = Snapshot::read(table, known.slot()).await? {
            stored.is_same_commit(known)
        } else {
            shares_data(known, head)? || id.is_none() && known.manifest().fragments.is_empty()
        };
        if same {
            return Ok(());
        }
        let reason = format!("version {} is not in its history: it was dropped and created again", known.version());
        Err(Conflict::incompatible(table, head.version(), reason).into())
    }

    /// Fails with a [`Conflict`] unless `change` applies to `head` as it did to the read version.
    pub(crate) async fn advance(
        &mut self,
        table: &Storage,
        head: &Snapshot,
        change: &Change,
        deletions: &mut Deletions,
    ) -> Result<()> {
        if head.version() == self.reached.version() {
            return Ok(());
        }
        let ours = change.kind();
        let (mut suspects, mut redo) = (Vec::new(), None);
        for (version, rival) in rivals::since(table, self.reached.version(), head).await? {
            let (rule, reason) = match rival {
                Rival::Did(theirs) => {
                    self.crossed.insert(theirs);
                    (matrix::rule(ours, theirs), format!("{ours} cannot be rebased over its {theirs}"))
                }
                Rival::Cleaned => {
                    self.crossed_cleaned = true;
                    (matrix::rule_after_cleanup(ours), "it was cleaned up before it could be checked".into())
                }
                Rival::Unreadable => (Rule::Refuse, "its transaction is missing, damaged or of an unknown kind".into()),
            };
            match rule {
                Rule::Rebase => {}
                Rule::Compare => suspects.push(version),
                Rule::Redo => redo = redo.or(Some(Conflict::retryable(table, version, reason))),
                Rule::Refuse => return Err(Conflict::incompatible(table, version, reason).into()),
            }
        }
        if let Some(conflict) = redo {
            return Err(conflict.into());
        }

        // Compared even without suspects, so that no wrong record of an operation can lead to wrong rows.
        if let Some(clash) = self.comparison(table, head).clash(change, deletions).await? {
            let (version, Clash { reason, retryable }) =
                self.blame(table, head, &suspects, clash, change, deletions).await;
            return Err(Conflict { retryable, ..Conflict::retryable(table, version, reason) }.into());
        }
        self.reached = head.clone();
        Ok(())
    }

    /// Bisects for the first suspect that clashes. If one cannot be read, it settles for a later one.
    async fn blame(
        &self,
        table: &Storage,
        head: &Snapshot,
        suspects: &[u64],
        clash: Clash,
        change: &Change,
        deletions: &mut Deletions,
    ) -> (u64, Clash) {
        let Some((&last, mut earlier)) = suspects.split_last() else { return (head.version(), clash) };
        let mut blamed = (last, clash);
        while let (before, [version, after @ ..]) = earlier.split_at(earlier.len() / 2) {
            let slot = crate::head::Slot { version: *version, ..head.slot() };
            let verdict = match Snapshot::read(table, slot).await {
                Ok(Some(suspect)) => self.comparison(table, &suspect).clash(change, deletions).await.ok().flatten(),
                _ => None,
            };
            match verdict {
                Some(clash) => {
                    (blamed, earlier) = ((*version, Clash { retryable: blamed.1.retryable, ..clash }), before)
                }
                None => earlier = after,
            }
        }
        blamed
    }

    fn comparison<'a>(&'a self, table: &'a Storage, later: &'a Snapshot) -> Comparison<'a> {
        Comparison {
            table,
            base: &self.base,
            later,
            keys_checked: &self.reached,
            crossed: &self.crossed,
            crossed_cleaned: self.crossed_cleaned,
        }
    }
}

fn shares_data(earlier: &Snapshot, later: &Snapshot) -> Result<bool> {
    let earlier = compare::by_id(earlier.manifest(), |_| true);
    for fragment in later.manifest().fragments.iter() {
        if let Some(old) = earlier.get(&fragment.id())
            && compare::share_a_file(old, &fragment)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
