//! Finds the state of a time.
//!
//! The time picks one version of `__manifest`. A table's version is then the one before the first that a later version
//! has decided, so no clock can split a transaction. Only what went around the catalog is placed by its own time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use tiltyard_commit::{Catalog, Error, Name, Past, PastTable, Result, Snapshot, Subject, Table};

use super::{Known, choose, not_yet};
use crate::manifest_table::{Decided, Move, time_of};
use crate::rows::{self, TABLE};
use crate::{DirectoryCatalog, naming, side_by_side};

/// What has become of a table since some version of `__manifest`.
#[derive(Clone)]
struct Fate {
    /// `None` if it has left the catalog.
    location: Option<String>,
    first_decided: Option<u64>,
}

/// By the location that it had then. A table that is not in it has stayed as it was.
#[derive(Default)]
struct Fates(BTreeMap<String, Fate>);

impl Fates {
    fn of(&self, location: &str) -> Fate {
        self.0.get(location).cloned().unwrap_or_else(|| Fate { location: Some(location.into()), first_decided: None })
    }
}

struct Then {
    location: String,
    /// Otherwise it was a plain folder, or not there yet.
    had_row: bool,
    fate: Fate,
}

impl DirectoryCatalog {
    pub(super) async fn state_at(&self, time: SystemTime, wanted: &[Name]) -> Result<Vec<PastTable>> {
        let (past, (head, names)) = (Past::Time(time), self.manifest.read().await?);
        let then = match &head {
            Some(head) => self.manifest.table.last_version_where(head.clone(), |it| time_of(it) <= time).await?,
            None => None,
        };
        let found = async {
            let fates = self.fates(head.as_ref(), then.as_ref().map_or(0, Snapshot::version)).await?;
            Ok((self.candidates(then.as_ref(), &fates).await?, fates))
        };
        let (candidates, fates) = found.await.map_err(|error| blame_cleanup(error, "the catalog's log", &past))?;
        let mut known = Vec::new();
        for (name, location, had_row) in candidates {
            let fate = fates.of(&location);
            let plain = |location: &str| Name::new([naming::name_by_folder(location)?]).ok();
            let now = fate.location.as_deref().and_then(|location| names.name_at(location).or_else(|| plain(location)));
            // The folder of a table that the catalog has made since.
            if had_row || fate.first_decided != Some(1) {
                known.push(Known { name, now, facts: Then { location, had_row, fate } });
            }
        }
        let chosen = choose(&known, wanted, &past)?;
        let heads = side_by_side(chosen.iter().map(|table| self.open_now(table, head.as_ref(), &past)).collect()).await;
        // Read after the heads, so that it has every commit that they have.
        let meanwhile = self.fates(self.manifest.head().await?.as_ref(), head.map_or(0, |head| head.version())).await?;

        let versions = chosen.iter().zip(heads).map(|(table, opened)| async {
            let Then { had_row, fate, .. } = &table.facts;
            let later = fate.location.as_deref().map(|location| meanwhile.of(location));
            if later.as_ref().is_some_and(|later| later.location != fate.location) {
                return Err(PastTable::renamed(&past));
            }
            let first = fate.first_decided.or(later.and_then(|later| later.first_decided));
            match (opened?, &table.now) {
                // It was only declared.
                _ if first == Some(1) && fate.location.is_some() => Ok(None),
                (Some((handle, head)), Some(now)) => {
                    let highest = match first.filter(|first| *first <= head.version()) {
                        Some(first) => handle.checkout(first.saturating_sub(1)).await?,
                        None => head,
                    };
                    let version = self.version_at(&handle, highest, &table.facts, then.as_ref(), time).await?;
                    Ok(version.map(|version| PastTable::new(table.name.clone(), now.clone(), &version)))
                }
                _ if *had_row && self.had_versions(&table.facts, then.as_ref()).await? => {
                    Err(PastTable::dropped(&table.name, &past))
                }
                // A plain folder that transactions have written to since.
                _ if !had_row && first.is_some() => Err(PastTable::dropped(&table.name, &past)),
                _ => Ok(None),
            }
        });
        let mut state = Vec::new();
        for (table, version) in chosen.iter().zip(side_by_side(versions.collect()).await) {
            match version.map_err(|error| blame_cleanup(error, &table.name.to_string(), &past))? {
                None if !wanted.is_empty() => return Err(not_yet(&table.name, &past)),
                version => state.extend(version),
            }
        }
        if state.is_empty() && then.is_none() {
            return Err(Error::not_found(
                Subject::Version,
                format_args!("of the catalog at {past} (it was made later)"),
            ));
        }
        Ok(state)
    }

    /// The tables with a row in `then`, and the plain folders since that have none there: name, location, and which.
    async fn candidates(&self, then: Option<&Snapshot>, fates: &Fates) -> Result<Vec<(Name, String, bool)>> {
        let names = match then {
            Some(then) => self.manifest.names_in(then).await?,
            None => Default::default(),
        };
        let targets: BTreeSet<String> = Move::all(then).map(|begun| begun.target).collect();
        let rows = names.rows().filter(|row| row.kind == TABLE);
        let rows = rows.filter_map(|row| Some((names.name_of(row)?, row.location.clone()?, true)));
        let mut all: Vec<_> = rows.filter(|(_, location, _)| !targets.contains(location)).collect();
        let today = self.manifest.plain_folders().await?;
        for folder in today.into_iter().chain(fates.0.keys().cloned()).collect::<BTreeSet<_>>() {
            let name = naming::name_by_folder(&folder).and_then(|name| Name::new([name]).ok());
            all.extend(name.filter(|_| crate::lookup::may_be_plain(&names, &folder)).map(|name| (name, folder, false)));
        }
        all.sort();
        Ok(all)
    }

