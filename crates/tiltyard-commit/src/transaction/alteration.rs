//! A change of columns, and what goes with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tiltyard_format::{Fragment, Index, Schema, pb};

use super::KeyCheck;
use crate::RowsByFragment;

/// A change of columns, for [`Operation::alter`](crate::Operation::alter). A column whose type changes gets new field ids.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Alteration {
    pub(crate) fields: Vec<pb::Field>,
    pub(crate) files: BTreeMap<u64, Vec<pb::DataFile>>,
    pub(crate) rows: RowsByFragment,
    pub(crate) fragments: Vec<Fragment>,
    pub(crate) keys: Vec<Arc<dyn KeyCheck>>,
    pub(crate) segments: Vec<Index>,
    pub(crate) has_checked_nulls: bool,
}

impl Alteration {
    /// As in [`Operation::add_columns`](crate::Operation::add_columns).
    pub fn new(fields: Vec<pb::Field>, files: BTreeMap<u64, Vec<pb::DataFile>>) -> Self {
        Self { fields, files, ..Self::default() }
    }

    /// Changes rows too, as [`Operation::update`](crate::Operation::update) does. `fragments` have the new columns.
    pub fn with_rows(self, rows: RowsByFragment, fragments: Vec<Fragment>, keys: Vec<Arc<dyn KeyCheck>>) -> Self {
        Self { rows, fragments, keys, ..self }
    }

    /// Adds index segments on the new fields, in the place of those that go with the old ones.
    pub fn with_segments(self, segments: Vec<Index>) -> Self {
        Self { segments, ..self }
    }

    /// Vouches that the fields which become required have no nulls in the read version, not even in deleted rows.
    pub fn with_checked_nulls(self) -> Self {
        Self { has_checked_nulls: true, ..self }
    }

    pub(crate) fn changes_rows(&self) -> bool {
        !(self.rows.is_empty() && self.fragments.is_empty() && self.keys.is_empty())
    }

    pub(crate) fn drops_a_field(&self, before: &Schema) -> bool {
        before.fields.iter().any(|old| self.fields.iter().all(|field| field.id != old.id))
    }

    pub(crate) fn adds_a_field(&self, before: &Schema) -> bool {
        self.fields.iter().any(|field| before.field(field.id).is_none())
    }

    /// Whether rows that were written for `before` would lose values, or have nulls where none may be.
    pub(crate) fn outdates_rows(&self, before: &Schema) -> bool {
        let is_newly_required = |field: &pb::Field| {
            !field.nullable && before.field(field.id).map_or(field.parent_id < 0, |old| old.nullable)
        };
        self.fields.iter().any(is_newly_required) || self.drops_a_field(before) && self.adds_a_field(before)
    }
}
