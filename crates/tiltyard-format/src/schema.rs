//! A table's columns, as Lance lists them.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use crate::{Result, pb, wire};

/// The number of the manifest's field that lists schema fields.
pub(crate) const MANIFEST_FIELD: u32 = 1;

/// The fields of a table and its schema-level metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    /// Depth first, each parent before its children.
    pub fields: Vec<pb::Field>,
    /// What Arrow calls schema metadata.
    pub metadata: BTreeMap<String, Vec<u8>>,
    /// The parts of each field's message that we do not know, by field id.
    unknown: BTreeMap<i32, Vec<u8>>,
}

impl Schema {
    /// A schema of these fields.
    pub fn new(fields: Vec<pb::Field>, metadata: BTreeMap<String, Vec<u8>>) -> Self {
        Self { fields, metadata, unknown: BTreeMap::new() }
    }

    /// The field with this id, at any depth.
    pub fn field(&self, id: i32) -> Option<&pb::Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// The top-level fields.
    pub fn columns(&self) -> impl Iterator<Item = &pb::Field> {
        self.fields.iter().filter(|field| field.parent_id < 0)
    }

    /// These ids, and those of all the fields below them.
    pub fn with_descendants(&self, ids: impl IntoIterator<Item = i32>) -> BTreeSet<i32> {
        let mut all = BTreeSet::from_iter(ids);
        for field in &self.fields {
            if all.contains(&field.parent_id) {
                all.insert(field.id);
            }
        }
        all
    }

    pub(crate) fn decode_field(&mut self, message: &[u8]) -> Result<()> {
        let field = pb::Field::decode(message)?;
        let unknown = wire::filter(message, |record| Ok(!matches!(record.number, 1..=10 | 12..=15)))?;
        if !unknown.is_empty() {
            self.unknown.insert(field.id, unknown);
        }
        self.fields.push(field);
        Ok(())
    }

    pub(crate) fn encode_fields(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for field in &self.fields {
            let mut message = field.encode_to_vec();
            message.extend(self.unknown.get(&field.id).into_iter().flatten());
            wire::put_bytes(&mut out, MANIFEST_FIELD, &message);
        }
        out
    }
}
