//! Refuses the commits of handles that have outlived their table.
//!
//! Lance does not notice a drop. It rebases such a commit onto whatever table has the name now, and the request does
//! not say which handle it is from. So this remembers which table each name stood for when handles were given out.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tiltyard_commit::{Error, Name, Result, Snapshot, Subject, Table};

use super::staged::Staged;

#[derive(Default)]
pub(super) struct Handles(Mutex<BTreeMap<Name, Given>>);

#[derive(Clone, Default)]
struct Given {
    /// The highest version that a handle on the present table can be at.
    latest: Option<Snapshot>,
    /// The same of all earlier tables of this name.
    outlived: u64,
}

impl Handles {
    /// A handle on `table` is being given out, or moved.
    pub(super) async fn note(&self, name: &Name, table: &Table) -> Result<()> {
        if let Some(known) = self.given(name).latest {
            match table.latest_after(&known).await {
                Ok(latest) => return Ok(self.advance(name, &latest)),
                Err(error) if is_dropped(&error) => self.retire(name, &known),
                Err(error) => return unless_unreadable(error),
            }
        }
        match table.latest_if_exists().await {
            Ok(latest) => Ok(latest.iter().for_each(|latest| self.advance(name, latest))),
            Err(error) => unless_unreadable(error),
        }
    }

    /// A handle has come to this version.
    pub(super) fn advance(&self, name: &Name, version: &Snapshot) {
        let mut all = self.lock();
        let latest = &mut all.entry(name.clone()).or_default().latest;
        if latest.as_ref().is_none_or(|known| known.version() < version.version()) {
            *latest = Some(version.clone());
        }
    }

    pub(super) async fn check(&self, name: &Name, staged: &Staged) -> Result<()> {
        let Given { latest, outlived } = self.given(name);
        // A manifest that was not rebased shows by itself which table it was built on.
        let may_be_stale =
            staged.read_version.is_some_and(|read| (1..=outlived).contains(&read) && read + 1 < staged.version);
        let is_stale = match latest.filter(|_| staged.version > 1) {
            Some(known) => match staged.table.latest_after(&known).await {
                Err(error) if is_dropped(&error) => true,
                found => found.map(drop).or_else(unless_unreadable).map(|()| false)?,
            },
            None => false,
        };
        if is_stale || may_be_stale {
            return Err(Error::invalid_input(format!(
                "table {name} was dropped and created again, and this handle may be from before: open it again"
            )));
        }
        Ok(())
    }

    fn retire(&self, name: &Name, known: &Snapshot) {
        let mut all = self.lock();
        let given = all.entry(name.clone()).or_default();
        given.outlived = given.outlived.max(given.latest.take().as_ref().unwrap_or(known).version());
    }

    fn given(&self, name: &Name) -> Given {
        self.lock().get(name).cloned().unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Given>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_dropped(error: &Error) -> bool {
    matches!(error, Error::Conflict(_)) || error.is_not_found(Subject::Table)
}

/// Lance can use tables with features that Tiltyard cannot read.
fn unless_unreadable(error: Error) -> Result<()> {
    if matches!(error, Error::Unsupported(_)) { Ok(()) } else { Err(error) }
}
