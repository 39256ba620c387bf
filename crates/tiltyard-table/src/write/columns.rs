//! Adding, dropping and renaming columns. Data files name fields by id, so only computing a column writes data.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema};
use futures::TryStreamExt;
use lance_core::datatypes::Field as LanceField;
use tiltyard_commit::{Error, Result};
use tiltyard_format::pb;

use super::change::ColumnChange;
use super::draft::Draft;
use super::scratch::FragmentWriter;
use crate::codec::{BATCH_BYTES, FileVersion};
use crate::fragment::row_counts;
use crate::scan::{Morsel, Plan, unworkable, used_bytes};
use crate::schema::{TableSchema, check_new_name};
use crate::sql::{ColumnPath, Value};

/// How many physical rows of a computed column are written at a time, at most.
const WRITE_ROWS: u64 = 64 << 10;
/// Field metadata that says how to read the values that are already stored.
const LAYOUT_KEYS: [&str; 4] = ["ARROW:extension:name", "lance-encoding:blob", "lance-encoding:packed", "packed"];

/// The work of adding a computed column. Its SQL is compiled once, so that `now()` is the same for every row.
pub(super) struct Computed {
    value: Value,
    column: Vec<pb::Field>,
    /// By fragment id.
    files: BTreeMap<u64, pb::DataFile>,
}

pub(super) async fn apply(draft: &mut Draft<'_>, change: &mut ColumnChange) -> Result<()> {
    let mut schema = draft.fields().clone();
    let mut files = BTreeMap::new();
    match change {
        ColumnChange::Compute { name, sql, earlier } => {
            let value = Value::derive(sql, draft.schema().arrow(), name)?;
            let column = new_column(draft, value.field())?;
            let (view, fields) = (draft.view(), column.to_manifest().fields);
            schema.fields.extend_from_slice(&fields);
            earlier.forget_unless(|work| work.column == fields);
            let start = async { Ok(Computed { value, column: fields, files: BTreeMap::new() }) };
            let (work, delta) = earlier.resume(&view, start).await?;
            files.extend(work.files.into_iter().filter_map(|(id, file)| Some((delta.id_of(id)?, file))));
            let computed = compute(draft, &column, work.value.clone(), &mut files).await;
            // Even a failure keeps the finished files, since another program's cleanup can cause one every time.
            earlier.keep(view, Computed { files: files.clone(), ..work });
            computed?;
        }
        ColumnChange::AddNulls(field) => {
            let name = field.name();
            if !field.is_nullable() {
                return Err(Error::invalid_input(format!(
                    "column `{name}` starts as all nulls, so it must be nullable"
                )));
            }
            if draft.file_version()? == FileVersion::Legacy {
                return Err(Error::invalid_input(format!(
                    "data file version 0.1 cannot leave column `{name}` without values"
                )));
            }
            schema.fields.extend(new_column(draft, field)?.to_manifest().fields);
        }
        ColumnChange::Drop(name) => {
            let (parent, siblings, field) = find(draft.schema(), name)?;
            if siblings.len() == 1 {
                return Err(Error::invalid_input(format!("cannot drop `{name}`, since it would leave no column")));
            }
            if parent.is_some_and(LanceField::is_packed_struct) {
                return Err(Error::unsupported(format!("cannot drop `{name}`, which is a field of a packed struct")));
            }
            let dropped = schema.with_descendants([field.id]);
            schema.fields.retain(|field| !dropped.contains(&field.id));
        }
        ColumnChange::Rename { from, to } => {
            let (_, siblings, field) = find(draft.schema(), from)?;
            check_unused(to, siblings)?;
            schema.fields.iter_mut().filter(|other| other.id == field.id).for_each(|field| field.name.clone_from(to));
        }
    }
    draft.alter(schema, &files)
}

/// The id of the field `name`, whose metadata `key` may be edited.
pub(super) fn annotatable(schema: &TableSchema, name: &str, key: &str) -> Result<i32> {
    if LAYOUT_KEYS.contains(&key) || key.starts_with("lance-schema:") {
        return Err(Error::invalid_input(format!(
            "cannot change {key:?} of column `{name}`: the stored rows depend on it"
        )));
    }
    Ok(find(schema, name)?.2.id)
}

fn new_column(draft: &mut Draft<'_>, field: &Field) -> Result<TableSchema> {
    check_unused(field.name(), &draft.schema().stored().fields)?;
    let column = TableSchema::numbered_from(draft.next_field_id()?, &Schema::new(vec![field.clone()]))?;
    draft.check_storable(&column)?;
    Ok(column)
}

