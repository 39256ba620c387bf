//! Decides what to commit.

use tiltyard_commit::format::Fragment;
use tiltyard_commit::{Snapshot, Subject};

use super::client::Client;
use super::commit::Terms;
use super::draft::Draft;
use crate::Backend;
use crate::columns::{ColumnChange, origins};
use crate::indices::IndexChange;
use crate::log::{Keying, Kind};
use crate::rows::{self, Located};
use crate::scenario::Role;

/// So few that upserts collide.
pub(super) const KEYS: u64 = 6;

impl Client {
    /// One of the tasks that share the steps of writer `number`.
    pub(super) async fn write(&self, number: usize) {
        let scenario = &self.world.scenario;
        loop {
            self.think().await;
            if scenario.dawdles && self.process.role == Role::Outsider {
                self.world.sleep(self.world.draw(|rng| rng.up_to(scenario.latency * 100))).await;
            }
            let Some(left) = self.world.state().steps_left[number].checked_sub(1) else { return };
            self.world.state().steps_left[number] = left;
            let holiday = scenario.holiday.filter(|_| left == scenario.steps / 2);
            let cancel = scenario.cancellations && self.world.percent(15);
            self.step(Terms { holiday, cancel, ..Terms::default() }).await;
            self.world.announce(|state| state.activity += 1);
        }
    }

    async fn step(&self, mut terms: Terms) -> Option<()> {
        let scenario = &self.world.scenario;
        let mut tables = vec![self.any_table()];
        let is_outsider = self.process.role == Role::Outsider;
        if scenario.has(Role::Server) && !is_outsider && self.world.percent(50) {
            self.send_to_server(tables[0], self.some_keys()).await;
            return Some(());
        }
        if scenario.commits_together() && !is_outsider && self.world.percent(50) {
            tables.extend(self.all_tables().into_iter().filter(|other| *other != tables[0]).collect::<Vec<_>>());
            tables.truncate(self.world.draw(|rng| rng.between(2, 3)) as usize);
        }
        let mut only_appends = self.world.percent(if scenario.grouped { 60 } else { 25 });
        if !scenario.rewinds && self.world.percent(if scenario.many_keys { 90 } else { 35 }) {
            terms.keyed = true;
            terms.keying =
                if !scenario.partitioned && self.world.percent(15) { Keying::FragmentSet } else { Keying::Key };
            if let Some((key, keying, earlier)) =
                self.job_to_replay().filter(|(.., tables)| !is_outsider || tables.len() == 1)
            {
                (terms.replays, tables, only_appends) = (Some(key), earlier, true);
                terms.keying = match keying {
                    Keying::FragmentSet => keying,
                    _ if self.world.percent(15) => Keying::KeyAndMore,
                    _ => Keying::Key,
                };
                // A job that is run again may have gained a table.
                if terms.keying == Keying::Key && scenario.widens_replays() && self.world.percent(25) {
                    tables.extend(Some(self.any_table()).filter(|other| !tables.contains(other)));
                }
            }
        }
        if scenario.partitioned {
            let draft =
                self.draft(0, only_appends).await.filter(|it| !matches!(it.kind, Kind::Create | Kind::Delete))?;
            Box::pin(self.commit_to_partitions(draft, terms)).await;
            return Some(());
        }
        if let ([table], true) = (tables.as_slice(), only_appends && terms.keying != Keying::FragmentSet)
            && let Some((opened, group)) = self.groups[*table].get()
        {
            // A handle that has been open for a while appends without looking first.
            let draft = Draft { keys: self.some_keys(), ..Draft::new(*table, Some(opened.clone()), Kind::Append) };
            if scenario.backend == Backend::Rest
                && !is_outsider
                && !scenario.has(Role::Dropper)
                && self.world.percent(50)
            {
                Box::pin(self.append_over_http(draft, terms)).await;
                return Some(());
            } else if scenario.grouped {
                self.append_in_group(group, draft, terms).await;
                return Some(());
            } else if self.world.percent(50) {
                self.commit(vec![draft], terms).await;
                return Some(());
            }
        }
        if scenario.serializable && !is_outsider && self.world.percent(70) {
            terms.premises = self.premises(tables[0]).await?;
        }
        let mut drafts = Vec::new();
        for table in tables {
            drafts.push(self.draft(table, only_appends).await?);
        }
        (terms.exact, terms.redoes) = (self.world.percent(5), self.world.percent(70));
        self.commit(drafts, terms).await;
        Some(())
    }

