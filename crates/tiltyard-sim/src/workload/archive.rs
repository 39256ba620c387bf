//! Tags the whole catalog, reads it as of a tag or a time, and restores it.

use std::ops::Range;

use tiltyard_commit::{Catalog, Clock, Error, Past, PastTable, Result, Snapshot, Table};

use super::client::Client;
use super::commit::Terms;
use super::draft::Draft;
use crate::log::{CALL_PROPERTY, Kind, Receipt, Tag, Tick};
use crate::scenario::{Backend, Fault, Role};

/// In the order of the tables' numbers.
type State = Vec<(PastTable, Table, Snapshot)>;

impl Client {
    pub(super) async fn archive(&self) -> Option<()> {
        let catalog = self.catalog()?;
        if self.world.scenario.backend != Backend::DirectoryOnStore && self.world.percent(50) {
            return self.read_by_time(catalog).await;
        }
        let (history, started) = (catalog.history().ok()?, self.world.tick());
        let name = format!("tag-{started}");
        self.call("tag the catalog of", 0, history.create_tag(&name)).await?;
        let (past, made) = (Past::Tag(name.clone()), self.world.tick());
        self.world.sleep(self.world.draw(|rng| rng.long_time()) / 8).await;
        let state =
            self.call("read a tag of the catalog of", 0, self.read_state(catalog, &past, started..made)).await?;
        if self.world.scenario.rewinds {
            Box::pin(self.restore(catalog, &past, &state)).await;
        }
        let until = if self.world.percent(75) { self.world.tick() } else { Tick::MAX };
        let tags =
            state.iter().enumerate().map(|(table, (then, ..))| Tag { table, version: then.version, from: made, until });
        self.world.state().log.tags.extend(tags);
        if until < Tick::MAX {
            self.call("untag the catalog of", 0, history.delete_tag(&name)).await;
        }
        Some(())
    }

    async fn read_by_time(&self, catalog: &dyn Catalog) -> Option<()> {
        let (scenario, time, now) = (&self.world.scenario, self.process.now(), self.world.tick());
        self.world.sleep(self.world.draw(|rng| rng.long_time()) / 32).await;
        // Without clocks that agree, all that is promised is some state that splits no transaction.
        let is_exact = !scenario.faults.contains_key(&Fault::ClockSkew) && !scenario.has(Role::Outsider);
        let read = async {
            match self.read_state(catalog, &Past::Time(time), if is_exact { now..now } else { 0..Tick::MAX }).await {
                Err(Error::NotFound { .. })
                    if !is_exact || scenario.has(Role::Cleaner) || scenario.has(Role::Renamer) =>
                {
                    Ok(())
                }
                state => state.map(drop),
            }
        };
        self.call("read the past of the catalog of", 0, read).await
    }

    async fn read_state(&self, catalog: &dyn Catalog, past: &Past, span: Range<Tick>) -> Result<State> {
        let mut state = catalog.checkout(past, &[]).await?;
        let number = |table: &Table| self.number_of(&table.storage().to_string());
        state.sort_by_key(|(_, table, _)| number(table));
        let versions = Vec::from_iter(state.iter().map(|(.., version)| version.clone()));
        // A clock that lags can give a time at which only some of the tables had been created.
        let tables =
            if span.start == 0 { state.iter().map(|(_, table, _)| number(table)).collect() } else { self.all_tables() };
        self.log_read(span, tables, None, Ok(&versions));
        Ok(state)
    }

    async fn restore(&self, catalog: &dyn Catalog, past: &Past, state: &State) {
        let draft = |(table, (.., then)): (usize, &(_, _, Snapshot))| {
            Draft::new(table, Some(then.clone()), Kind::Restore(then.version()))
        };
        let terms = Terms { way: Some("restoring the catalog"), ..Terms::default() };
        let (call, options) = self.begin(&Vec::from_iter(state.iter().enumerate().map(draft)), &terms);
        self.world.state().log.commits[call].edits.iter_mut().for_each(|edit| edit.is_conditional = true);
        let work = async {
            let restored = catalog.restore(past, &[], options.property(CALL_PROPERTY, call.to_string())).await?;
            let in_order = state.iter().filter_map(|(then, ..)| restored.iter().find(|now| now.was == then.name));
            Ok(in_order
                .map(|now| Receipt { life: String::new(), version: now.version, already_applied: false })
                .collect())
        };
        self.finish::<Receipt>(call, &terms, work).await;
    }
}
