//! What one commit of `__manifest` makes of the requests that share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tiltyard_commit::{Error, Name, Properties, Result, Snapshot, Subject, partitioned};

use super::page::{Entry, Page};
use super::pending::Pending;
use super::request::Located;
use super::{ManifestTable, READER_FLAGS, Request, WRITER_FLAGS, properties, vacancy};
use crate::names::Names;
use crate::naming;
use crate::rows::{NAMESPACE, Row, RowEdit, TABLE};
use crate::side_by_side;

/// For how many commits a record is left to its own writer, who retires it for free.
const GRACE_VERSIONS: u64 = 16;

/// A request, and whom the log puts it down to.
#[derive(Debug)]
pub(super) struct Signed {
    pub(super) request: Request,
    pub(super) author: Option<String>,
}

/// Holds for exactly the version after the head that it was made on.
#[derive(Debug)]
pub(super) struct Decision {
    /// One per request: whether it is granted or overtaken, or why it is refused.
    pub(super) answers: Vec<Result<bool>>,
    pub(super) edit: RowEdit,
    /// The names after `edit`.
    pub(super) names: Arc<Names>,
    pub(super) entries: BTreeMap<String, Option<String>>,
}

impl ManifestTable {
    pub(super) async fn decide(&self, requests: &[Signed], head: Option<&Snapshot>) -> Result<Decision> {
        self.check_flags(head, READER_FLAGS).and(self.check_flags(head, WRITER_FLAGS))?;
        let names = self.names(head).await?;
        let checks = side_by_side(requests.iter().map(|signed| self.check(&signed.request, head, &names)).collect());
        let (checks, (), confirmed) =
            futures::join!(checks, self.settle_older_than(head, GRACE_VERSIONS), self.spent_marks(head, &names));

        let retired = Pending::all(head).filter(|pending| self.is_settled(pending));
        let retired = retired.map(|pending| Pending::key(pending.location)).chain(confirmed);
        let entries = retired.map(|key| (key, None)).collect();
        let mut decision = Decision { answers: Vec::new(), edit: RowEdit::default(), names, entries };
        // What storage said of a table no longer holds once a request before has changed that table.
        let mut changed = BTreeSet::new();
        let mut page = Page::after(head, self.env.clock().now());
        for (Signed { request, author }, check) in requests.iter().zip(checks) {
            let (locations, entry) = (request.locations(), Entry::of(request, author.clone(), &decision.names));
            let answer = match check {
                Ok(true) if locations.iter().any(|location| changed.contains(location)) => Ok(false),
                Ok(true) if request.reads().iter().any(|read| changed.contains(&*read.location)) => Ok(false),
                Ok(true) => decision.grant(request, head),
                other => other,
            };
            if matches!(answer, Ok(true)) {
                changed.extend(locations);
                page.add(entry);
            }
            decision.answers.push(answer);
        }
        if !decision.edit.is_empty() {
            let new = decision.entries.iter().filter(|(key, _)| key.starts_with(partitioned::SPEC_PROPERTY));
            let specs =
                properties::specs_in(head).map(|(_, json)| json).chain(new.filter_map(|(_, json)| json.as_ref()));
            decision.edit.partition_specs = specs.cloned().collect();
        }
        if self.keeps_log() {
            decision.entries.extend([page.into_metadata()]);
        }
        Ok(decision)
    }
}

/// The metadata keys under this hold the ids of the tags' files.
pub(crate) const TAG_PREFIX: &str = "tiltyard.tag.";

fn tag_key(name: &str) -> String {
    format!("{TAG_PREFIX}{name}")
}

pub(crate) fn tag_id<'a>(head: Option<&'a Snapshot>, name: &str) -> Result<&'a str> {
    let id = head.and_then(|head| head.manifest().table_metadata.get(&tag_key(name)));
    id.map(String::as_str).ok_or_else(|| Error::not_found(Subject::Tag, format_args!("{name:?} of the catalog")))
}

impl Decision {
    pub(super) fn grants_any(&self) -> bool {
        self.answers.iter().any(|answer| matches!(answer, Ok(true)))
    }

