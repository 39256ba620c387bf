//! One page of the catalog's log: what one version of `__manifest` has decided. It is in that version's metadata.
//!
//! A page also sums up the pages since some earlier version, so that a search of the past can skip those. Other programs,
//! and release 0.1, carry the last page along unread. Its version shows that it is not theirs.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tiltyard_commit::{Name, NameChange, Result, Snapshot, Subject};

use super::pending::Pending;
use super::request::Located;
use super::{ManifestTable, Request, have_same_names};
use crate::names::Names;
use crate::rows::{NAMESPACE, Row, TABLE};

const KEY: &str = "tiltyard.log";

/// Each commit writes the summary again, so that starts anew once it is of this many versions, or tables.
const SUMMED_VERSIONS: u64 = 128;
const SUMMED_TABLES: usize = 32;
const MAX_TEXT_CHARS: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Page {
    version: u64,
    /// In microseconds since 1970, and later than that of the page before.
    time: u64,
    pub(crate) entries: Vec<Entry>,
    /// `summary` is of the versions after this one. No table has left its folder in them, but in the last.
    pub(crate) since: u64,
    pub(crate) summary: BTreeMap<String, Decided>,
}

/// What one request did.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) author: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    /// By location.
    pub(crate) tables: BTreeMap<String, (Name, Decided)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) names: Vec<NameChange>,
    /// The locations that a table has left, each with the one that it has moved to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) left: Vec<(String, Option<String>)>,
}

/// The versions of one table that some versions of `__manifest` have decided.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Decided {
    pub(crate) first: u64,
    pub(crate) last: u64,
    /// The time in the last one's manifest, if known.
    stamp: Option<u64>,
}

impl Decided {
    fn one(version: u64, timestamp: Option<SystemTime>) -> Self {
        Self { first: version, last: version, stamp: timestamp.map(micros) }
    }

