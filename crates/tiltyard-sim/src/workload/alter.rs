//! Stages changes of columns.

use std::collections::BTreeMap;
use std::slice;

use futures::future::try_join_all;
use tiltyard_commit::{Error, Operation, Result, Staging};

use crate::columns::{self, ColumnChange};
use crate::rows::{self, DataFile};

pub(super) async fn stage(staging: &Staging, change: ColumnChange, call: usize) -> Result<Operation> {
    let (base, storage) = (staging.existing()?.manifest(), staging.files().storage());
    let (id, mut fields) = (base.next_field_id()?, base.schema.fields.clone());
    let new = match change {
        ColumnChange::AddNulls => columns::field(id, call, call, true),
        ColumnChange::AddComputed { is_required } => columns::field(id, call, call, !is_required),
        ColumnChange::Cast(column) | ColumnChange::Drop(column) => {
            fields.retain(|field| columns::origin(field) != Some(column));
            if change == ColumnChange::Drop(column) {
                return Ok(Operation::project(fields));
            }
            columns::field(id, column, call, true)
        }
    };
    let computed = base.fragments.iter().filter(|_| change != ColumnChange::AddNulls).map(async |fragment| {
        let file = DataFile::holding(staging.files(), rows::read(storage, &fragment).await?, 1, slice::from_ref(&new));
        storage.write(&file.path, file.bytes).await?;
        Ok::<_, Error>((fragment.id(), file.fragment.decode()?.files))
    });
    let files = BTreeMap::from_iter(try_join_all(computed.collect::<Vec<_>>()).await?);
    fields.push(new);
    Ok(Operation::add_columns(fields, files))
}
