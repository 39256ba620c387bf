//! Reading rows.

mod approximate;
mod explain;
mod nearest;
mod plan;
mod read_ahead;
mod reading;
mod width;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{Float32Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tiltyard_commit::{Error, Result};
use tiltyard_index::Metric;

use crate::Blob;
use crate::reads::{Read, ReadObserver};
use crate::sql::{ColumnPath, Predicate};
use crate::view::View;
pub use approximate::Approximate;
pub use explain::{Explanation, Pruning};
pub(crate) use plan::{Morsel, Plan, unworkable};
pub(crate) use width::{
    MAX_GROWTH, batch_bytes, fixed_width, growth, leading_rows, least_row_bytes, row_bytes, used_bytes,
};

const DISTANCE_COLUMN: &str = "_distance";
const DEFAULT_NEIGHBOURS: u64 = 10;

/// A query on one version of a table, from [`Dataset::scan`](crate::Dataset::scan). Later commits do not affect it.
#[derive(Clone)]
#[must_use = "a scan reads nothing until it is run"]
pub struct Scan {
    view: View,
    columns: Option<Vec<String>>,
    filter: Option<String>,
    /// The filter that partitions were chosen by, so that `now()` is the same for their rows.
    compiled: Option<Predicate>,
    limit: Option<u64>,
    fragments: Option<BTreeSet<u64>>,
    use_indices: bool,
    observer: Option<Arc<dyn ReadObserver>>,
}

impl Scan {
    pub(crate) fn new(view: View, observer: Option<Arc<dyn ReadObserver>>) -> Self {
        Self {
            view,
            columns: None,
            filter: None,
            compiled: None,
            limit: None,
            fragments: None,
            use_indices: true,
            observer,
        }
    }

    /// Returns only these columns, in this order. `a.b` gives field `b` of struct `a`, as a column named `a.b`.
    ///
    /// Here and in a filter, `_rowid` and `_rowaddr` are columns too, and with stable row ids so are
    /// `_row_created_at_version` and `_row_last_updated_at_version`.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Returns only the rows for which this SQL expression is true. It replaces any earlier filter.
    pub fn filter(self, sql: impl Into<String>) -> Self {
        Self { filter: Some(sql.into()), ..self }
    }

    /// Returns at most this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Reads only the fragments with these [ids](crate::Dataset::fragment_ids), so that workers can share a scan. The
    /// version must have them all.
    pub fn fragments(self, ids: impl IntoIterator<Item = u32>) -> Self {
        Self { fragments: Some(ids.into_iter().map(u64::from).collect()), ..self }
    }

    /// Whether indices may answer the filter, which they do by default. The rows are the same either way.
    /// Without them an approximate search is exact.
    pub fn use_indices(self, use_indices: bool) -> Self {
        Self { use_indices, ..self }
    }

    /// Streams the rows in table order, in bounded memory.
    pub async fn stream(&self) -> Result<RowStream> {
        let output = Arc::new(Output::new(&self.view, self.columns.as_deref())?);
        let (schema, limit) = (output.schema.clone(), self.limit.unwrap_or(u64::MAX));
        let plan = output.read_by(self.reaching().await?.read(output.roots()).await?)?.expecting(limit);
        let batches = plan.map(move |morsel| output.shape(morsel.batch));
        let batches = stream::try_unfold((batches, limit), |(mut batches, left)| async move {
            let batch = if left == 0 { None } else { batches.try_next().await? };
            Ok(batch.map(|batch| {
                let rows = left.min(batch.num_rows() as u64);
                (batch.slice(0, rows as usize), (batches, left - rows))
            }))
        });
        Ok(RowStream { schema, batches: batches.fuse().boxed() })
    }

    /// Reads all the rows into memory.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream().await?.try_collect().await
    }

