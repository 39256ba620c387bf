//! What is special to a commit that found no table: one may come meanwhile, and may go again with the commit's files.

use std::borrow::Cow;
use std::collections::BTreeSet;

use object_store::path::Path;

use crate::table::ancestry::check_same_table;
use crate::transaction::operation::{Change, IfExists};
use crate::{Conflict, Error, Overlap, Result, Snapshot, Storage, Subject};

/// The tables that one creation has come across.
#[derive(Default)]
pub(super) struct Creation {
    /// The latest version that it has found in its way.
    met: Option<Snapshot>,
    /// The files that its version 1 names, once it has proposed that.
    pub(super) proposed: BTreeSet<Path>,
    /// Whether its version 1 has lost a race. A copy of that request can still win after the winner's drop.
    pub(super) has_lost: bool,
    /// Whether a drop may have taken its version 1 for a table.
    pub(super) may_have_been_dropped: bool,
}

impl Creation {
    /// Fails if a table that may have had the creation's files has gone. Its drop may still be removing them.
    pub(super) async fn meet(&mut self, table: &Storage, head: Option<&Snapshot>) -> Result<()> {
        match (head, std::mem::replace(&mut self.met, head.cloned())) {
            (Some(head), Some(met)) => check_same_table(table, &met, head).await,
            (None, met) if met.is_some() || self.may_have_been_dropped => {
                Err(Conflict::retryable(table, 1, "it was created and dropped meanwhile").over(Overlap::Table))
            }
            _ => Ok(()),
        }
    }
}

/// What a creation turns into when the table exists.
pub(super) fn change_for<'a>(table: &Storage, change: &'a Change, head: Option<&Snapshot>) -> Result<Cow<'a, Change>> {
    let (Change::Overwrite { schema, file_version, fragments, if_exists, stable_row_ids }, Some(head)) = (change, head)
    else {
        return Ok(Cow::Borrowed(change));
    };
    let existing = head.manifest();
    if *stable_row_ids && !existing.has_stable_row_ids() && *if_exists != IfExists::Fail {
        return Err(Conflict::retryable(table, head.version(), "it has no stable row ids").into());
    }
    match if_exists {
        IfExists::Replace => Ok(Cow::Borrowed(change)),
        IfExists::Fail => Err(Error::already_exists(Subject::Table, table)),
        IfExists::Conflict => Err(Conflict::retryable(table, head.version(), "it created the table").into()),
        IfExists::Append if existing.schema.fields == schema.fields && existing.file_version()? == *file_version => {
            Ok(Cow::Owned(Change::Append { fragments: fragments.clone() }))
        }
        IfExists::Append => {
            Err(Conflict::retryable(table, head.version(), "the table was created with another schema")
                .over(Overlap::Schema))
        }
    }
}
