//! The clients that remove or rename what others are using.

use std::collections::BTreeSet;

use object_store::path::Path;
use tiltyard_commit::format::names::parse_manifest_name;
use tiltyard_commit::{Error, Name, Result, Snapshot, Subject};

use super::client::Client;
use super::connect::{NAMESPACE, first_name};
use crate::Fault;
use crate::check::{named_files, table_id};
use crate::log::{Drop, life_of};
use crate::scenario::{Backend, Role};

impl Client {
    /// Removes all versions but the highest, and the files that only they name, as fast as the requests go.
    pub(super) async fn clean_as_lance(&self, table: usize) {
        let (scenario, storage) = (&self.world.scenario, self.table(table).storage().clone());
        let root = format!("{}/", storage.root());
        let mut manifests: Vec<(u64, Path, _)> = (self.world.state().below(storage.root()).into_iter())
            .filter_map(|(file, bytes)| Some((parse_manifest_name(file.location.filename()?)?.1, file.location, bytes)))
            .collect();
        manifests.sort_by_key(|(version, ..)| *version);
        let Some((_, _, latest)) = manifests.pop() else { return };
        // It takes an orphan for an old version. A writer protects its files from that only if it knows of the orphan.
        let writers_know = !scenario.backend.has_store()
            && ![Fault::Late, Fault::Echoed].iter().any(|fault| scenario.faults.contains_key(fault));
        let mut files = BTreeSet::new();
        for (_, path, bytes) in &manifests {
            if writers_know && !scenario.has(Role::Cleaner) || self.world.state().was_first_in(path) {
                files.extend(named_files(bytes));
            }
        }
        let files = &files - &named_files(&latest);
        // Nothing protects a new table from a cleanup that is held up across a drop, or takes a stray for the latest.
        if scenario.has(Role::Dropper) {
            let mut state = self.world.state();
            manifests.retain(|(.., bytes)| table_id(bytes) == table_id(&latest));
            return manifests.iter().for_each(|(_, path, _)| state.delete(path));
        }
        let manifests: Vec<Path> = manifests.into_iter().map(|(_, path, _)| path).collect();
        let files: Vec<Path> = files.iter().map(|file| format!("{root}{file}").into()).collect();
        self.call("clean up", table, async {
            storage.delete_all(&manifests).await?;
            storage.delete_all(&files).await
        })
        .await;
    }

    pub(super) async fn drop_table(&self, table: usize) {
        if !self.world.percent(40) {
            return;
        }
        let Ok(seen) = self.latest(table).await else { return self.finish_drop(table, None).await };
        self.think().await;
        let has_no_records = matches!(self.world.scenario.backend, Backend::Put | Backend::Directory | Backend::Rest);
        if has_no_records && self.world.percent(25) {
            // LanceDB removes the folder.
            self.begin_drop(table, None);
            let mut state = self.world.state();
            let root = state.log.roots[table].clone();
            return state.below(&root).iter().for_each(|(file, _)| state.delete(&file.location));
        }
        match (self.catalog(), first_name(&self.world.scenario, table)) {
            (Some(catalog), Ok(name)) => {
                self.begin_drop(table, None);
                if self.call("drop", table, catalog.drop_table(&name)).await.is_none() {
                    self.finish_drop(table, Some(&seen)).await;
                }
            }
            _ => {
                self.begin_drop(table, Some(&seen));
                self.call("drop", table, self.table(table).drop_table_of(&seen)).await;
            }
        }
    }

    /// Drops by path what a drop has left: files, and in a catalog the table that has lost its name.
    pub(super) async fn finish_drop(&self, table: usize, seen: Option<&Snapshot>) {
        let root = self.world.state().log.roots[table].to_string();
        let Some(handle) = self.by_path(&root) else { return };
        if let (Some(catalog), Ok(name)) = (self.catalog(), first_name(&self.world.scenario, table))
            && !catalog.describe_table(&name).await.is_err_and(|error| error.is_not_found(Subject::Table))
        {
            return;
        }
        self.begin_drop(table, seen);
        match seen {
            Some(seen) => self.call("drop", table, handle.drop_table_of(seen)).await,
            None => self.call("drop", table, handle.drop_table()).await,
        };
    }

    fn begin_drop(&self, table: usize, of: Option<&Snapshot>) {
        let mut state = self.world.state();
        let started = state.tick();
        state.log.drops.push(Drop { table, started, life: of.map(life_of) });
    }

    /// Gives a table a name that none has had.
    pub(super) async fn rename(&self, table: usize) {
        let renamed = async {
            let Some(catalog) = self.catalog() else { return Ok(()) };
            let (first, new) = (first_name(&self.world.scenario, table)?, format!("name {}", self.world.tick()));
            let Some((namespace, _)) = first.split_last() else { return Ok(()) };
            let from = if self.world.scenario.nested { self.names_of(table).await?.pop() } else { Some(first) };
            let from = from.ok_or_else(|| Error::internal("the table has no name"))?;
            let to = Name::new(namespace.parts().iter().chain([&new]))?;
            match catalog.rename_table(&from, &to).await {
                // The folder cannot be moved.
                Err(Error::Unsupported(_) | Error::InvalidInput(_)) if !self.world.scenario.nested => return Ok(()),
                renamed => renamed?,
            }
            let names = if self.world.scenario.nested { self.names_of(table).await? } else { Vec::new() };
            let by_folder = self.table(table).storage().root().as_ref().strip_suffix(".lance").map(str::to_owned);
            let given_up = names.iter().filter(|name| **name != to).map(Name::to_string).chain(by_folder).collect();
            self.world.state().log.renames.push((table, given_up));
            Ok(())
        };
        // An earlier rename may land late.
        let renamed = async {
            renamed.await.or_else(|error: Error| error.is_not_found(Subject::Table).then_some(()).ok_or(error))
        };
        self.call("rename", table, renamed).await;
    }

    async fn names_of(&self, table: usize) -> Result<Vec<Name>> {
        let (Some(catalog), mut names) = (self.catalog(), Vec::new()) else { return Ok(Vec::new()) };
        for last in catalog.list_tables(&NAMESPACE.parse()?, None, 100).await?.names {
            let name = Name::new([NAMESPACE, &last])?;
            if catalog.describe_table(&name).await?.location == *self.table(table).storage().url() {
                names.push(name);
            }
        }
        Ok(names)
    }
}