    /// The values of a blob column, or of any binary one, in table order. Large blobs are not read until they are asked to.
    pub async fn blobs(&self, column: &str) -> Result<BoxStream<'static, Result<Option<Blob>>>> {
        let (table, path) = (self.view.storage().clone(), column_path(&self.view, column)?);
        Blob::check_column(&path)?;
        let rows = self.clone().columns([column]).stream().await?;
        Ok(rows.map_ok(move |batch| stream::iter(Blob::all_in(&table, batch.column(0)))).try_flatten().boxed())
    }

    /// Counts the rows. It reads only the columns that the filter needs, and none without a filter.
    pub async fn count(&self) -> Result<u64> {
        let (this, limit) = (self.reaching().await?, self.limit.unwrap_or(u64::MAX));
        if this.filter.is_none() && this.fragments.is_none() {
            self.declare(None, Some(Vec::new())).await?;
            return Ok(this.view.count().await?.min(limit));
        }
        let (mut morsels, mut rows) = (this.read(Some(Vec::new())).await?.no_columns().morsels(), 0);
        while rows < limit
            && let Some(morsel) = morsels.try_next().await?
        {
            rows += morsel.offsets.len() as u64;
        }
        Ok(rows.min(limit))
    }

    /// Says how the rows would be found. It searches the indices, but reads no data file.
    pub async fn explain(&self) -> Result<Explanation> {
        let output = Output::new(&self.view, self.columns.as_deref())?;
        let this = self.reaching().await?;
        Ok(Explanation::new(&this, &output.schema, &this.plan(this.predicate()?).await?))
    }

    /// The rows whose vector in `column` is nearest to `query`, nearest first, with a column `_distance` added.
    ///
    /// The search is exact: it compares every row that passes the filter. It returns as many rows as the limit says,
    /// or ten. Rows whose vector is null, or holds a null or NaN, are left out.
    pub async fn nearest(&self, column: &str, query: &[f32], metric: Metric) -> Result<RecordBatch> {
        let search = nearest::Search::new(column_path(&self.view, column)?, query, metric, self.neighbours())?;
        let this = self.reaching().await?;
        this.rows_of(async { search.run(vec![this.read(None).await?]).await }).await
    }

    /// Like [`Self::nearest`], but through the column's vector index, which is much faster and may miss some rows.
    ///
    /// The filter is applied first, the distances are exact, and fragments that the index does not cover are scanned.
    pub async fn nearest_approximate(&self, column: &str, query: &[f32], effort: Approximate) -> Result<RecordBatch> {
        let (this, column) = (self.reaching().await?, column_path(&self.view, column)?);
        let search = async {
            let (limit, use_indices) = (self.neighbours(), self.use_indices);
            if !this.view.is_partitioned() {
                return effort.run(this.read(None).await?, column, query, limit, use_indices).await;
            }
            let effort = effort.with_metric_for(&this.view, &column).await?;
            // The partitions' own indices know nothing of a transaction's changes.
            if !(use_indices && self.view.is_committed() && this.fragments.is_none()) || this.view.members().is_empty()
            {
                return effort.run(this.read(None).await?, column, query, limit, false).await;
            }
            this.declare(this.compiled.clone(), None).await?;
            effort.run_in_partitions(&this.view, this.compiled.as_ref(), column, query, limit).await
        };
        this.rows_of(search).await
    }

    /// The same scan, with the partitions that it needs if the table has any.
    async fn reaching(&self) -> Result<Cow<'_, Self>> {
        if !self.view.is_partitioned() {
            return Ok(Cow::Borrowed(self));
        }
        if let Some(id) = self.fragments.iter().flatten().find(|id| **id != 0) {
            return Err(Error::invalid_input(format!(
                "a partitioned table counts as one fragment, 0, and has no {id}"
            )));
        }
        let (compiled, fragments) = (self.predicate()?, self.fragments.clone().filter(BTreeSet::is_empty));
        Ok(Cow::Owned(Self {
            view: self.view.reach_matching(compiled.as_ref()).await?,
            compiled,
            fragments,
            ..self.clone()
        }))
    }

    fn neighbours(&self) -> usize {
        usize::try_from(self.limit.unwrap_or(DEFAULT_NEIGHBOURS)).unwrap_or(usize::MAX)
    }

    async fn rows_of(&self, search: impl Future<Output = Result<Vec<nearest::Neighbour>>>) -> Result<RecordBatch> {
        let output = Output::new(&self.view, self.columns.as_deref())?;
        if output.schema.fields().find(DISTANCE_COLUMN).is_some() {
            let clash =
                format!("the search adds a column `{DISTANCE_COLUMN}`, so leave the table's own out of its columns");
            return Err(Error::invalid_input(clash));
        }
        let (distances, addresses): (Vec<_>, Vec<_>) = search.await?.into_iter().unzip();

        let mut fields = output.schema.fields().to_vec();
        let mut columns = Vec::new();
        if !fields.is_empty() {
            let rows = output.read_by(Plan::new(&self.view))?.take(&addresses, u64::MAX).await?;
            let rows = rows.map_err(|_| Error::internal("rows without a limit were refused"))?;
            columns = output.shape(rows)?.columns().to_vec();
        }
        fields.push(Field::new(DISTANCE_COLUMN, DataType::Float32, false).into());
        columns.push(Arc::new(distances.into_iter().map(|distance| distance as f32).collect::<Float32Array>()));
        let schema = Schema::new_with_metadata(fields, output.schema.metadata().clone());
        RecordBatch::try_new(Arc::new(schema), columns).map_err(unworkable)
    }

    fn predicate(&self) -> Result<Option<Predicate>> {
        let parse = |sql: &String| self.compiled.clone().map_or_else(|| self.view.filter(sql), Ok);
        self.filter.as_ref().map(parse).transpose()
    }

    /// The plan of a read whose result depends on these columns of the matching rows.
    async fn read(&self, columns: Option<Vec<String>>) -> Result<Plan> {
        let filter = self.predicate()?;
        self.declare(filter.clone(), columns).await?;
        self.plan(filter).await
    }

    async fn declare(&self, filter: Option<Predicate>, columns: Option<Vec<String>>) -> Result<()> {
        match &self.observer {
            Some(observer) => observer.observe(Read { filter, columns }).await,
            None => Ok(()),
        }
    }

    async fn plan(&self, filter: Option<Predicate>) -> Result<Plan> {
        let mut plan = Plan::new(&self.view);
        if let Some(mut missing) = self.fragments.clone() {
            let manifest = self.view.manifest();
            plan =
                plan.fragments(manifest.fragments.iter().filter(|fragment| missing.remove(&fragment.id())).collect());
            if let Some(id) = missing.first() {
                return Err(Error::invalid_input(format!("version {} has no fragment {id}", manifest.version)));
            }
        }
        plan.filter(filter, self.use_indices).await
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { view, columns, filter, limit, fragments, use_indices, .. } = self;
        f.debug_struct("Scan")
            .field("version", &view.manifest().version)
            .field("columns", columns)
            .field("filter", filter)
            .field("limit", limit)
            .field("fragments", fragments)
            .field("use_indices", use_indices)
            .finish()
    }
}

