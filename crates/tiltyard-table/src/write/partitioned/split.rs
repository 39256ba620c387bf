//! Splits what a draft does to a partitioned table into one transaction for each partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::partitioned::ROWS;
use tiltyard_commit::{Error, Operation, PartitionedWrite, Result, Snapshot, Staging, Table};
use url::Url;

use super::route::Route;
use super::too_many_for_store;
use crate::partitioned::{refuse_pinned, without_bases};
use crate::table_files::transaction;
use crate::write::draft::{Draft, Edit};

/// Which partitions get a version.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::write) enum Scope {
    /// Those whose rows change.
    Edited,
    /// All, since their columns change. The draft has reached for them.
    All,
    /// All that a create or an overwrite leaves with other contents.
    Replaced,
}

struct Part {
    table: Table,
    /// The outer `None` until it has been looked up.
    base: Option<Option<Snapshot>>,
    /// If it gets new rows.
    route: Option<Arc<Route>>,
    edit: Edit,
}

/// `operation` is what makes an edit of one table that exists.
pub(in crate::write) async fn split(
    draft: &Draft<'_>,
    anchor: &Staging,
    edit: Edit,
    scope: Scope,
    operation: &(dyn Fn(Edit) -> Operation + Sync),
) -> Result<PartitionedWrite> {
    let (view, mut layout) = (draft.columns(), draft.layout()?.clone());
    layout.formulas(draft.schema())?;
    layout.follow(draft.base.schema(), draft.schema());
    layout.next_field_id = layout.next_field_id.max(draft.lowest_new_field_id);
    let is_exclusive = draft.is_exclusive || scope != Scope::Edited || !edit.keys.is_empty();

    let (keys, mut parts) = (edit.keys.clone(), by_partition(draft, edit, scope)?);
    if scope == Scope::Replaced && anchor.base().is_some() {
        for table in view.partitions()?.all().await? {
            parts.entry(table.storage().url().clone()).or_insert_with(|| Part::new(table, None));
        }
    }
    let version = anchor.base().map_or(0, Snapshot::version);
    let look_up = async |mut part: Part| {
        if part.base.is_none() {
            part.base = Some(if version == 0 { None } else { part.table.as_of(anchor.table(), version).await? });
        }
        Ok::<_, Error>(part)
    };
    let looked_up = try_join_all(parts.into_values().map(look_up));
    let (parts, pinned) = futures::try_join!(looked_up, view.pinned_partitions(&layout))?;

    let (schema, file_version, mut partitions) = (draft.fields(), draft.file_version()?.to_string(), Vec::new());
    for Part { table, base, route, edit } in parts {
        let base = base.flatten();
        let is_as_wanted = |base: &Snapshot| base.manifest().fragments.is_empty() && base.manifest().schema == *schema;
        let operation = match (&base, scope) {
            (_, Scope::Replaced) if route.is_none() && base.as_ref().is_none_or(is_as_wanted) => continue,
            (Some(base), _) if base.manifest().has_stable_row_ids() => {
                return Err(Error::unsupported(format!("the partition {} has stable row ids", table.storage())));
            }
            (Some(_), Scope::Replaced) => Operation::overwrite(schema.clone(), &file_version, edit.fragments),
            (None, _) => Operation::create_or_append(schema.clone(), &file_version, edit.fragments),
            (Some(base), _) if base.manifest().file_version()? != file_version => {
                let fault = format!("the partition {} has another data file version than its table", table.storage());
                return Err(Error::unsupported(format!("{fault}: overwrite the table with its own rows")));
            }
            (Some(_), _) => operation(Edit { keys: keys.clone(), ..edit }),
        };
        if pinned.iter().any(|pinned| pinned.storage().url() == table.storage().url()) {
            return Err(refuse_pinned(&table));
        }
        let mut transaction = transaction(base.as_ref(), operation, view.cache());
        if let Some(route) = route.filter(|_| base.is_none()) {
            let rows = json!(route.partition.rows(&route.spec)).to_string();
            transaction = transaction.with_bookkeeper(Arc::new(BTreeMap::from([(ROWS.to_owned(), Some(rows))])));
        }
        partitions.push((table, transaction));
    }
    let room = anchor.table().max_tables().saturating_sub(1);
    if partitions.len() > room {
        return Err(too_many_for_store(room));
    }
    Ok(PartitionedWrite {
        partitions,
        entries: layout.entries(schema, anchor.base().map(Snapshot::manifest)),
        is_exclusive,
    })
}

impl Part {
    fn new(table: Table, base: Option<Snapshot>) -> Self {
        Self { table, base: base.map(Some), route: None, edit: Edit::default() }
    }
}

/// The edit of each partition, under the ids that its fragments have there.
fn by_partition(draft: &Draft<'_>, mut edit: Edit, scope: Scope) -> Result<BTreeMap<Url, Part>> {
    let mut parts = BTreeMap::new();
    for member in draft.columns().members() {
        let mut part = Part::new(member.table.clone(), Some(member.version.clone()));
        for (own, id) in member.ids() {
            part.edit.deleted.extend(edit.deleted.remove(&id).map(|rows| (own, rows)));
            if let Some(mut files) = edit.files.remove(&id) {
                files.iter_mut().for_each(|file| file.base_id = None);
                part.edit.files.insert(own, files);
            }
        }
        parts.insert(member.table.storage().url().clone(), part);
    }
    for fragment in &edit.fragments {
        let route =
            draft.scratch.routes.of(fragment)?.ok_or_else(|| Error::internal("a fragment is in no partition"))?;
        let part =
            parts.entry(route.table.storage().url().clone()).or_insert_with(|| Part::new(route.table.clone(), None));
        part.route = Some(route.clone());
        part.edit.fragments.push(without_bases(fragment)?);
    }
    parts.retain(|_, part| scope == Scope::All || part.route.is_some() || !part.edit.deleted.is_empty());
    Ok(parts)
}
