//! Partitioned tables. A [`Dataset`] of one is at a version of its [anchor](tiltyard_commit::partitioned).
//!
//! A read or a write *reaches* for the partitions that it needs. Their fragments then make up one view, on which
//! everything works as on any table, and a write's outcome is split among the partitions again.
//!
//! | Step | Where |
//! |-|-|
//! | the specs, and the values that they give to rows | [`layout`], [`formula`] |
//! | which partitions a filter can match | [`prune`] |
//! | one view of their fragments | [`reach`], with [`bases`] |
//! | rows into their partitions, and one transaction for each | `write::partitioned` |
//! | compaction, maintenance and verification of each | [`upkeep`]; `index::partitioned` |

mod bases;
mod formula;
mod layout;
mod prune;
mod reach;
mod upkeep;

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::util::display::array_value_to_string;
use serde::Serialize;
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::{Name, Result};
use tiltyard_partition::Term;

pub(crate) use self::bases::{Bases, without_bases};
pub(crate) use self::formula::{Distinct, Formula};
pub(crate) use self::layout::{IndexRecipe, Layout};
pub(crate) use self::prune::possible;
pub(crate) use self::reach::{FIRST_ADDED_FRAGMENT, LastListing, Member, Reached, refuse_pinned};
pub(crate) use self::upkeep::{misplaced_rows, only_describing};
use crate::Dataset;

/// The most partitions that the rows of one write may go to. More are a sign of a mistake, such as partitioning by a key.
pub const MAX_PARTITIONS_PER_WRITE: usize = 20_000;

/// One partition, from [`Dataset::partitions`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Partition {
    /// Its name in the catalog.
    pub name: Name,
    /// Its root, as any Lance program would open it.
    pub location: String,
    /// Its own version.
    pub version: u64,
    /// What its rows have in common, by the id of each partition field. `None` is null.
    pub values: BTreeMap<String, Option<String>>,
    /// The number of its rows.
    pub rows: u64,
    /// The number of its fragments.
    pub fragments: usize,
}

impl Dataset {
    /// Whether the table was created with [`Change::partition_by`](crate::Change::partition_by).
    pub fn is_partitioned(&self) -> bool {
        self.view().is_partitioned()
    }

    /// How new rows are partitioned, as [`Change::partition_by`](crate::Change::partition_by) takes it. Empty for a table
    /// that is not partitioned.
    pub fn partitioned_by(&self) -> Result<Vec<String>> {
        let view = self.view();
        if !view.is_partitioned() {
            return Ok(Vec::new());
        }
        Ok(Term::describe(&Layout::of(view.manifest())?.terms(view.schema())?))
    }

    /// The partitions at the handle's version, by spec and then by value.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        let view = self.view().reach_all().await?;
        let describe = async |member: &Member| {
            let fields = member.entry.spec.iter().flat_map(|spec| &spec.fields).zip(&member.entry.values);
            let values = fields.filter_map(|(field, value)| Some((field.field_id.clone(), text(value.as_ref()?))));
            let values = values.collect();
            Ok(Partition {
                name: member.table.name().unwrap_or_default(),
                location: member.table.storage().to_string(),
                version: member.version.version(),
                values,
                rows: member.view(&view)?.count().await?,
                fragments: member.version.manifest().fragments.len(),
            })
        };
        try_join_all(view.members().iter().map(|member| describe(member))).await
    }
}

fn text(value: &ArrayRef) -> Option<String> {
    array_value_to_string(value, 0).ok().filter(|_| value.is_valid(0))
}
