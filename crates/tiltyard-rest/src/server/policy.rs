//! What callers may change.

use std::fmt::Debug;

use async_trait::async_trait;
use serde::{Serialize, Serializer};
use tiltyard_commit::{Name, OperationKind};

use super::fault::Fault;
use super::{App, Caller, Outcome, Right};
use crate::wire::code;

/// Decides whether a change may be made. It binds only the clients that go through the server.
#[async_trait]
pub trait Policy: Debug + Send + Sync {
    /// Judges what one request would change, before any of it is done. A commit over several tables has one change for
    /// each. A writer that loses a race comes back with the next version, and is judged again.
    async fn review(&self, caller: &Caller, changes: &[Change]) -> Decision;
}

/// A [`Policy`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Decision {
    /// Go ahead.
    Allow,
    /// Change nothing. The caller is told this reason.
    Reject(String),
}

/// What a request would do to one table or namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The table or namespace.
    #[serde(serialize_with = "as_parts")]
    pub name: Name,
    /// What is done to it.
    #[serde(flatten)]
    pub action: Action,
}

/// The kinds of [`Change`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Adds a version.
    #[non_exhaustive]
    Commit {
        /// Its number. Where the server writes the rows, it is 0 until they are committed.
        version: u64,
        /// What its writer's transaction record says that it does, if there is one that can be read.
        operation: Option<OperationKind>,
        /// The id of its transaction.
        transaction_id: Option<String>,
    },
    /// Removes a table's oldest versions.
    #[non_exhaustive]
    DeleteVersions {
        /// The first version that stays.
        before: u64,
    },
    /// Takes a name for a new table.
    DeclareTable,
    /// Names an existing table.
    #[non_exhaustive]
    RegisterTable {
        /// Where it is: a URL, or a path relative to the warehouse.
        location: String,
    },
    /// Gives a table another name.
    #[non_exhaustive]
    RenameTable {
        /// The new name.
        #[serde(serialize_with = "as_parts")]
        to: Name,
    },
    /// Forgets a table's name.
    DeregisterTable,
    /// Removes a table and its files.
    DropTable,
    /// Creates a namespace.
    CreateNamespace,
    /// Removes a namespace.
    DropNamespace,
    /// Tags the whole catalog, whose name is that of the root namespace.
    #[non_exhaustive]
    CreateTag {
        /// The tag's name.
        tag: String,
    },
    /// Removes a tag of the whole catalog.
    #[non_exhaustive]
    DeleteTag {
        /// The tag's name.
        tag: String,
    },
    /// Lets a client tag, branch, clean up or repair a table, which it does in storage by itself.
    Maintain,
    /// Lets a client commit to one of a table's branches, likewise.
    CommitToBranch,
}

impl Action {
    pub(super) fn on(self, name: &Name) -> Change {
        Change { name: name.clone(), action: self }
    }
}

impl Change {
    fn check_grants(&self, caller: &Caller) -> Result<(), Fault> {
        match &self.action {
            Action::Commit { .. } | Action::CommitToBranch | Action::DeclareTable => {
                caller.require(Right::Write, &self.name)
            }
            // The location could be that of any table which has no name at the moment.
            Action::RegisterTable { .. } => caller.require(Right::Administer, &Name::ROOT),
            Action::RenameTable { to } => {
                caller.require(Right::Administer, &self.name).and(caller.require(Right::Administer, to))
            }
            _ => caller.require(Right::Administer, &self.name),
        }
    }
}

fn as_parts<S: Serializer>(name: &Name, serializer: S) -> Result<S::Ok, S::Error> {
    name.parts().serialize(serializer)
}

impl App {
    /// Does `work`, which makes `changes`, if the caller may. Whatever happens is audited.
    pub(super) async fn apply<T>(
        &self,
        caller: &Caller,
        changes: &[Change],
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.permit(caller, changes).await?;
        let result = work.await;
        self.audit(caller, changes, result.as_ref().map(|_| Outcome::Applied));
        result
    }

    pub(super) async fn permit(&self, caller: &Caller, changes: &[Change]) -> Result<(), Fault> {
        self.require_grants(caller, changes)?;
        for policy in &self.policies {
            if let Decision::Reject(reason) = policy.review(caller, changes).await {
                return Err(self.reject(caller, changes, reason));
            }
        }
        Ok(())
    }

    pub(super) fn require_grants(&self, caller: &Caller, changes: &[Change]) -> Result<(), Fault> {
        changes
            .iter()
            .try_for_each(|change| change.check_grants(caller))
            .map_err(|fault| self.reject(caller, changes, fault.message))
    }

    fn reject(&self, caller: &Caller, changes: &[Change], reason: String) -> Fault {
        let fault = Fault { outcome: Outcome::Rejected, ..Fault::new(code::PERMISSION_DENIED, reason) };
        self.audit(caller, changes, Err(&fault));
        fault
    }
}
