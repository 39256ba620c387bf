//! Works out a table's history from what storage did, and checks G1 and G6 on the way.
//!
//! Version N is the first manifest to appear in slot N while N - 1 is the highest. Whatever appears in a slot after
//! cleanup has emptied it is an orphan, and no part of the history.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use roaring::RoaringBitmap;
use tiltyard_commit::format::pb::transaction::Operation;
use tiltyard_commit::format::{Lineage, flags, pb};

use super::{Guarantee, Verdict, Violation, manifest, require};
use crate::columns::ROWS;
use crate::indices;
use crate::log::{CALL_PROPERTY, Log, Tick};
use crate::rows::{self, Located, Row};
use crate::scenario::Scenario;

pub(super) struct History {
    table: usize,
    /// From version 1 on.
    pub(super) versions: Vec<Version>,
    /// When it first had a torn manifest, or `Tick::MAX`.
    pub(super) torn_at: Tick,
}

pub(super) struct Version {
    pub(super) number: u64,
    pub(super) transaction_id: String,
    /// The calls that it holds: one, the members of a group, or none if it changes no rows.
    pub(super) calls: BTreeSet<usize>,
    /// Sorted.
    pub(super) rows: Vec<Row>,
    pub(super) fields: Vec<pb::Field>,
    pub(super) fragments: Vec<Fragment>,
    /// Each with its file.
    pub(super) segments: Vec<(pb::IndexMetadata, Bytes)>,
    /// Whether it is a restore on top of the version that a repair has tagged.
    pub(super) follows_displaced_tag: bool,
    /// Each live row with its id, if the table has stable ones.
    pub(super) ids: Vec<(u64, Row)>,
    pub(super) operation: Option<Operation>,
    pub(super) landed: Tick,
    /// `Tick::MAX` if it never was.
    pub(super) removed: Tick,
    metadata: BTreeMap<String, String>,
    bytes: Bytes,
    files: Vec<String>,
}

impl Version {
    /// The items of a list in its table metadata.
    pub(super) fn listed(&self, key: &str) -> impl Iterator<Item = &str> {
        self.metadata.get(key).into_iter().flat_map(|list| list.split_ascii_whitespace())
    }
}

pub(super) struct Fragment {
    pub(super) id: u64,
    pub(super) live: Vec<Located>,
    /// Each with its contents.
    pub(super) files: Vec<(pb::DataFile, Bytes)>,
}

pub(super) type Files<'a> = HashMap<&'a str, &'a Bytes>;

impl History {
    pub(super) fn new(table: usize) -> Self {
        Self { table, versions: Vec::new(), torn_at: Tick::MAX }
    }

    pub(super) fn replay(scenario: &Scenario, log: &Log, table: usize) -> Verdict<Self> {
        let mut history = Self::new(table);
        let (root, mut files, mut torn) = (format!("{}/", log.roots[table]), Files::new(), None);
        for change in &log.changes {
            let Some(path) = change.path.as_ref().strip_prefix(&root) else { continue };
            match (manifest::version_at(path), &change.contents) {
                (Some(number), Some(bytes)) if bytes == manifest::TORN => {
                    (torn, history.torn_at) = (Some(number), history.torn_at.min(change.at))
                }
                (Some(number), None) if torn == Some(number) => torn = None,
                (Some(number), Some(bytes)) => history.manifest_written(number, bytes, change.at, &files)?,
                (Some(number), None) => history.manifest_removed(number, change.at, scenario.keep_last)?,
                (None, Some(bytes)) => drop(files.insert(path, bytes)),
                (None, None) => {
                    files.remove(path);
                    history.file_removed(path)?;
                }
            }
        }
        for tag in log.tags.iter().filter(|tag| tag.table == table) {
            let is_kept = history.get(tag.version).is_some_and(|version| version.removed >= tag.until.max(tag.from));
            require!(is_kept, SafeMaintenance, "version {} of table {table} was removed under its tag", tag.version);
        }
        Ok(history)
    }

    pub(super) fn get(&self, number: u64) -> Option<&Version> {
        self.versions.get(usize::try_from(number.checked_sub(1)?).ok()?)
    }

    pub(super) fn after(&self, number: u64) -> &[Version] {
        self.versions.get(number as usize..).unwrap_or_default()
    }

    pub(super) fn holding(&self, call: usize) -> impl Iterator<Item = u64> {
        self.versions.iter().filter(move |version| version.calls.contains(&call)).map(|version| version.number)
    }

    pub(super) fn manifest_written(&mut self, number: u64, bytes: &Bytes, at: Tick, files: &Files<'_>) -> Verdict {
        let (table, head) = (self.table, self.versions.len() as u64);
        if let Some(version) = self.get(number) {
            let stands = version.removed < at || version.bytes == *bytes;
            require!(stands, OneWinner, "version {number} of table {table} was replaced");
            return Ok(());
        }
        require!(number == head + 1, OneWinner, "version {number} of table {table} came after version {head}");
        let version = self.read(number, bytes, at, files)?;
        self.versions.push(version);
        Ok(())
    }

