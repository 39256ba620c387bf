//! What each kind of client does.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tiltyard_commit::{
    Catalog, CleanupPolicy, MaintenancePolicy, Operation, SKIP_CHECK_AFTER_PUT, Subject, Transaction,
};

use super::client::Client;
use crate::Bug;
use crate::indices::IndexChange;
use crate::log::{Tag, Tick};
use crate::scenario::Role;

impl Client {
    pub(super) async fn set_up(&self) {
        let roots = self.all_tables().into_iter().map(|table| self.table(table).storage().root().clone()).collect();
        self.world.state().log.roots = roots;
        if self.world.scenario.tables_exist {
            self.append_everywhere().await;
        }
        let (scenario, mut settings) = (&self.world.scenario, None);
        if scenario.has(Role::Maintainer) {
            let keep_last = Some(scenario.keep_last.to_string());
            settings = Some(MaintenancePolicy::keeping(Duration::ZERO).table_metadata("maintain.keep_last", keep_last));
            if let Some(catalog) = self.directory().filter(|_| scenario.tables_exist) {
                self.call("configure the catalog of", 0, catalog.keep_records(Duration::ZERO)).await;
            }
        }
        if scenario.skips_check || self.world.has(Bug::NoCheckAfterPut) {
            settings = Some(settings.unwrap_or_default().config(SKIP_CHECK_AFTER_PUT, Some("true".into())));
        }
        for table in self.all_tables() {
            if let Some(settings) = settings.clone()
                && let Ok(base) = self.latest(table).await
            {
                let transaction = Transaction::new(Some(&base), Operation::update_config(settings));
                self.call("configure", table, self.table(table).commit(transaction)).await;
            }
        }
    }

    /// The work that client `number` has left for the storm.
    pub(super) async fn work(&self, number: usize) {
        if self.process.role.sets_the_pace() {
            join_all((0..self.world.scenario.lanes).map(|_| self.write(number))).await;
            return;
        }
        if self.process.role == Role::Server {
            return Box::pin(self.serve()).await;
        }
        let mut seen = 0;
        loop {
            self.world.until(|state| state.activity > seen || state.writers_are_done()).await;
            self.think().await;
            if self.world.state().writers_are_done() {
                return;
            }
            seen = self.world.state().activity;
            match self.process.role {
                Role::Cleaner => self.clean(self.any_table()).await,
                Role::Compactor if self.world.scenario.partitioned => {
                    _ = self.call("compact", 0, Box::pin(self.compact_partition())).await
                }
                Role::Compactor => self.compact(self.any_table(), None).await,
                Role::Maintainer => self.maintain(self.any_table()).await,
                Role::Tagger => self.tag(self.any_table()).await,
                Role::ForeignCleaner => self.clean_as_lance(self.any_table()).await,
                Role::Dropper => self.drop_table(self.any_table()).await,
                Role::Renamer => self.rename(self.any_table()).await,
                Role::Indexer => {
                    let changes = [
                        IndexChange::Extend,
                        IndexChange::Extend,
                        IndexChange::Replace,
                        IndexChange::Replace,
                        IndexChange::Drop,
                    ];
                    Box::pin(self.index(self.any_table(), self.world.draw(|rng| rng.pick(&changes)))).await;
                }
                Role::Archivist => _ = Box::pin(self.archive()).await,
                Role::Tearer => self.tear(self.any_table()),
                Role::Inquirer => Box::pin(self.inquire(self.any_table())).await,
                Role::Operator => Box::pin(self.repair(self.any_table())).await,
                Role::Reader | Role::Guest | Role::Writer | Role::Outsider | Role::Server | Role::Host => {
                    self.read().await
                }
            }
        }
    }

    /// Calls that must succeed, since faults have stopped.
    pub(super) async fn show_progress(&self) {
        match self.process.role {
            Role::Writer => self.append_everywhere().await,
            Role::Reader | Role::Guest => self.snapshot().await,
            _ => {}
        }
    }

    /// The last calls of a run.
    pub(super) async fn audit(&self) {
        let calls = self.world.state().log.commits.len();
        for call in 0..calls {
            self.resolve(call).await;
        }
        for table in self.all_tables() {
            for version in self.call("list", table, self.table(table).versions()).await.unwrap_or_default() {
                self.checkout(table, version).await;
            }
            self.clean(table).await;
        }
        self.snapshot().await;
    }

    async fn read(&self) {
        if self.world.scenario.tables > 1 && self.world.percent(70) {
            return self.snapshot().await;
        }
        let table = self.any_table();
        if let Ok(latest) = self.latest(table).await {
            self.think().await;
            self.checkout(table, self.recent_version(latest.version())).await;
        }
    }

    pub(super) fn recent_version(&self, latest: u64) -> u64 {
        self.world.draw(|rng| rng.between(latest.saturating_sub(3).max(1), latest))
    }

    async fn clean(&self, table: usize) {
        let age = self.world.draw(|rng| rng.pick(&[0, 0, 0, 200]));
        let policy = CleanupPolicy::older_than(Duration::from_millis(age)).keep_last(self.world.scenario.keep_last);
        self.call("clean up", table, self.table(table).cleanup(policy)).await;
        if let Some(manifest_table) =
            self.catalog().filter(|_| self.world.percent(50)).and_then(|_| self.by_path("__manifest"))
        {
            let pruned = manifest_table.cleanup(policy).map(|answer| match answer {
                Err(error) if error.is_not_found(Subject::Table) => Ok(()),
                answer => answer.map(drop),
            });
            self.call("prune the catalog of", table, pruned).await;
        }
    }

    /// A pass of maintenance by the table's own policy, in the table layer's order.
    async fn maintain(&self, table: usize) {
        let Ok(known) = self.latest(table).await else { return };
        let handle = self.table(table);
        // Boxed, since an unoptimised build copies a future onto the stack at each level that wraps it.
        let pass = Box::pin(async {
            self.compact(table, Some("by a maintainer")).await;
            if !known.manifest().indices.is_empty() {
                self.index(table, IndexChange::Extend).await;
            }
            let head = handle.latest_after(&known).await?;
            if let Some(policy) = MaintenancePolicy::of(&head)?.cleanup.filter(|_| self.world.scenario.tables_exist)
                && handle.is_cleanup_due(&head, policy).await?
            {
                handle.cleanup_after(&head, policy).await?;
            }
            Ok(())
        });
        self.call("clean up", table, handle.as_sole_maintainer(pass)).await;
        if let Some(catalog) = self.directory() {
            self.call("prune the catalog of", table, catalog.clean_up_records()).await;
        }
    }

    /// Tags a version, and mostly removes the tag again after a while.
    async fn tag(&self, table: usize) {
        let Ok(latest) = self.latest(table).await else { return };
        let (handle, version) = (self.table(table), self.recent_version(latest.version()));
        let name = format!("tag-{}", self.world.tick());
        if self.call("tag", table, handle.create_tag(&name, version)).await.is_none() {
            return;
        }
        let tag = {
            let mut state = self.world.state();
            let from = state.tick();
            state.log.tags.push(Tag { table, version, from, until: Tick::MAX });
            state.log.tags.len() - 1
        };
        if self.world.percent(75) {
            self.world.sleep(self.world.draw(|rng| rng.long_time()) / 8).await;
            self.checkout(table, version).await;
            let now = self.world.tick();
            self.world.state().log.tags[tag].until = now;
            self.call("untag", table, handle.delete_tag(&name)).await;
        }
    }
}
