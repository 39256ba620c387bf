//! A change's rows, which can be read only once but may be staged many times.
//!
//! The first staging writes them to data files. Later ones reuse those files, or copy from them if the table's
//! schema or file version has changed meanwhile.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::{Error, Result, Subject};
use tiltyard_format::Fragment;

use super::draft::Draft;
use super::partitioned::Router;
use super::{FragmentSet, Rows};
use crate::blob::is_blob;
use crate::codec::{FileVersion, check_size};
use crate::scan::{MAX_GROWTH, growth};
use crate::schema::{TableSchema, check_columns, check_names, conform};

const PARALLEL_CHECKS: usize = 32;

#[derive(Debug)]
pub(super) enum Input {
    Unread(Rows),
    /// Written by someone else, and not checked yet.
    Staged(FragmentSet),
    Written(Written),
    /// Reading began and did not finish.
    Spent,
}

/// Rows in data files.
#[derive(Debug, Clone)]
pub(super) struct Written {
    pub(super) schema: TableSchema,
    pub(super) version: FileVersion,
    pub(super) fragments: Vec<Fragment>,
}

impl Written {
    pub(super) fn rows(&self) -> u64 {
        self.fragments.iter().filter_map(|fragment| fragment.physical_rows().ok()).fold(0, u64::saturating_add)
    }
}

/// Which of the table's columns the rows must have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Required {
    NotNullable,
    None,
}

impl From<Rows> for Input {
    fn from(rows: Rows) -> Self {
        Self::Unread(rows)
    }
}

impl Input {
    pub(super) fn fragment_set(&self) -> Option<&FragmentSet> {
        if let Self::Staged(set) = self { Some(set) } else { None }
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        match self {
            Self::Unread(rows) => Ok(rows.schema().clone()),
            Self::Staged(FragmentSet { written, .. }) | Self::Written(written) => Ok(written.schema.arrow().clone()),
            Self::Spent => Err(spent()),
        }
    }

    /// The rows as fragments that fit the draft's schema.
    pub(super) async fn write(&mut self, draft: &mut Draft<'_>, required: Required) -> Result<Written> {
        let (given, table, version) = (self.schema()?, draft.schema().clone(), draft.file_version()?);
        let is_void = |field: &&FieldRef| draft.has_evolved && field.data_type().is_null() && !table.has(field.name());
        let (left_out, kept): (Vec<_>, Vec<_>) = given.fields().iter().partition(is_void);
        let (left_out, given) = (
            Fields::from_iter(left_out.into_iter().cloned()),
            Arc::new(Schema::new(Fields::from_iter(kept.into_iter().cloned()))),
        );
        let is_nothing = given.fields().is_empty() && matches!(self, Self::Unread(rows) if rows.total() == Some(0));
        match required {
            Required::NotNullable if !is_nothing => check_columns(&given, table.arrow())?,
            _ => check_names(given.fields(), table.arrow().fields(), "")?,
        }
        let schema = table.retain(|name| given.fields().find(name).is_some());
        if schema.is_empty() && !is_nothing {
            return Err(Error::invalid_input("the rows have no columns"));
        }
        if version == FileVersion::Legacy
            && required == Required::NotNullable
            && !is_nothing
            && let Some(name) = table.names().find(|name| !schema.has(name))
        {
            return Err(Error::invalid_input(format!(
                "the rows lack column `{name}`, which data file version 0.1 requires"
            )));
        }
        schema.check_supported()?;

        if let Self::Staged(set) = self {
            let written = draft.take_routed(set).await?;
            check_staged(&written, draft).await?;
            *self = Self::Written(written);
        }
        // The rows of a merge are only its source. What it makes of them is routed when the draft is done.
        let is_routed = draft.layout.is_some() && required == Required::NotNullable;
        if let Self::Written(written) = self
            && (!is_routed || draft.are_in_place(&written.fragments)?)
            && written.version == version
            && written.schema.is_part_of(&table)
        {
            return Ok(written.clone());
        }
        // The types are checked before a row is read, and also when there are none.
        conform(&RecordBatch::new_empty(given), schema.arrow())?;
        let router = if is_routed { Some(Router::new(draft).await?) } else { None };
        let written = self.copy(draft, schema, version, &left_out, router).await?;
        if is_nothing {
            *self = Self::Unread(Vec::new().into());
        }
        Ok(written)
    }