    pub(super) fn manifest_removed(&mut self, number: u64, at: Tick, keep_last: usize) -> Verdict {
        let (table, head) = (self.table, self.versions.len() as u64);
        let is_old = number + keep_last as u64 <= head;
        require!(is_old, SafeMaintenance, "version {number} of table {table} was removed while {head} was the latest");
        let version = &mut self.versions[number as usize - 1];
        version.removed = version.removed.min(at);
        Ok(())
    }

    pub(super) fn file_removed(&self, path: &str) -> Verdict {
        for Version { number, files, .. } in self.versions.iter().filter(|version| version.removed == Tick::MAX) {
            let (table, is_needed) = (self.table, files.iter().any(|file| file == path));
            require!(!is_needed, SafeMaintenance, "{path} was removed, but version {number} of table {table} needs it");
        }
        Ok(())
    }

    fn read(&self, number: u64, bytes: &Bytes, landed: Tick, files: &Files<'_>) -> Verdict<Version> {
        let flaw = |guarantee, flaw: &str| Violation {
            guarantee,
            details: format!("version {number} of table {} landed with {flaw}", self.table),
        };
        let damaged = || flaw(Guarantee::WholeSnapshots, "a damaged file");
        let mut named = Vec::new();
        let mut open = |path: String| {
            let file = files.get(path.as_str()).ok_or_else(|| flaw(Guarantee::SafeMaintenance, &format!("no {path}")));
            named.push(path);
            file
        };

        let (manifest, transaction) = manifest::decode(bytes).ok_or_else(damaged)?;
        open(format!("_transactions/{}", manifest.transaction_file))?;
        let (mut rows, mut newest, mut ids, mut fragments) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for fragment in &manifest.fragments {
            let deleted = match manifest::deletion_path(fragment) {
                Some(path) => RoaringBitmap::deserialize_from(&open(path)?[..]).map_err(|_| damaged())?,
                None => RoaringBitmap::new(),
            };
            let stored =
                fragment.files.iter().map(|file| Ok((file.clone(), Bytes::clone(open(manifest::data_path(file))?))));
            let files: Vec<_> = stored.collect::<Verdict<_>>()?;
            let (_, of_rows) = files.iter().find(|(file, _)| file.fields.contains(&ROWS)).ok_or_else(damaged)?;
            newest = rows::live(of_rows, &deleted);
            rows.extend(newest.iter().map(|(_, row)| *row));
            let live = newest.iter().map(|&(offset, row)| Located { fragment: fragment.id, offset, row }).collect();
            fragments.push(Fragment { id: fragment.id, live, files });
            if manifest.reader_feature_flags & flags::STABLE_ROW_IDS != 0 {
                let lineage =
                    Lineage::of(&fragment.into()).ok().filter(|_| !fragment.row_ids.is_empty()).ok_or_else(damaged)?;
                ids.extend(newest.iter().filter_map(|(offset, row)| Some((lineage.ids.get((*offset).into())?, *row))));
            }
        }
        rows.sort_unstable();
        let calls = match transaction.transaction_properties.get(CALL_PROPERTY) {
            Some(call) => [call.parse().map_err(|_| damaged())?].into(),
            None if matches!(
                transaction.operation,
                Some(Operation::ReserveFragments(_) | Operation::UpdateConfig(_))
            ) =>
            {
                BTreeSet::new()
            }
            None => newest.iter().map(|(_, row)| row.call as usize).collect(),
        };
        if fragments.iter().map(|fragment| fragment.id).collect::<BTreeSet<_>>().len() < fragments.len() {
            return Err(flaw(Guarantee::WholeSnapshots, "two fragments of one id"));
        }
        let with_file = |segment| open(indices::path(&segment)).map(|file| (segment, Bytes::clone(file)));
        let segments = manifest::segments(bytes, &manifest).into_iter().map(with_file).collect::<Verdict<_>>()?;
        let follows_displaced_tag = matches!(transaction.operation, Some(Operation::Restore(_)))
            && files.contains_key(format!("_refs/tags/displaced-{}.json", number - 1).as_str());
        let (transaction_id, operation, bytes) = (transaction.uuid, transaction.operation, bytes.clone());
        Ok(Version {
            number,
            transaction_id,
            calls,
            rows,
            fields: manifest.fields,
            fragments,
            segments,
            follows_displaced_tag,
            ids,
            operation,
            landed,
            removed: Tick::MAX,
            metadata: manifest.table_metadata,
            bytes,
            files: named,
        })
    }
}
