//! The reads that a serializable commit rests on.

use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::{ReadCheck, Result, Snapshot, Storage, Subject};

use super::client::Client;
use super::writer::KEYS;
use crate::log::Lookup;
use crate::rows::{self, Row};

#[derive(Debug)]
pub(super) struct Premise {
    pub(super) lookup: Lookup,
    pub(super) version: Snapshot,
    storage: Storage,
    found: Vec<Row>,
}

async fn look_up(storage: &Storage, version: &Snapshot, lookup: &Lookup) -> Result<Vec<Row>> {
    let live = rows::scan(storage, &Vec::from_iter(version.manifest().fragments.iter())).await?;
    let mut found: Vec<Row> = live.iter().map(|it| it.row).filter(|row| lookup.keys.contains(&row.key)).collect();
    found.sort_unstable();
    Ok(found)
}

#[async_trait]
impl ReadCheck for Premise {
    async fn holds(&self, _: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        let Some(head) = head else { return Ok(false) };
        match look_up(&self.storage, head, &self.lookup).await {
            Err(error) if error.is_not_found(Subject::File) => Ok(false),
            found => Ok(found? == self.found),
        }
    }
}

impl Client {
    /// Reads some keys of some tables. Without a store, only the table that is `written` can be checked.
    pub(super) async fn premises(&self, written: usize) -> Option<Vec<Arc<Premise>>> {
        let mut premises = Vec::new();
        let tables = if self.world.scenario.backend.has_store() { self.all_tables() } else { vec![written] };
        for table in tables.into_iter().filter(|table| self.world.percent(if *table == written { 30 } else { 80 })) {
            let (version, storage) = (self.latest(table).await.ok()?, self.table(table).storage().clone());
            let (first, count) = self.world.draw(|rng| (rng.between(1, KEYS) as u32, rng.between(1, KEYS) as u32));
            let lookup = Lookup { table, version: version.version(), keys: first..first + count };
            let found = self.call("scan", table, look_up(&storage, &version, &lookup)).await?;
            premises.push(Arc::new(Premise { lookup, version, storage, found }));
        }
        Some(premises)
    }
}