    /// Whether `version` is the last one, and not another writer's or another table's of that number.
    pub(crate) fn ends_with(&self, version: &Snapshot) -> bool {
        self.last == version.version()
            && (self.stamp.is_none() || self.stamp == version.manifest().timestamp.map(micros))
    }
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

/// When the log has it that a version of `__manifest` was made.
pub(crate) fn time_of(version: &Snapshot) -> SystemTime {
    Page::stored(version).time_of(version)
}

impl Page {
    /// The log is no reason to refuse a catalog, so a damaged page counts as another program's.
    fn stored(version: &Snapshot) -> Self {
        version.manifest().table_metadata.get(KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn time_of(&self, version: &Snapshot) -> SystemTime {
        let own = version.manifest().timestamp.filter(|_| self.version != version.version()).map_or(0, micros);
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(self.time.max(own))).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// An empty page for the version after `head`.
    pub(super) fn after(head: Option<&Snapshot>, now: SystemTime) -> Self {
        let (last, number) = (head.map(Self::stored).unwrap_or_default(), head.map_or(0, Snapshot::version));
        let time = micros(now).max(head.map_or(0, |head| micros(last.time_of(head)).saturating_add(1)));
        let goes_on = last.version == number
            && number.saturating_sub(last.since) < SUMMED_VERSIONS
            && last.summary.len() < SUMMED_TABLES
            && last.left().next().is_none();
        let (since, summary) = if goes_on { (last.since, last.summary) } else { (number, BTreeMap::new()) };
        Self { version: number + 1, time, entries: Vec::new(), since, summary }
    }

    pub(super) fn add(&mut self, entry: Entry) {
        for (location, (_, decided)) in &entry.tables {
            let first = self.summary.get(location).map_or(decided.first, |earlier| earlier.first.min(decided.first));
            self.summary.insert(location.clone(), Decided { first, ..*decided });
        }
        if !(entry.tables.is_empty() && entry.names.is_empty() && entry.left.is_empty()) {
            self.entries.push(entry);
        }
    }

    pub(super) fn into_metadata(self) -> (String, Option<String>) {
        (KEY.into(), serde_json::to_string(&self).ok())
    }

    pub(crate) fn left(&self) -> impl Iterator<Item = &(String, Option<String>)> {
        self.entries.iter().flat_map(|entry| &entry.left)
    }

    /// What this version alone has decided.
    pub(crate) fn decided(&self) -> impl Iterator<Item = (&String, &Decided)> {
        self.entries.iter().flat_map(|entry| &entry.tables).map(|(location, (_, decided))| (location, decided))
    }
}

impl Entry {
    /// What `request` does to `names` if it is granted.
    pub(super) fn of(request: &Request, author: Option<String>, names: &Names) -> Self {
        let short = |text: &String| text.chars().take(MAX_TEXT_CHARS).collect();
        let mut entry = Self { author: author.as_ref().map(short), ..Self::default() };
        let change = match request {
            Request::Record(claims, _) => {
                entry.message = claims.iter().find_map(|one| one.claim.note.message.as_ref()).map(short);
                for Located { claim, location } in claims {
                    let known = names.name_at(location);
                    let name = known.clone().or(claim.table.name.clone()).unwrap_or_default();
                    if known.is_none() && claim.record.version == 1 {
                        entry.names.push(NameChange::AddTable { name: name.clone() });
                    }
                    entry
                        .tables
                        .insert(location.clone(), (name, Decided::one(claim.record.version, claim.note.timestamp)));
                }
                None
            }
            Request::AddNamespace { name, .. } => Some(NameChange::CreateNamespace { name: name.clone() }),
            Request::RemoveNamespace { name } => Some(NameChange::DropNamespace { name: name.clone() }),
            Request::AddTable { name, .. } => Some(NameChange::AddTable { name: name.clone() }),
            Request::RenameTable { from, to, .. } => {
                Some(NameChange::RenameTable { name: from.clone(), to: to.clone() })
            }
            Request::RemoveTable { name, location, .. } => {
                entry.left.push((location.clone(), None));
                Some(NameChange::RemoveTable { name: name.clone() })
            }
            // Whoever needs the name only finds that another program has removed the table.
            Request::Release { location } => {
                entry.author = None;
                entry.left.push((location.clone(), None));
                names.name_at(location).map(|name| NameChange::RemoveTable { name })
            }
            Request::EndMove { folders, vacant } if *vacant == [&*folders.source] => {
                entry.left.push((folders.source.clone(), Some(folders.target.clone())));
                let both = names.name_at(&folders.source).zip(names.name_at(&folders.target));
                both.map(|(name, to)| NameChange::RenameTable { name, to })
            }
            Request::AddTag { name, .. } => Some(NameChange::CreateTag { name: name.clone() }),
            Request::RemoveTag { name, .. } => Some(NameChange::DeleteTag { name: name.clone() }),
            Request::Enrol(_) | Request::Forget { .. } | Request::BeginMove { .. } | Request::EndMove { .. } => None,
        };
        entry.names.extend(change);
        entry
    }

    /// What has turned one set of rows into the other.
    fn between(before: &Names, after: &Names) -> Self {
        let mut entry = Self::default();
        let is_in = |names: &Names, row: &Row| names.get(&row.id).is_some_and(|same| same.location == row.location);
        for (row, name) in
            before.rows().filter(|row| !is_in(after, row)).filter_map(|row| Some((row, before.name_of(row)?)))
        {
            match (&*row.kind, &row.location) {
                (NAMESPACE, _) => entry.names.push(NameChange::DropNamespace { name }),
                (TABLE, Some(location)) => match after.name_at(location) {
                    Some(to) => entry.names.push(NameChange::RenameTable { name, to }),
                    None => {
                        entry.names.push(NameChange::RemoveTable { name });
                        entry.left.push((location.clone(), None));
                    }
                },
                _ => {}
            }
        }
        for (row, name) in
            after.rows().filter(|row| !is_in(before, row)).filter_map(|row| Some((row, after.name_of(row)?)))
        {
            match (&*row.kind, &row.location) {
                (NAMESPACE, _) => entry.names.push(NameChange::CreateNamespace { name }),
                (TABLE, Some(location)) if before.owner(location).is_none() => {
                    entry.names.push(NameChange::AddTable { name });
                }
                _ => {}
            }
        }
        entry
    }
}

impl ManifestTable {
    /// The page of `version`. Where its writer has kept none, the records and the rows tell what it did.
    pub(crate) async fn page_of(&self, version: &Snapshot) -> Result<Page> {
        let (stored, number) = (Page::stored(version), version.version());
        if stored.version == number && stored.since < number {
            return Ok(stored);
        }
        let records: Vec<_> = Pending::all(Some(version)).filter(|pending| pending.decided_in == number).collect();
        let before = self.earlier(number - 1).await?;
        let is_changed = before.as_ref().map_or(number == 1, |before| !have_same_names(before, version));
        let mut page = Page { version: number, since: number - 1, ..Page::default() };
        if is_changed || !records.is_empty() {
            let names = self.names(Some(version)).await?;
            let mut entry = match &before {
                _ if !is_changed => Entry::default(),
                Some(before) => Entry::between(&self.names_in(before).await?, &names),
                None => Entry::between(&Names::default(), &names),
            };
            for Pending { location, version, .. } in records {
                let name = names.name_at(location).unwrap_or_default();
                entry.tables.insert(location.into(), (name, Decided::one(version, None)));
            }
            page.add(entry);
        }
        Ok(page)
    }

    /// `None` for version 0, and for one that cleanup has removed.
    pub(crate) async fn earlier(&self, number: u64) -> Result<Option<Snapshot>> {
        if number == 0 {
            return Ok(None);
        }
        match self.table.checkout(number).await {
            Err(error) if error.is_not_found(Subject::Version) => Ok(None),
            version => version.map(Some),
        }
    }
}
