//! The handlers that need nothing but the table's own storage.

use async_trait::async_trait;
use object_store::PutMode;

use super::{CommitHandler, Intent, Proposal, attempt};
use crate::{Attempt, CreateOnly, Error, Result, Storage};

/// Writes the manifest with a conditional put (`If-None-Match`). The default, and what Lance itself does.
///
/// Storage that is not known to honour such requests is probed first, and refused if it does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConditionalPut;

#[async_trait]
impl CommitHandler for ConditionalPut {
    fn name(&self) -> &str {
        "put"
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        match intent {
            Intent::Commit | Intent::Renew => require(table, "create-only writes", table.probe_create_only().await?),
            Intent::Maintain | Intent::Drop | Intent::CommitToBranch => Ok(()),
        }
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        attempt(table, table.create(&proposal.path, proposal.payload.clone()).await)
    }
}

/// Writes the manifest under another name, then renames it if its slot is free. The storage is probed first.
#[derive(Clone, Copy, Debug, Default)]
pub struct RenameIfAbsent;

#[async_trait]
impl CommitHandler for RenameIfAbsent {
    fn name(&self) -> &str {
        "rename"
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        if matches!(intent, Intent::Maintain | Intent::Drop) {
            return Ok(());
        }
        require(table, "renames that must not replace a file", table.probe_rename_if_absent().await?)
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let staged = table.staging_path(proposal.naming, proposal.version);
        table.write(&staged, proposal.payload.clone()).await?;
        let attempt = match table.rename_if_absent(&staged, &proposal.path).await {
            // A repeated request finds its source gone.
            Err(failed) if matches!(failed.error, Error::NotFound { .. }) => Ok(Attempt::InDoubt(failed.error)),
            answer => attempt(table, answer.map(|()| None).map_err(Into::into)),
        };
        if matches!(attempt, Ok(Attempt::Taken) | Err(_)) {
            table.discard(&[staged]).await;
        }
        attempt
    }
}

/// Looks whether the slot is free and then writes it. **Two writers at once can both succeed, and one commit is
/// lost.** It is only for a table that has a single writer, on storage that offers nothing better.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnsafePut;

#[async_trait]
impl CommitHandler for UnsafePut {
    fn name(&self) -> &str {
        "unsafe"
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        if table.head(&proposal.path).await?.is_some() {
            return Ok(Attempt::Taken);
        }
        attempt(
            table,
            table.put_once(&proposal.path, proposal.payload.clone(), PutMode::Overwrite).await.map_err(Into::into),
        )
    }
}

fn require(table: &Storage, requests: &str, behaviour: CreateOnly) -> Result<()> {
    let fault = match behaviour {
        CreateOnly::Honoured => return Ok(()),
        CreateOnly::Ignored => "ignores the condition of",
        CreateOnly::Unsupported => "does not support",
    };
    Err(Error::unsupported(format!(
        "the storage of {table} {fault} {requests}, so two writers could both take one version and a commit would be \
         lost. Let PostgreSQL (--store postgres://...) or DynamoDB (s3+ddb://bucket/key?ddbTableName=T) pick the \
         winner, commit through a REST catalog \
         (--catalog http://...) or supply a CommitLock; or, if there is only ever one writer, pass --commit unsafe"
    )))
}
