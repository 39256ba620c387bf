//! Writes one more data file for each fragment, with a column that is new or takes the place of one.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, make_array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use tiltyard_commit::Result;
use tiltyard_format::pb;

use crate::codec::{BATCH_BYTES, FileVersion};
use crate::fragment::row_counts;
use crate::index::Carried;
use crate::scan::{Morsel, Plan, unworkable, used_bytes};
use crate::schema::{Graft, TableSchema};
use crate::sql::Value;
use crate::write::draft::Draft;
use crate::write::redo::Kept;
use crate::write::scratch::FragmentWriter;

/// How many physical rows of a computed column are written at a time, at most.
const WRITE_ROWS: u64 = 64 << 10;

/// New values, and the names that lead to their field from the column.
pub(super) type Recipe = Option<(Vec<String>, Value)>;

/// The work so far. Its SQL is compiled once, so that `now()` is the same for every row.
pub(in crate::write) struct Computed {
    recipe: Recipe,
    column: Vec<pb::Field>,
    /// By fragment id.
    files: BTreeMap<u64, pb::DataFile>,
}

/// Gives the table the top-level column `field`. One that has its name makes way, and lends it its other values, its
/// position and its indices.
pub(super) async fn write_column(
    draft: &mut Draft<'_>,
    field: Field,
    recipe: Recipe,
    earlier: &mut Kept<Computed>,
) -> Result<()> {
    draft.reach_all().await?;
    let column = TableSchema::numbered_from(draft.next_field_id()?, &Schema::new(vec![field.clone()]))?;
    draft.check_storable(&column)?;
    let (view, fields, mut schema) = (draft.view(), column.to_manifest().fields, draft.fields().clone());
    let (mut position, mut indices) = (schema.fields.len(), Carried::default());
    if let Ok(old) = view.schema().column(field.name()) {
        let replaced = schema.with_descendants([old.id]);
        position = schema.fields.iter().position(|field| field.id == old.id).unwrap_or(position);
        schema.fields.retain(|field| !replaced.contains(&field.id));
        indices = Carried::plan(&view, &column, recipe.as_ref().map(|(path, _)| path.as_slice())).await?;
    }
    schema.fields.splice(position..position, fields.iter().cloned());

    earlier.forget_unless(|work| work.column == fields);
    let start = async { Ok(Computed { recipe, column: fields, files: BTreeMap::new() }) };
    let (work, delta) = earlier.resume(&view, start).await?;
    let mut files = work.files.into_iter().filter_map(|(id, file)| Some((delta.id_of(id)?, file))).collect();
    let computed = compute(draft, &column, work.recipe.clone(), &mut files).await;
    // Even a failure keeps the finished files, since another program's cleanup can cause one every time.
    earlier.keep(view, Computed { files: files.clone(), ..work });
    computed?;
    draft.alter(schema, &files)?;
    draft.add_indices(indices).await
}

/// Adds a file that holds `column` for each fragment that has none in `files` yet.
async fn compute(
    draft: &mut Draft<'_>,
    column: &TableSchema,
    recipe: Recipe,
    files: &mut BTreeMap<u64, pb::DataFile>,
) -> Result<()> {
    let (view, field) = (draft.view(), column.arrow().field(0).clone());
    let pending: Vec<_> = view.manifest().fragments.iter().filter(|it| !files.contains_key(&it.id())).collect();
    let mut pass = draft.start_pass(Some(view.count_in(pending.clone().into_iter()).await?));
    let blank = blank(field.data_type());
    let stores_nulls = draft.file_version()? != FileVersion::Legacy
        && field.is_nullable()
        && !column.stored().fields.iter().any(|f| f.logical_type.is_struct());

    let values = recipe.iter().map(|(_, value)| value);
    let old = Some(field.name()).filter(|_| recipe.as_ref().is_none_or(|(path, _)| !path.is_empty()));
    let inputs = values.clone().flat_map(Value::columns).chain(old);
    let plan = Plan::new(&view).fragments(pending.clone()).columns(inputs)?.computing(values.cloned());
    let mut computed = plan.map(move |morsel| {
        let new = recipe.iter().map(|(path, value)| Ok((path.as_slice(), value.evaluate(&morsel.batch)?)));
        let (new, old) = (new.collect::<Result<Vec<_>>>()?, morsel.batch.column_by_name(field.name()));
        Ok((Graft::KeepsNull.apply(old, &field, &new, morsel.offsets.len())?, morsel))
    });
    let mut next = computed.try_next().await?;
    let mut last = next.as_ref().map_or(blank, |(values, _)| values.clone());

    for fragment in pending {
        let (physical_rows, _) = row_counts(&view, &fragment).await?;
        let mut partition = draft.scratch_beside(&fragment)?;
        let mut file =
            ColumnFile { writer: draft.column_writer(column, partition.as_mut())?, column, stores_nulls, rows: 0 };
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

/// One value that is not null, where the type has one of zeros.
fn blank(data_type: &DataType) -> ArrayRef {
    let null = new_null_array(data_type, 1);
    null.to_data().into_builder().nulls(None).build().map_or(null, make_array)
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