fn check_unused(name: &str, siblings: &[LanceField]) -> Result<()> {
    if siblings.iter().any(|sibling| sibling.name == name) {
        return Err(Error::invalid_input(format!("there is already a column `{name}`")));
    }
    check_new_name(name)
}

/// The field that `name` leads to, after its parent and all that parent's children.
fn find<'a>(schema: &'a TableSchema, name: &str) -> Result<(Option<&'a LanceField>, &'a [LanceField], &'a LanceField)> {
    let path = ColumnPath::parse(name, schema.arrow())?;
    let mut found = (None, schema.stored().fields.as_slice(), schema.column(path.root())?);
    for step in path.names().skip(1) {
        let parent = found.2;
        let child = parent.children.iter().find(|child| child.name == step);
        found = (
            Some(parent),
            &parent.children,
            child.ok_or_else(|| crate::schema::unknown_column(name, schema.arrow().fields()))?,
        );
    }
    Ok(found)
}

/// Adds a file that holds `column` for each fragment that has none in `files` yet.
async fn compute(
    draft: &mut Draft<'_>,
    column: &TableSchema,
    value: Value,
    files: &mut BTreeMap<u64, pb::DataFile>,
) -> Result<()> {
    let view = draft.view();
    let pending: Vec<_> = view.manifest().fragments.iter().filter(|it| !files.contains_key(&it.id())).collect();
    let mut pass = draft.start_pass(Some(view.count_in(pending.clone().into_iter()).await?));
    let mut last = new_null_array(value.field().data_type(), 1);
    let plan = Plan::new(&view).fragments(pending.clone()).columns(value.columns())?.computing([value.clone()]);
    let mut computed = plan.map(move |morsel| Ok((value.evaluate(&morsel.batch)?, morsel)));
    let mut next = computed.try_next().await?;
    let stores_nulls = draft.file_version()? != FileVersion::Legacy
        && !column.stored().fields.iter().any(|f| f.logical_type.is_struct());

    for fragment in pending {
        let (physical_rows, _) = row_counts(&view, &fragment).await?;
        let mut file = ColumnFile { writer: draft.column_writer(column)?, column, stores_nulls, rows: 0 };
        while let Some((values, morsel)) = next.take_if(|(_, morsel)| u64::from(morsel.fragment) == fragment.id()) {
            file.write(&values, &morsel).await?;
            pass.advance(values.len());
            last = values;
            next = computed.try_next().await?;
        }
        file.write_until(physical_rows as u32, &last, &mut std::iter::empty().peekable()).await?;
        files.extend(file.writer.into_file().await?.map(|file| (fragment.id(), file)));
    }
    Ok(())
}

/// A fragment's new file, which needs a value for each deleted row too.
struct ColumnFile<'a> {
    writer: FragmentWriter<'a>,
    column: &'a TableSchema,
    /// Whether deleted rows get null, or else a copy of some live row's value.
    stores_nulls: bool,
    rows: u32,
}

impl ColumnFile<'_> {
    async fn write(&mut self, values: &ArrayRef, morsel: &Morsel) -> Result<()> {
        let live: Vec<(u32, u32)> = morsel.offsets.offsets().zip(0..).collect();
        let end = live.last().map_or(self.rows, |(offset, _)| offset + 1);
        self.write_until(end, values, &mut live.into_iter().peekable()).await
    }

    /// Writes the rows before offset `end`. `live` pairs the offsets of live rows with their positions in `values`.
    async fn write_until(
        &mut self,
        end: u32,
        values: &ArrayRef,
        live: &mut std::iter::Peekable<impl Iterator<Item = (u32, u32)>>,
    ) -> Result<()> {
        let filler = (!self.stores_nulls).then_some(0);
        // The live rows fit one batch, but any number of deleted ones can lie between them.
        let filled = if self.stores_nulls { new_null_array(values.data_type(), 1) } else { values.slice(0, 1) };
        let at_a_time = (BATCH_BYTES / used_bytes(&filled).max(1)).clamp(1, WRITE_ROWS) as u32;
        while self.rows < end {
            let offsets = self.rows..end.min(self.rows.saturating_add(at_a_time));
            self.rows = offsets.end;
            let position = |offset| live.next_if(|(next, _)| *next == offset).map(|(_, position)| position).or(filler);
            let spread = take(values, &offsets.map(position).collect::<UInt32Array>(), None).map_err(unworkable)?;
            let batch = RecordBatch::try_from_iter(self.column.names().map(|name| (name, spread.clone())))
                .map_err(unworkable)?;
            self.writer.write(&crate::schema::conform(&batch, self.column.arrow())?).await?;
        }
        Ok(())
    }
}
