//! Maintenance of a whole catalog.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use tiltyard_commit::{CleanupReport, Error, Name, Result, Subject};
use tiltyard_table::{Dataset, Maintained};

use super::Catalog;

/// A large table must not hold up all the others, nor many fill the memory.
const TABLES_AT_ONCE: usize = 4;

/// What [`Catalog::maintain`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CatalogMaintained {
    /// By table. One that fails keeps no other from being maintained.
    pub tables: BTreeMap<Name, Result<Maintained>>,
    /// What was removed of the catalog's own records.
    pub records: Result<CleanupReport>,
}

impl Catalog {
    /// Has the catalog keep its [log](Self::log), and so its states by time, for `age`. The default is 7 days.
    pub async fn keep_log(&self, age: Duration) -> Result<()> {
        self.backend.keep_records(age).await
    }

    /// [Maintains](Dataset::maintain) every table, each by its own policy, and cleans up the catalog's own records.
    pub async fn maintain(&self) -> Result<CatalogMaintained> {
        let names = self.all_tables().await?;
        let each = |name: Name| {
            async move {
                let done = async { Dataset::open(self.backend.table(&name).await?).await?.maintain().await }.await;
                (name, done)
            }
            .boxed()
        };
        let mut tables: BTreeMap<_, _> = stream::iter(names).map(each).buffer_unordered(TABLES_AT_ONCE).collect().await;
        // It is only declared, or has gone since it was listed.
        tables.retain(|_, done| !done.as_ref().is_err_and(|error: &Error| error.is_not_found(Subject::Table)));
        Ok(CatalogMaintained { tables, records: self.backend.clean_up_records().await.map(Option::unwrap_or_default) })
    }
}