    /// The key and the tables of an earlier call, by any client. Most are recent, and may still be under way.
    fn job_to_replay(&self) -> Option<(usize, Keying, Vec<usize>)> {
        let mut state = self.world.state();
        let reach = if state.rng.percent(25) { state.log.commits.len() + 1 } else { 6 };
        let back = state.rng.index(reach);
        let earlier = state.log.commits.iter().rev().nth(back)?;
        Some((earlier.key?, earlier.keying, earlier.edits.iter().map(|edit| edit.table).collect()))
    }

    pub(super) async fn append_everywhere(&self) {
        for table in self.all_tables() {
            match self.draft(table, true).await {
                Some(draft) if self.world.scenario.partitioned => {
                    Box::pin(self.commit_to_partitions(draft, Terms::default())).await
                }
                Some(draft) => self.commit(vec![draft], Terms::default()).await,
                None => {}
            }
        }
    }

    async fn draft(&self, table: usize, only_appends: bool) -> Option<Draft> {
        let base = match self.latest(table).await {
            Ok(base) => base,
            Err(error) if error.is_not_found(Subject::Table) => {
                let kind = if only_appends || self.world.percent(50) { Kind::Append } else { Kind::Create };
                return Some(Draft { keys: self.some_keys(), ..Draft::new(table, None, kind) });
            }
            Err(_) => return None,
        };
        self.open_group(table, &base);
        let draft = |kind| Draft::new(table, Some(base.clone()), kind);
        let (lot, rewinds) = (self.world.draw(|rng| rng.between(1, 10)), self.world.scenario.rewinds);
        Some(match lot {
            _ if only_appends => Draft { keys: self.some_keys(), ..draft(Kind::Append) },
            _ if self.world.scenario.alters && self.world.percent(40) => draft(Kind::Alter(self.column_change(&base))),
            1..=3 => {
                let mut doomed = self.scan(table, &base, usize::MAX).await?;
                doomed.retain(|_| self.world.percent(25));
                Draft { doomed, ..draft(Kind::Delete) }
            }
            4..=6 => {
                let key = self.world.draw(|rng| rng.between(1, 2 * KEYS)) as u32;
                let mut doomed = self.scan(table, &base, usize::MAX).await?;
                doomed.retain(|found| found.row.key == key);
                Draft { doomed, keys: vec![key], ..draft(Kind::Upsert) }
            }
            7 if rewinds => Draft { keys: self.some_keys(), ..draft(Kind::Overwrite) },
            8 | 9 if rewinds => draft(Kind::Restore(self.recent_version(base.version()))),
            _ => Draft { keys: self.some_keys(), ..draft(Kind::Append) },
        })
    }

    fn column_change(&self, base: &Snapshot) -> ColumnChange {
        let columns = origins(&base.manifest().schema);
        self.world.draw(|rng| match rng.index(3 + 2 * columns.len()) {
            0 => ColumnChange::AddNulls,
            lot @ 1..3 => ColumnChange::AddComputed { is_required: lot == 2 },
            _ if rng.percent(40) => ColumnChange::Cast(rng.pick(&columns)),
            _ => ColumnChange::Drop(rng.pick(&columns)),
        })
    }

    pub(super) async fn index(&self, table: usize, change: IndexChange) {
        let Ok(base) = self.latest(table).await else { return };
        let terms = Terms { redoes: self.world.percent(70), ..Terms::default() };
        self.commit(vec![Draft::new(table, Some(base), Kind::Index(change))], terms).await;
    }

    /// Rewrites the first few fragments as one.
    pub(super) async fn compact(&self, table: usize, way: Option<&'static str>) {
        let Ok(base) = self.latest(table).await else { return };
        let fragments = self.world.draw(|rng| rng.pick(&[2, 3, 16]));
        if base.manifest().fragments.len() >= 2
            && let Some(doomed) = self.scan(table, &base, fragments).await
        {
            self.commit(
                vec![Draft { doomed, ..Draft::new(table, Some(base), Kind::Compact) }],
                Terms { way, ..Terms::default() },
            )
            .await;
        }
    }

    async fn scan(&self, table: usize, base: &Snapshot, fragments: usize) -> Option<Vec<Located>> {
        let fragments: Vec<Fragment> = base.manifest().fragments.iter().take(fragments).collect();
        self.call("scan", table, rows::scan(self.table(table).storage(), &fragments)).await
    }

    fn some_keys(&self) -> Vec<u32> {
        let (first, count) = self.world.draw(|rng| (rng.between(1, KEYS) as u32, rng.between(1, 3) as u32));
        (first..first + count).collect()
    }
}