    /// Sets these `columns` of the rows aside, to be read back. They may be other than the table's schema or
    /// its file version allows, so these files follow neither.
    pub(super) async fn set_aside(&mut self, draft: &mut Draft<'_>, columns: &Fields) -> Result<Written> {
        let schema = TableSchema::from_arrow(&Schema::new(columns.clone()))?;
        if let Self::Written(written) = self
            && written.schema.arrow() == schema.arrow()
        {
            return Ok(written.clone());
        }
        let left_out = self.schema()?.fields().iter().filter(|field| !schema.has(field.name())).cloned().collect();
        self.copy(draft, schema, FileVersion::default(), &left_out, None).await
    }

    /// Writes the rows, or those that were written before, without the columns that are `left_out`.
    async fn copy(
        &mut self,
        draft: &mut Draft<'_>,
        schema: TableSchema,
        version: FileVersion,
        left_out: &Fields,
        mut router: Option<Router>,
    ) -> Result<Written> {
        let (total, mut batches) = match self {
            Self::Written(written) => (Some(written.rows()), draft.plan_over(written).map(|morsel| Ok(morsel.batch))),
            _ => {
                let Self::Unread(rows) = std::mem::replace(self, Self::Spent) else { return Err(spent()) };
                (rows.total(), rows.into_stream())
            }
        };
        let copies_blobs = draft.options.copies_blobs;
        let (mut pass, mut writer) =
            (draft.start_pass(total), draft.writer(&schema)?.in_version(version).copying_blobs(copies_blobs));
        while let Some(mut batch) = batches.try_next().await? {
            for field in left_out {
                batch.schema().index_of(field.name()).ok().map(|index| batch.remove_column(index));
            }
            let mut pieces = vec![batch.clone()];
            while let Some(piece) = pieces.pop() {
                let half = piece.num_rows() / 2;
                if half > 0 && growth(&piece, schema.arrow().fields()) > MAX_GROWTH {
                    pieces.extend([piece.slice(half, piece.num_rows() - half), piece.slice(0, half)]);
                } else if let Some(router) = &mut router {
                    router.push(conform(&piece, schema.arrow())?).await?;
                } else {
                    writer.write(&conform(&piece, schema.arrow())?).await?;
                }
            }
            pass.advance(batch.num_rows());
        }
        let mut fragments = writer.into_fragments().await?;
        if let Some(router) = router {
            fragments = router.write(draft, &schema).await?;
        }
        let written = Written { fragments, schema, version };
        *self = Self::Written(written.clone());
        Ok(written)
    }
}

/// The field with nulls allowed in it and in its struct fields, and without the metadata that may forbid them. A blob stays one.
pub(super) fn relaxed(field: &FieldRef) -> FieldRef {
    if is_blob(field) {
        return field.as_ref().clone().with_nullable(true).into();
    }
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(relaxed).collect()),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), data_type, true))
}

/// Checks that a worker's files are in this table, and whole.
async fn check_staged(written: &Written, draft: &Draft<'_>) -> Result<()> {
    let storage = draft.storage();
    let mut files = Vec::new();
    for fragment in &written.fragments {
        for file in fragment.decode().map_err(|cause| Error::invalid_input(cause.to_string()))?.files {
            files.push((draft.columns().data_file(&file)?.1, file.file_size_bytes));
        }
    }
    let check = |(path, recorded)| async move {
        match check_size(storage, &path, recorded).await {
            Err(error) if error.is_not_found(Subject::File) => Err(Error::invalid_input(format!(
                "a fragment set names {path}, which does not exist; was it written for another table?"
            ))),
            checked => checked,
        }
    };
    stream::iter(files).map(check).buffer_unordered(PARALLEL_CHECKS).try_collect().await
}

fn spent() -> Error {
    Error::invalid_input("an earlier attempt read some of the rows and failed, so they cannot be staged again")
}
