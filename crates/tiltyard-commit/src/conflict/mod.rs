//! Decides whether work done on one version is still right on a later one.
//!
//! The [`matrix`] goes by the kind of each concurrent operation alone. Whatever depends on details is decided by
//! [`compare`], from the two versions themselves, which also works when cleanup has removed those between them.

mod compare;
pub(crate) mod deletions;
pub(crate) mod indices;
mod matrix;

use std::collections::BTreeSet;

use compare::{Clash, Comparison};
use deletions::Deletions;
use matrix::Rule;

use crate::snapshot::Slot;
use crate::table::intervening::{self, Intervening};
use crate::transaction::operation::Change;
use crate::{Conflict, OperationKind, Overlap, Result, Snapshot, Storage};

/// Follows one transaction from its read version to ever later heads.
pub(crate) struct Rebase {
    base: Snapshot,
    /// The latest version that the transaction is known to apply to.
    pub(crate) reached: Snapshot,
    crossed: BTreeSet<OperationKind>,
    crossed_cleaned: bool,
}

impl Rebase {
    pub(crate) fn new(base: Snapshot) -> Self {
        Self { reached: base.clone(), base, crossed: BTreeSet::new(), crossed_cleaned: false }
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
        for (version, rival) in intervening::since(table, self.reached.version(), head).await? {
            let overlap = if rival == Intervening::Cleaned { Overlap::CleanedUp } else { Overlap::Table };
            let (rule, reason) = match rival {
                Intervening::Did(theirs) => {
                    self.crossed.insert(theirs);
                    (matrix::rule(ours, theirs), format!("{ours} cannot be rebased over its {theirs}"))
                }
                Intervening::Cleaned => {
                    self.crossed_cleaned = true;
                    (matrix::rule_after_cleanup(ours), "it was cleaned up before it could be checked".into())
                }
                Intervening::Unreadable => {
                    (Rule::Refuse, "its transaction is missing, damaged or of an unknown kind".into())
                }
            };
            match rule {
                Rule::Rebase => {}
                Rule::Compare => suspects.push(version),
                Rule::Redo => redo = redo.or(Some(Conflict::retryable(table, version, reason).over(overlap))),
                Rule::Refuse => return Err(Conflict::incompatible(table, version, reason).over(overlap)),
            }
        }
        if let Some(conflict) = redo {
            return Err(conflict);
        }

        // Compared even without suspects, so that no wrong record of an operation can lead to wrong rows.
        if let Some(clash) = self.comparison(table, head).clash(change, deletions).await? {
            let (version, Clash { overlap, reason, retryable }) =
                self.blame(table, head, &suspects, clash, change, deletions).await;
            return Err(Conflict { retryable, ..Conflict::retryable(table, version, reason) }.over(overlap));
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
            let slot = Slot { version: *version, ..head.slot() };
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