    /// Changes nothing unless it returns `true`.
    fn grant(&mut self, request: &Request, head: Option<&Snapshot>) -> Result<bool> {
        match request {
            Request::Record(claims, _) => {
                self.enrol_all(claims, head)?;
                let decided_in = head.map_or(0, Snapshot::version) + 1;
                for Located { claim, location } in claims {
                    self.entries.insert(Pending::key(location), Some(Pending::value(&claim.record, decided_in)));
                }
            }
            Request::Enrol(claims) => {
                self.enrol_all(claims, head)?;
                let creations = claims.iter().filter(|one| one.claim.record.version == 1);
                self.entries.extend(creations.map(|one| (vacancy::mark(&one.location), Some("1".into()))));
            }
            Request::Forget { location, through } => {
                if Pending::of(head, location)?.is_some_and(|pending| pending.version <= *through) {
                    self.entries.insert(Pending::key(location), None);
                }
            }
            Request::AddNamespace { name, properties } => {
                self.names.check_free(name, None)?;
                self.add(Row::new(self.names.id(name)?, NAMESPACE, None, properties));
            }
            Request::RemoveNamespace { name } => {
                self.names.check_empty(name)?;
                self.remove(&self.names.id(name)?);
            }
            Request::AddTable { name, location, properties } => {
                self.names.check_free(name, None)?;
                if self.names.overlapping(location).is_some() {
                    return Ok(false);
                }
                self.add(Row::new(self.names.id(name)?, TABLE, Some(location.clone()), properties));
            }
            Request::RenameTable { from, to, location } => {
                let Some(row) = self.table_at(from, location)? else { return Ok(false) };
                self.names.check_free(to, Some(&row.id))?;
                let id = self.names.id(to)?;
                self.remove(&row.id);
                self.add(Row { id, ..row });
            }
            Request::RemoveTable { name, location, .. } => {
                let Some(row) = self.table_at(name, location)? else { return Ok(false) };
                self.remove(&row.id);
                self.entries.insert(Pending::key(location), None);
                let root = head.filter(|_| *name == partitioned::anchor_of(&Name::ROOT)).map(Snapshot::manifest);
                let keys = root.into_iter().flat_map(|root| root.table_metadata.keys());
                self.entries.extend(keys.filter(|key| properties::is_of_anchor(key)).map(|key| (key.clone(), None)));
            }
            Request::Release { location } => {
                self.remove_owner(location);
                self.entries.insert(Pending::key(location), None);
            }
            Request::BeginMove { from, to, folders } => {
                let Some(row) = self.table_at(from, &folders.source)? else { return Ok(false) };
                self.names.check_free(to, Some(&row.id))?;
                if self.names.overlapping(&folders.target).is_some_and(|other| other.id != row.id) {
                    return Ok(false);
                }
                self.add(Row { id: self.names.id(to)?, location: Some(folders.target.clone()), ..row.clone() });
                if self.names.get(&row.id).is_none() {
                    self.add(row);
                }
                self.entries.extend(folders.fences().map(|(key, value)| (key, Some(value))));
            }
            Request::EndMove { folders, vacant } => {
                vacant.iter().for_each(|location| self.remove_owner(location));
                self.entries.extend(folders.fences().map(|(key, _)| (key, None)));
            }
            Request::AddTag { name, id } => {
                let (key, stored) =
                    (tag_key(name), head.into_iter().flat_map(|head| head.manifest().table_metadata.keys()));
                if stored.chain(self.entries.keys()).any(|other| other.eq_ignore_ascii_case(&key)) {
                    return Err(Error::already_exists(Subject::Tag, format_args!("{name:?}")));
                }
                self.entries.insert(key, Some(id.clone()));
            }
            Request::RemoveTag { name, id } => {
                if tag_id(head, name)? != id || self.entries.contains_key(&tag_key(name)) {
                    return Ok(false);
                }
                self.entries.insert(tag_key(name), None);
            }
        }
        Ok(true)
    }

    /// The table's row, or the one that a plain folder would have, if the name still stands for this location.
    fn table_at(&self, name: &Name, location: &str) -> Result<Option<Row>> {
        let id = self.names.id(name)?;
        Ok(match self.names.get(&id) {
            Some(row) => Some(row.clone()).filter(|row| row.kind == TABLE && row.location.as_deref() == Some(location)),
            None if naming::is_plain_folder_of(location, name) && self.names.owner(location).is_none() => {
                Some(Row::new(id, TABLE, Some(location.into()), &Properties::new()))
            }
            None => None,
        })
    }

    fn enrol_all(&mut self, claims: &[Located], head: Option<&Snapshot>) -> Result<()> {
        let before = self.edit.added.len();
        let result = claims.iter().try_for_each(|one| self.enrol(one));
        if result.is_err() {
            for row in self.edit.added.split_off(before) {
                Arc::make_mut(&mut self.names).remove(&row.id);
            }
            return result;
        }
        for one in claims {
            if let Some(row) = one.new_namespace_row(&self.names) {
                self.remove(&row.id);
                self.add(row);
            }
            self.entries.extend(one.new_root_properties(head).into_iter().map(|(key, value)| (key, Some(value))));
        }
        Ok(())
    }

    /// Gives a row to a table that the claim creates, or that has been a plain folder so far.
    fn enrol(&mut self, one: &Located) -> Result<()> {
        let Located { claim, location } = one;
        if self.names.owner(location).is_some() {
            return Ok(());
        }
        let belongs = |name: &&Name| claim.record.version == 1 || naming::is_plain_folder_of(location, name);
        let name = claim.table.name.as_ref().filter(belongs).ok_or_else(|| one.not_in_catalog())?;
        let (namespaces, properties) = one.described()?;
        for (namespace, properties) in namespaces {
            if self.names.namespace(&namespace).is_err() {
                self.names.check_free(&namespace, None)?;
                self.add(Row::new(self.names.id(&namespace)?, NAMESPACE, None, properties));
            }
        }
        self.names.check_free(name, None).map_err(|error| match error {
            // A handle cannot move to another folder, so trying again would not help, as "already exists" suggests.
            Error::AlreadyExists { what: Subject::Table, .. } => {
                Error::invalid_input(format!("the name {name} has been given to another table: open it again"))
            }
            other => other,
        })?;
        if let Some(other) = self.names.overlapping(location) {
            let other = self.names.name(other);
            return Err(Error::invalid_input(format!("the folder {location} of {name} clashes with that of {other}")));
        }
        self.add(Row::new(self.names.id(name)?, TABLE, Some(location.clone()), &properties));
        Ok(())
    }

    fn add(&mut self, row: Row) {
        Arc::make_mut(&mut self.names).insert(row.clone());
        self.edit.added.push(row);
    }

    fn remove_owner(&mut self, location: &str) {
        if let Some(id) = self.names.owner(location).map(|row| row.id.clone()) {
            self.remove(&id);
        }
    }

    fn remove(&mut self, id: &str) {
        if self.names.get(id).is_some() {
            Arc::make_mut(&mut self.names).remove(id);
            self.edit.added.retain(|row| row.id != id);
            self.edit.removed.insert(id.into());
        }
    }
}
