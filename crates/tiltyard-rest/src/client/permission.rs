//! Asks the server before the changes that go straight to storage.

use async_trait::async_trait;
use serde::de::IgnoredAny;
use tiltyard_commit::{Attempt, CommitHandler, Intent, Name, Proposal, Result, Storage, StoreHandler, Subject};

use super::RestCatalog;
use super::transport::Request;

#[derive(Debug)]
pub(super) struct Asking {
    catalog: RestCatalog,
    name: Name,
    handler: StoreHandler,
}

impl Asking {
    pub(super) fn new(catalog: &RestCatalog, name: &Name) -> Self {
        let handler = StoreHandler::new(catalog.store.clone()).named(name.clone());
        Self { catalog: catalog.clone(), name: name.clone(), handler }
    }
}

#[async_trait]
impl CommitHandler for Asking {
    fn name(&self) -> &str {
        self.handler.name()
    }

    async fn admit(&self, _: &Storage, intent: Intent) -> Result<()> {
        let route = match intent {
            Intent::Commit | Intent::Renew => return Ok(()),
            Intent::CommitToBranch => "tiltyard/permit-branch",
            _ => "tiltyard/permit-maintenance",
        };
        match self.catalog.read::<IgnoredAny>(Request::table(&self.name, route)?).await {
            // Other servers have no say in it.
            Err(failure) if !failure.is_missing_route() => Err(failure.about(Subject::Table, &self.name)),
            _ => Ok(()),
        }
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        self.handler.publish(table, proposal).await
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        Some(&self.handler)
    }
}