    /// Follows the pages from `head` back to the one after version `then`.
    async fn fates(&self, head: Option<&Snapshot>, then: u64) -> Result<Fates> {
        let (mut fates, mut next) = (Fates::default(), head.filter(|head| head.version() > then).cloned());
        while let Some(version) = next.take() {
            let page = self.manifest.page_of(&version).await?;
            for (source, target) in page.left() {
                let gone = Fate { location: None, first_decided: None };
                let fate = target.as_ref().map_or(gone, |target| fates.of(target));
                let not_there_yet = Fate { location: None, first_decided: Some(1) };
                fates.0.extend(target.clone().map(|target| (target, not_there_yet)));
                fates.0.insert(source.clone(), fate);
            }
            let (reached, decided): (_, Vec<_>) = match page.since >= then {
                true => (page.since, page.summary.iter().collect()),
                false => (version.version() - 1, page.decided().collect()),
            };
            for (location, decided) in decided {
                fates.0.insert(location.clone(), Fate { first_decided: Some(decided.first), ..fates.of(location) });
            }
            if reached > then {
                next = Some(self.manifest.table.checkout(reached).await?);
            }
        }
        Ok(fates)
    }

    /// The last of the versions of the table at `location` that were decided up to `then`, as far back as the log goes.
    async fn last_decided(&self, location: &str, then: Option<&Snapshot>) -> Result<Option<Decided>> {
        let (mut location, mut next) = (location.to_owned(), then.cloned());
        while let Some(version) = next {
            let page = self.manifest.page_of(&version).await?;
            match page.left().find(|(source, target)| *source == location || target.as_ref() == Some(&location)) {
                Some((source, _)) if *source == location => break,
                Some((source, _)) => location.clone_from(source),
                None => {}
            }
            if let Some(decided) = page.summary.get(&location) {
                return Ok(Some(*decided));
            }
            next = self.manifest.earlier(page.since).await?;
        }
        Ok(None)
    }

    /// Whether a table that has none now had any then, as opposed to being only declared.
    async fn had_versions(&self, table: &Then, then: Option<&Snapshot>) -> Result<bool> {
        let has_left = table.fate.location.is_none() && table.fate.first_decided != Some(1);
        Ok(has_left || self.last_decided(&table.location, then).await?.is_some())
    }

    /// `names_from` is the version of `__manifest` that gave the table's present name.
    async fn open_now(
        &self,
        table: &Known<Then>,
        names_from: Option<&Snapshot>,
        past: &Past,
    ) -> Result<Option<(Table, Snapshot)>> {
        let Some(now) = &table.now else { return Ok(None) };
        let location = table.facts.fate.location.as_ref();
        let is_named_so = match self.table(now).await {
            Ok(handle) if Some(&self.manifest.places.location(handle.storage())?) == location => {
                match handle.latest_if_exists().await? {
                    Some(head) => return Ok(Some((handle, head))),
                    None => true,
                }
            }
            Err(error) if !error.is_not_found(Subject::Table) => return Err(error),
            _ => false,
        };
        // The log shows neither a move that has not ended, nor the rename of a table that keeps its folder.
        let latest = self.manifest.head().await?;
        let is_moving = Move::all(latest.as_ref()).any(|begun| Some(&begun.source) == location);
        let has_new_names = names_from.zip(latest).is_some_and(|(then, latest)| !rows::are_same(then, &latest));
        if is_moving || has_new_names && !is_named_so { Err(PastTable::renamed(past)) } else { Ok(None) }
    }

    /// Leaves out those of the versions up to `highest` that went around the catalog after `time`.
    async fn version_at(
        &self,
        table: &Table,
        highest: Snapshot,
        facts: &Then,
        then: Option<&Snapshot>,
        time: SystemTime,
    ) -> Result<Option<Snapshot>> {
        let is_early =
            |version: &Snapshot| version.is_as_old_as(time) || facts.had_row && version.written_by_tiltyard();
        if is_early(&highest) {
            return Ok(Some(highest));
        }
        let decided = if facts.had_row { self.last_decided(&facts.location, then).await? } else { None };
        let is_decided =
            |version: &Snapshot| decided.is_some_and(|it| version.version() < it.last || it.ends_with(version));
        let found = table.last_version_where(highest, |version| is_early(version) || is_decided(version)).await?;
        match (found, decided) {
            (Some(version), _) if is_early(&version) || decided.is_some_and(|it| it.ends_with(&version)) => {
                Ok(Some(version))
            }
            (None, None) => Ok(None),
            // Another program has made the table anew.
            _ => Err(PastTable::dropped(&table.name().unwrap_or_default(), &Past::Time(time))),
        }
    }
}

fn blame_cleanup(error: Error, owner: &str, past: &Past) -> Error {
    if !error.is_not_found(Subject::Version) && !error.is_not_found(Subject::File) {
        return error;
    }
    let cause = "cleanup has removed it; a catalog tag keeps a state from that";
    Error::not_found(Subject::Version, format_args!("of {owner} at {past} ({cause})"))
}
