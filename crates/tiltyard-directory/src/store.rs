//! The catalog's names in front of another manifest store, which is the commit point.

use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::{Claim, Error, ManifestStore, ReadClaim, Record, Reservation, Result, TableRef};

use crate::manifest_table::{ManifestTable, Request};

/// Lets through the claims on the catalog's tables. A new table gets its row first, so that every version which
/// the store decides can be found by name. Until there is one, the row is vacant.
#[derive(Debug)]
pub(crate) struct External {
    pub(crate) manifest: ManifestTable,
    pub(crate) store: Arc<dyn ManifestStore>,
}

impl External {
    async fn enrol(&self, claims: &[Claim]) -> Result<()> {
        let enrol = || self.manifest.locate(claims).map(|claims| (Request::Enrol(claims), ()));
        let Some(first) = claims.first() else { return Ok(()) };
        let bounded = self.manifest.on_behalf_of(&first.table.storage);
        // A row that is there may be vacant, and about to be released. The commit makes whoever does that look again.
        let creates = claims.iter().any(|claim| claim.record.version == 1);
        let is_outdated = async {
            let (head, names) = bounded.read_and_recover().await?;
            let has_news =
                self.manifest.locate(claims)?.iter().any(|one| !one.new_root_properties(head.as_ref()).is_empty());
            Ok::<_, Error>(has_news || bounded.must_note_store(head.as_ref()).await? || enrol()?.0.edits_rows(&names))
        };
        if creates || is_outdated.await? {
            bounded.submit_until_granted(|| std::future::ready(enrol())).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl ManifestStore for External {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        self.store.get(table, version).await
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        self.store.latest(table).await
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        self.store.list(table, after, limit).await
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn checks_storage(&self) -> bool {
        self.store.checks_storage()
    }

    fn is_catalog(&self) -> bool {
        true
    }

    fn max_tables(&self) -> usize {
        self.store.max_tables()
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.enrol(claims).await?;
        match claims {
            [] => Ok(Reservation::Reserved),
            [claim] => self.store.create(claim).await,
            all => self.store.create_all(all).await,
        }
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        self.enrol(claims).await?;
        let names = self.manifest.current().await?;
        self.manifest.locate_reads(reads)?.iter().try_for_each(|read| read.check_name(&names))?;
        self.store.create_checked(claims, reads).await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        self.store.finalize(table, staged, placed).await
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        self.store.delete(table, through).await
    }
}
