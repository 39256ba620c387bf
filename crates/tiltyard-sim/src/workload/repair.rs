//! The program that tears manifests, and the operator who repairs tables, during the storm and after it.

use std::sync::Arc;
use std::time::Duration;

use tiltyard_commit::format::Naming;
use tiltyard_commit::format::names::{parse_manifest_name, parse_staging_name};
use tiltyard_commit::{Snapshot, StoreHandler, Subject, Table};

use super::client::Client;
use super::connect::first_name;
use crate::check::TORN;
use crate::rows;
use crate::scenario::Role;

/// No request is on its way for longer.
const LONGEST_DELAY: Duration = Duration::from_secs(45);

impl Client {
    /// The highest version in storage at this instant, and whether it is torn.
    fn newest(&self, table: usize) -> Option<(u64, bool)> {
        let root = self.table(table).storage().root().clone();
        let files = self.world.state().below(&root);
        let versions = files
            .iter()
            .filter_map(|(file, bytes)| Some((parse_manifest_name(file.location.filename()?)?.1, bytes == TORN)));
        versions.max()
    }

    pub(super) fn tear(&self, table: usize) {
        if let Some((version, false)) = self.newest(table).filter(|_| self.world.percent(25)) {
            let slot = self.table(table).storage().manifest_path(Naming::V2, version + 1);
            self.world.state().put(&slot, TORN.into(), true).ok();
        }
    }

    /// A server gives nobody a table that lacks its part of a transaction.
    fn behind_the_server(&self, table: usize) -> Option<Table> {
        let (catalog, name) = (self.server().and(self.directory())?, first_name(&self.world.scenario, table).ok()?);
        Some(self.table(table).with_handler(Arc::new(StoreHandler::new(catalog.store().clone()).named(name))))
    }

    /// What `verify --repair` does.
    pub(super) async fn repair(&self, table: usize) {
        let handle = self.behind_the_server(table).unwrap_or_else(|| self.table(table));
        let files = self.world.state().below(handle.storage().root());
        let has_staged = files.iter().any(|(file, _)| file.location.filename().and_then(parse_staging_name).is_some());
        self.world.state().log.surrenders.extend(has_staged.then_some(table));
        if let Some(outcome) = self.call("repair", table, handle.repair_transaction()).await
            && has_staged
            && !outcome.is_some_and(|message| message.starts_with("gave up"))
        {
            let surrenders = &mut self.world.state().log.surrenders;
            surrenders.iter().position(|other| *other == table).map(|own| surrenders.remove(own));
        }
        // A repair must not begin while the requests of one that has failed are under way.
        if self.world.state().is_repair_in_doubt {
            self.world.sleep(LONGEST_DELAY).await;
        }
        if let Some((version, true)) = self.newest(table) {
            self.world.state().is_repair_in_doubt = true;
            let is_done = self.call("set aside a version of", table, handle.set_aside(version)).await.is_some();
            self.world.state().is_repair_in_doubt = !is_done;
        }
    }

    /// What the manual tells an operator to do: repair what is blocked, and drop again what a drop has left.
    pub(super) async fn put_right(&self) {
        for table in self.all_tables() {
            self.repair(table).await;
            if self.world.state().log.drops.iter().all(|drop| drop.table != table) {
                continue;
            }
            let handle = self.table(table);
            handle.clear_stale_records().await.ok();
            let seen = handle.latest().await.ok();
            if self.catalog().is_some() || seen.is_none() {
                self.finish_drop(table, seen.as_ref()).await;
            }
            // A manifest that arrived after the drop, and whose writer is dead.
            if let Some(seen) = seen
                && (self.is_recorded_stray(&handle, &seen)
                    || rows::scan(handle.storage(), &Vec::from_iter(seen.manifest().fragments.iter())).await.is_err())
            {
                self.call("drop", table, handle.drop_table_of(&seen)).await;
            }
        }
        if !self.world.scenario.has(Role::Dropper) {
            self.open_every_name().await;
        }
    }

    /// `verify` shows it by its missing transaction. A writer would set it aside, but a store's record of it would stay.
    fn is_recorded_stray(&self, table: &Table, head: &Snapshot) -> bool {
        let transaction =
            table.storage().root().clone().join("_transactions").join(head.manifest().transaction_file.as_str());
        self.world.scenario.backend.has_store() && self.world.state().get(&transaction).is_err()
    }

    async fn open_every_name(&self) -> Option<()> {
        let catalog = self.catalog()?;
        for name in self.call("list the catalog of", 0, catalog.all_names()).await?.1 {
            if async { catalog.table(&name).await?.latest().await }
                .await
                .is_err_and(|it| it.is_not_found(Subject::Table))
            {
                self.world.state().log.dangling_names.push(name.to_string());
            }
        }
        Some(())
    }
}
