//! Stable row ids, and the versions at which each row was created and last updated.

mod encoding;
mod runs;

use std::ops::Range;

pub use self::runs::Runs;
use crate::{Error, Fragment, Result, wire};

const IDS: u32 = 5;
const UPDATED: u32 = 7;
const CREATED: u32 = 9;

/// Who the physical rows of one fragment are.
///
/// Until the fragment is committed, [`Self::PENDING`] stands for the version that it will be in. A row that is created
/// then has no id yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// Each row's id.
    pub ids: Runs<1>,
    /// The version that inserted it.
    pub created: Runs<0>,
    /// The version that gave it its values.
    pub updated: Runs<0>,
}

impl Lineage {
    /// The version that is being committed.
    pub const PENDING: u64 = 0;

    /// That of `fragment`. If it has none, all its rows are new.
    pub fn of(fragment: &Fragment) -> Result<Self> {
        let (bytes, rows, mut lineage) = (fragment.as_bytes(), fragment.physical_rows()?, Self::default());
        if rows > 1 << 32 {
            return Err(Error::corrupt(format!(
                "fragment {} has more rows than addresses can tell apart",
                fragment.id()
            )));
        }
        let field = |number| Ok::<_, Error>(wire::find(bytes, number)?.map(|record| &bytes[record.payload]));
        let Some(ids) = field(IDS)? else {
            lineage.push_new(rows);
            return Ok(lineage);
        };
        lineage.ids = encoding::decode_ids(ids)?;
        for (number, versions) in [(CREATED, &mut lineage.created), (UPDATED, &mut lineage.updated)] {
            match field(number)? {
                Some(encoded) => *versions = encoding::decode_versions(encoded)?,
                None => versions.push(1, rows),
            }
        }
        if [lineage.ids.rows(), lineage.created.rows(), lineage.updated.rows()] != [rows; 3] {
            return Err(Error::corrupt(format!("fragment {} lacks an id or a version for each row", fragment.id())));
        }
        Ok(lineage)
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.ids.rows()
    }

    /// Adds rows that are inserted.
    pub fn push_new(&mut self, count: u64) {
        self.ids.push(self.rows(), count);
        self.created.push(Self::PENDING, count);
        self.updated.push(Self::PENDING, count);
    }

    /// Adds `rows` of `other`.
    pub fn extend_from(&mut self, other: &Self, rows: Range<u64>) {
        self.ids.extend_from(&other.ids, rows.clone());
        self.created.extend_from(&other.created, rows.clone());
        self.updated.extend_from(&other.updated, rows);
    }

    /// The same rows, all updated by `version`.
    pub fn updated_at(self, version: u64) -> Self {
        let mut updated = Runs::default();
        updated.push(version, self.rows());
        Self { updated, ..self }
    }

    /// The same rows, all inserted by `version`.
    pub fn created_at(&self, version: u64) -> Self {
        self.with_versions(|_| version)
    }

    /// The same rows as `version` has them. The new ones get ids from `next_id` on.
    pub fn committed(&self, version: u64, next_id: &mut u64) -> Result<Self> {
        let mut ids = Runs::default();
        for (rows, created) in self.created.all() {
            if created == Self::PENDING {
                let end = next_id.checked_add(rows.end - rows.start);
                let end = end.ok_or_else(|| Error::Unsupported("the table has used up its row ids".into()))?;
                ids.push(std::mem::replace(next_id, end), rows.end - rows.start);
            } else {
                ids.extend_from(&self.ids, rows);
            }
        }
        Ok(Self { ids, ..self.with_versions(|own| if own == Self::PENDING { version } else { own }) })
    }

    /// The same rows, with all that has happened to them after `base` pending again.
    pub fn reopened(&self, base: u64) -> Self {
        self.with_versions(|own| if own > base { Self::PENDING } else { own })
    }

    fn with_versions(&self, change: impl Fn(u64) -> u64) -> Self {
        let changed = |versions: &Runs<0>| {
            let mut changed = Runs::default();
            versions.all().for_each(|(rows, version)| changed.push(change(version), rows.end - rows.start));
            changed
        };
        Self { ids: self.ids.clone(), created: changed(&self.created), updated: changed(&self.updated) }
    }
}

impl Fragment {
    /// Whether it says who its rows are.
    pub fn has_lineage(&self) -> Result<bool> {
        Ok(wire::find(self.as_bytes(), IDS)?.is_some())
    }

    /// The same fragment with another [`Lineage`].
    pub fn with_lineage(&self, lineage: &Lineage) -> Result<Self> {
        let with =
            |fragment: &Self, number, bytes: Vec<u8>| fragment.replace(number, &wire::bytes_field(number, &bytes));
        let fragment = with(self, IDS, encoding::encode_ids(&lineage.ids))?;
        let fragment = with(&fragment, UPDATED, encoding::encode_versions(&lineage.updated))?;
        with(&fragment, CREATED, encoding::encode_versions(&lineage.created))
    }

    /// The same fragment with its lineage [reopened](Lineage::reopened), if it has any.
    pub fn reopened(&self, base: u64) -> Result<Self> {
        if self.has_lineage()? { self.with_lineage(&Lineage::of(self)?.reopened(base)) } else { Ok(self.clone()) }
    }
}
