//! The terms of a commit.

use std::collections::{BTreeMap, BTreeSet};

use crate::author::AUTHOR;
use crate::{Error, Result};

/// The terms of a commit, whatever its operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommitOptions {
    pub(crate) tag: String,
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) keys: BTreeSet<String>,
    /// Keys that are known only from a manifest.
    pub(crate) key_digests: BTreeSet<[u8; 15]>,
    pub(crate) sequences: BTreeMap<String, u64>,
    pub(crate) expected_version: Option<u64>,
    pub(crate) detached: bool,
}

impl CommitOptions {
    /// A label in the transaction's record. It has nothing to do with the tags that name versions.
    pub fn tag(self, tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), ..self }
    }

    /// Who makes the commit, for the logs of the table and its catalog. A server logs its caller's token instead.
    pub fn author(self, author: impl Into<String>) -> Self {
        self.property(AUTHOR, author)
    }

    /// A note in the transaction's record.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// An idempotency key: if the table has it, the commit does nothing and reports "already applied". A table
    /// remembers its keys for as long as it exists.
    ///
    /// A commit may have several keys and sequence numbers. If the table has only some, that is a conflict.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.insert(key.into());
        self
    }

    /// Like a key, for a streaming writer: the commit is already applied if `application` has committed this number or
    /// a higher one. Sequences never expire.
    pub fn sequence(mut self, application: impl Into<String>, number: u64) -> Self {
        self.sequences.insert(application.into(), number);
        self
    }

    /// Compare-and-set: commit on top of exactly this version, or fail with a conflict. 0 means that there is no table.
    pub fn expect_version(self, version: u64) -> Self {
        Self { expected_version: Some(version), ..self }
    }

    /// Commits beside the table's history, on top of the read version, under a random number. Such a version can be
    /// checked out, is never the latest, and is kept by cleanup.
    pub fn detached(self) -> Self {
        Self { detached: true, ..self }
    }

    /// The [label](Self::tag), which is empty if there is none.
    pub fn label(&self) -> &str {
        &self.tag
    }

    /// The notes, among which is the author.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    /// The idempotency keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// The sequence numbers, by application.
    pub fn sequences(&self) -> impl Iterator<Item = (&str, u64)> {
        self.sequences.iter().map(|(application, number)| (application.as_str(), *number))
    }

    /// Whether it has a key or a sequence number.
    pub fn runs_once(&self) -> bool {
        !(self.keys.is_empty() && self.key_digests.is_empty() && self.sequences.is_empty())
    }

    /// Adds the keys and sequence numbers of `other`. Of two numbers of one application, the higher one stays.
    pub(crate) fn absorb_keys(&mut self, other: &Self) {
        self.keys.extend(other.keys.iter().cloned());
        self.key_digests.extend(&other.key_digests);
        for (application, number) in &other.sequences {
            let highest = self.sequences.entry(application.clone()).or_default();
            *highest = *number.max(highest);
        }
    }

    /// Fails unless these are no more than an author, a label and notes, which is all that `job` takes.
    pub(crate) fn check_only_describes(&self, job: &str) -> Result<()> {
        if self.runs_once() || self.expected_version.is_some() || self.detached {
            return Err(Error::invalid_input(format!("{job} takes only an author, a message and properties")));
        }
        Ok(())
    }

    /// The version that the commit must land on, if any.
    pub fn expected_version(&self) -> Option<u64> {
        self.expected_version
    }

    /// Whether the commit stays outside the table's history.
    pub fn is_detached(&self) -> bool {
        self.detached
    }
}
