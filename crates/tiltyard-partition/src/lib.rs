//! The rules of Lance's partitioned namespace, on Arrow arrays. `tiltyard-table` applies them to reads and writes.
//!
//! | To | Use |
//! |-|-|
//! | read what a user asks for, such as `day(ts)` | [`Term`] |
//! | describe how rows are partitioned | [`Spec`], [`Transform`] |
//! | sort rows into their partitions | [`Splitter`] |
//! | name a partition, and describe it to the catalog | [`Partition`] |
//! | find the partitions in a catalog's rows, and rule some out | [`Listing`], [`Group`] |

mod calendar;
mod layout;
mod listing;
mod prune;
mod spec;
mod split;
mod term;
mod transform;
mod value;

pub use layout::{Partition, catalog_column, catalog_fields, values_of};
pub use listing::{Entry, Listing, Pin};
pub use prune::{Group, Side};
pub use spec::{Field, Rule, Spec};
pub use split::{Share, Splitter};
pub use term::Term;
pub use transform::Transform;
pub use value::plain;

fn unworkable(cause: arrow::error::ArrowError) -> tiltyard_commit::Error {
    tiltyard_commit::Error::invalid_input(format!("the rows cannot be partitioned: {cause}"))
}