/// The columns that a caller asked for.
struct Output {
    schema: SchemaRef,
    /// `None` for all of them.
    paths: Option<Vec<ColumnPath>>,
}

impl Output {
    fn new(view: &View, names: Option<&[String]>) -> Result<Self> {
        let scope = view.scope(&names.unwrap_or_default().join(","));
        let table = scope.arrow();
        let Some(names) = names else {
            view.schema().check_supported()?;
            return Ok(Self { schema: table.clone(), paths: None });
        };
        let paths = names.iter().map(|name| ColumnPath::parse(name, table)).collect::<Result<Vec<_>>>()?;
        let field = |(name, path): (&String, &ColumnPath)| match table.fields().find(path.root()) {
            Some((_, column)) if path.names().count() == 1 => column.clone(),
            _ => Field::new(name, path.data_type().clone(), true).into(),
        };
        let fields = names.iter().zip(&paths).map(field).collect();
        crate::schema::check_names(&fields, &fields, "")?;
        Ok(Self { schema: Arc::new(Schema { fields, metadata: table.metadata().clone() }), paths: Some(paths) })
    }

    fn read_by(&self, plan: Plan) -> Result<Plan> {
        match self.roots() {
            Some(roots) => plan.columns(roots),
            None => Ok(plan),
        }
    }

    fn roots(&self) -> Option<Vec<String>> {
        self.paths.as_ref().map(|paths| paths.iter().map(|path| path.root().to_owned()).collect())
    }

    fn shape(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(paths) = &self.paths else { return Ok(batch) };
        let columns = paths.iter().map(|path| path.extract(&batch)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(unworkable)
    }
}

fn column_path(view: &View, name: &str) -> Result<ColumnPath> {
    ColumnPath::parse(name, view.schema().arrow())
}

/// The batches of a scan. None is empty, and the stream ends after an error.
#[must_use = "streams do nothing unless polled"]
pub struct RowStream {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl RowStream {
    pub(crate) fn new(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        let until_error = stream::try_unfold(batches.boxed(), |mut rest| async move {
            Ok(rest.try_next().await?.map(|batch| (batch, rest)))
        });
        Self { schema, batches: until_error.fuse().boxed() }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Stream for RowStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for RowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}
