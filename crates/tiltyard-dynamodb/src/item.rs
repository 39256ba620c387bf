//! How a record is laid out as an item. Lance reads `base_uri`, `version`, `path` and `size`, and ignores the rest.

use std::collections::HashMap;
use std::fmt::Display;

use aws_sdk_dynamodb::types::AttributeValue;
use object_store::path::Path;
use tiltyard_commit::{Env, Error, Record, Result, Storage};

pub(crate) const BASE_URI: &str = "base_uri";
pub(crate) const VERSION: &str = "version";
pub(crate) const PATH: &str = "path";
pub(crate) const SIZE: &str = "size";
const COMMITTER: &str = "committer";
/// Tells the item from one of a later table in the same place.
pub(crate) const ID: &str = "id";
/// The bucket, which Lance leaves out of the key.
const LOCATION: &str = "location";
/// The keys of the other items of one transaction, until this one is final.
pub(crate) const SIBLINGS: &str = "siblings";

pub(crate) type Item = HashMap<String, AttributeValue>;

pub(crate) fn number(value: u64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

/// The condition that an item has not been replaced since it was read, and the values that it names. An empty one stands
/// for none.
pub(crate) fn has_id_of(item: &Item) -> (&'static str, Option<Item>) {
    match item.get(ID) {
        Some(id) => ("id = :id", Some(Item::from([(":id".into(), id.clone())]))),
        None => ("attribute_not_exists(id)", None),
    }
}

/// The items of one Lance table.
pub(crate) struct Partition<'a> {
    table: &'a Storage,
}

impl<'a> Partition<'a> {
    pub(crate) fn of(table: &'a Storage) -> Result<Self> {
        if table.root().is_root() {
            return Err(Error::invalid_input(format!(
                "{table} is the root of its bucket, and DynamoDB takes no empty key: put the table in a directory"
            )));
        }
        Ok(Self { table })
    }

    pub(crate) fn env(&self) -> &'a Env {
        self.table.env()
    }

    pub(crate) fn base_uri(&self) -> AttributeValue {
        AttributeValue::S(self.table.root().to_string())
    }

    pub(crate) fn key(&self, version: u64) -> Item {
        Item::from([(BASE_URI.into(), self.base_uri()), (VERSION.into(), number(version))])
    }

    pub(crate) fn item(&self, record: &Record, committer: &str, siblings: Vec<Item>) -> Item {
        let mut item = self.key(record.version);
        item.insert(PATH.into(), AttributeValue::S(record.path.to_string()));
        item.insert(COMMITTER.into(), AttributeValue::S(committer.into()));
        item.insert(ID.into(), AttributeValue::S(self.env().uuid().to_string()));
        item.insert(LOCATION.into(), AttributeValue::S(self.location()));
        item.extend(record.size.map(|size| (SIZE.into(), number(size))));
        if !siblings.is_empty() {
            item.insert(SIBLINGS.into(), AttributeValue::L(siblings.into_iter().map(AttributeValue::M).collect()));
        }
        item
    }

    /// Where Lance never looks: no table's key has an empty segment.
    pub(crate) fn guard_key(&self) -> Item {
        let base_uri = AttributeValue::S(format!("{}//guard", self.table.root()));
        Item::from([(BASE_URI.into(), base_uri), (VERSION.into(), number(0))])
    }

    /// A new guard, which is written together with the item of version `first`, if any.
    pub(crate) fn guard(&self, first: Option<u64>) -> Item {
        let mut guard = self.guard_key();
        guard.insert(ID.into(), AttributeValue::S(self.env().uuid().to_string()));
        let siblings = first.map(|version| vec![AttributeValue::M(self.key(version))]);
        guard.extend(siblings.map(|keys| (SIBLINGS.into(), AttributeValue::L(keys))));
        guard
    }

    /// The version of an item, unless the item is of a table in another bucket.
    pub(crate) fn version(&self, item: &Item) -> Result<u64> {
        if let Some(other) = self.text(item, LOCATION)?.filter(|location| *location != self.location()) {
            return Err(Error::invalid_input(format!(
                "{} cannot use this DynamoDB table, where the key {:?} belongs to a table in {other}. Items are keyed \
                 without their bucket, so give each bucket a DynamoDB table of its own",
                self.table,
                self.table.root().as_ref(),
            )));
        }
        self.integer(item, VERSION)?.ok_or_else(|| self.corrupt(item, "it has no version"))
    }

    pub(crate) fn record(&self, item: &Item) -> Result<Record> {
        let version = self.version(item)?;
        let path = self.text(item, PATH)?.ok_or_else(|| self.corrupt(item, "it has no path"))?;
        let path = Path::parse(path).map_err(|error| self.corrupt(item, error))?;
        Ok(Record::new(version, path, self.integer(item, SIZE)?))
    }

    pub(crate) fn siblings(&self, item: &Item) -> Result<Vec<Item>> {
        let Some(siblings) = item.get(SIBLINGS) else { return Ok(Vec::new()) };
        let keys = siblings.as_l().ok().and_then(|keys| keys.iter().map(|key| key.as_m().ok().cloned()).collect());
        keys.ok_or_else(|| self.corrupt(item, "its siblings are not a list of keys"))
    }

    /// The bucket's URL, the same whether it was reached as `s3://` or `s3+ddb://`.
    fn location(&self) -> String {
        let url = self.table.url();
        format!("{}://{}", url.scheme().trim_end_matches("+ddb"), url.authority())
    }

    fn text<'i>(&self, item: &'i Item, name: &str) -> Result<Option<&'i str>> {
        let text = item.get(name).map(|value| value.as_s().map(String::as_str));
        text.transpose().map_err(|_| self.corrupt(item, format_args!("its {name} is not a string")))
    }

    fn integer(&self, item: &Item, name: &str) -> Result<Option<u64>> {
        let integer = item.get(name).map(|value| value.as_n().ok().and_then(|digits| digits.parse().ok()).ok_or(()));
        integer.transpose().map_err(|()| self.corrupt(item, format_args!("its {name} is not a whole number")))
    }

    fn corrupt(&self, item: &Item, reason: impl Display) -> Error {
        let version = item.get(VERSION).and_then(|version| version.as_n().ok()).map_or("?", String::as_str);
        Error::corrupt(format_args!("the DynamoDB item of version {version} of {}", self.table), reason)
    }
}
