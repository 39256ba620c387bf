//! Several files as one stream of batches with one schema.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader, new_empty_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::columnar::{Batches, lazily};
use crate::columns::{self, Mapping, Names, fold, undotted};
use crate::error::{Error, Result, quoted};
use crate::evolve::evolved;
use crate::folders::{Folder, FolderColumns};
use crate::json::mask;
use crate::options::Options;
use crate::source::{Body, Source};
use crate::types::{settle, type_name, widen};
use crate::{conform, pieces};

/// The rows of some files, in order, as batches of one schema.
///
/// An error among the batches is an [`ArrowError::ExternalError`] that holds an [`Error`], and is the last item.
pub struct Reader {
    schema: SchemaRef,
    rows: Option<u64>,
    notes: Vec<String>,
    batches: Batches,
}

impl Reader {
    /// Reads text files through once, and the schemas of the others, to settle the columns and their types.
    pub fn open(sources: impl IntoIterator<Item = Source>, options: &Options) -> Result<Self> {
        let mut files = sources.into_iter().map(|source| File::open(source, options)).collect::<Result<Vec<_>>>()?;
        let first_name = files.first().map(|file| file.name.clone()).unwrap_or_default();
        // An empty file has no columns to match.
        files.retain(|file| !file.fields.is_empty() || file.rows != Some(0));
        let (mut notes, mut batches) = (Vec::new(), Vec::new());
        let folders = Arc::new(FolderColumns::read(&files, options, &mut notes)?);
        let schema = schema_of_files(&files, folders.fields(), options)?;
        if schema.fields().is_empty() {
            return Err(Error::new("the input is empty, so it has no columns to give a table").in_file(&first_name));
        }
        check_given_types(&with_folders(&schema, folders.fields(), options), options)?;
        let schema = if options.omit_absent { without_absent(&schema, &files, options)? } else { schema };
        let is_json = |file: &File| matches!(&file.body, Body::Text(text) if text.survey.dialect.is_none());
        let (schema, fields) = mask::add(schema, files.len() > 1 || files.iter().any(is_json), options)?;
        let rows = files.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.rows?));
        let (whole, options) = (with_folders(&schema, folders.fields(), options), &Arc::new(options.clone()));
        for (number, file) in files.into_iter().enumerate() {
            let mapping = file.mapping(&schema, &fields, options).map_err(|error| error.in_file(&file.name))?;
            notes.extend(file.notes(&mapping).iter().map(|note| format!("{}: {note}", file.name)));
            let (name, folders, whole) = (file.name.clone(), folders.clone(), whole.clone());
            let complete = move |batch: Result<_>| folders.complete(number, batch?, &whole);
            let of_file = lazily(move || file.batches(mapping)).map(complete);
            batches.push(of_file.map(move |batch| batch.map_err(|error| error.in_file(&name))));
        }
        Ok(Self { schema: whole, rows, notes, batches: Box::new(batches.into_iter().flatten()) })
    }

    pub(crate) fn into_batches(self) -> Batches {
        self.batches
    }

    /// About how many rows there are, unless a file does not tell before it is read.
    pub fn expected_rows(&self) -> Option<u64> {
        self.rows
    }

    /// What was decided on the user's behalf, such as a title that is skipped, as sentences to show them.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.batches.next()?;
        if batch.is_err() {
            self.batches = Box::new(std::iter::empty());
        }
        Some(batch.map_err(|error| ArrowError::ExternalError(Box::new(error))))
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) fields: Fields,
    pub(crate) folders: Vec<Folder>,
    rows: Option<u64>,
    pub(crate) body: Body,
}

impl File {
    fn open(mut source: Source, options: &Options) -> Result<Self> {
        let (name, folders) = (source.name.clone(), std::mem::take(&mut source.folders));
        let body = source.open(options).map_err(|error| error.in_file(&name))?;
        let (fields, rows) = match &body {
            Body::Text(text) => (text.fields(options), Some(text.survey.rows)),
            Body::Columnar(file) => (file.schema.fields().clone(), file.rows),
        };
        Ok(Self { name, fields, folders, rows, body })
    }

    fn mapping(&self, schema: &SchemaRef, fields: &Fields, options: &Arc<Options>) -> Result<Arc<Mapping>> {
        let names: Vec<&str> = self.fields.iter().map(|field| field.name().as_str()).collect();
        let mapping = Mapping::new(schema.clone(), fields.clone(), &names, options)?;
        if matches!(self.body, Body::Columnar(_)) {
            // Types that can never match are refused before any row is read.
            for (index, field) in mapping.present() {
                conform::column(&new_empty_array(self.fields[index].data_type()), field, options)?;
            }
        }
        Ok(Arc::new(mapping))
    }

    fn notes(&self, mapping: &Mapping) -> Vec<String> {
        let mut notes = if let Body::Text(text) = &self.body { text.notes(mapping) } else { Vec::new() };
        let dotted = self.fields.iter().map(|field| field.name()).find(|name| name.contains('.'));
        if let Some(name) = dotted.filter(|_| mapping.options.schema.is_none()) {
            notes.push(format!("a name cannot hold a dot, so {} becomes {}", quoted(name), quoted(&undotted(name))));
        }
        let is_void = |field: &Field| mapping.options.widen && field.data_type().is_null();
        for (_, field) in mapping.present().filter(|(_, field)| is_void(field)) {
            notes.push(format!(
                "column {} has no value, and is added once it has one, or a --type",
                quoted(field.name())
            ));
        }
        if mapping.absent().next().is_some() {
            notes.push(format!("columns that the file lacks are null: {}", columns::list(mapping.absent())));
        }
        notes
    }

    fn batches(self, mapping: Arc<Mapping>) -> Result<Batches> {
        let shared = mapping.clone();
        let chunks: pieces::Chunks = match self.body {
            Body::Text(text) => text.chunks(mapping)?,
            Body::Columnar(file) => {
                let outlines: Vec<_> = self.fields.iter().map(|field| mask::outline(field).to_string()).collect();
                Box::new(file.batches.map(move |batch| {
                    let (rows, batch) = batch.map(|batch| (batch.num_rows(), batch))?;
                    let mask = mapping.mask(rows, &|index| vec![Some(outlines[index].as_str()); rows])?;
                    Ok(mapping.present().map(|(index, _)| batch.column(index).clone()).chain(mask).collect())
                }))
            }
        };
        Ok(pieces::cut(chunks, shared))
    }
}

/// The columns that come from the files themselves, and not from their `folders`.
fn schema_of_files(files: &[File], folders: &Fields, options: &Options) -> Result<SchemaRef> {
    let Some(table) = &options.schema else { return joint_schema(files, options) };
    let own = table.fields().iter().filter(|field| folders.find(field.name()).is_none()).cloned();
    let table = Schema::new_with_metadata(Fields::from_iter(own), table.metadata().clone());
    if options.keep_extra || options.widen {
        return evolved(&table, &*joint_schema(files, options)?, files, options);
    }
    Ok(table.into())
}

/// In the order of the table, and then those that it lacks.
fn with_folders(schema: &SchemaRef, folders: &Fields, options: &Options) -> SchemaRef {
    let mut fields: Vec<_> = schema.fields().iter().chain(folders).cloned().collect();
    if let Some(table) = options.schema.as_ref().filter(|_| !folders.is_empty()) {
        fields.sort_by_cached_key(|field| table.index_of(field.name()).unwrap_or(usize::MAX));
    }
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The columns of all files. A type that a file declares wins over one that was inferred from text.
fn joint_schema(files: &[File], options: &Options) -> Result<SchemaRef> {
    struct Joint {
        field: Field,
        declared: bool,
        files: usize,
    }
    let mut joint: Vec<Joint> = Vec::new();
    let (mut exact, mut folded) = (HashMap::new(), HashMap::<_, usize>::new());
    let mut metadata = None;
    for file in files {
        let declared = matches!(&file.body, Body::Columnar(_));
        if let Body::Columnar(file) = &file.body {
            metadata.get_or_insert_with(|| file.schema.metadata().clone());
        }
        let own: HashSet<&String> = file.fields.iter().map(|field| field.name()).collect();
        for field in &file.fields {
            let alike = || folded.get(&fold(field.name())).filter(|at| !own.contains(joint[**at].field.name()));
            let Some(known) = exact.get(field.name()).or_else(alike).copied().and_then(|at| joint.get_mut(at)) else {
                exact.insert(field.name(), joint.len());
                folded.insert(fold(field.name()), joint.len());
                joint.push(Joint { field: field.as_ref().clone(), declared, files: 1 });
                continue;
            };
            known.files += 1;
            known.field.set_nullable(known.field.is_nullable() || field.is_nullable());
            let (ours, theirs) = (known.field.data_type(), field.data_type());
            let (stated, guessed) = if declared { (theirs, ours) } else { (ours, theirs) };
            let data_type = match stated {
                _ if known.declared == declared => widen(ours, theirs, !declared),
                DataType::Null => settle(guessed),
                _ if stated.is_floating() && guessed.is_floating() => DataType::Float64,
                _ => stated.clone(),
            };
            known.field.set_data_type(data_type);
            known.declared |= declared;
        }
    }
    refuse_dotted_twins(joint.iter().map(|known| known.field.name()))?;
    let finish = |Joint { mut field, declared, files: seen }| {
        field.set_name(undotted(field.name()));
        field.set_nullable(field.is_nullable() || seen < files.len());
        match options.named_type(field.name()) {
            Some(given) => field.with_data_type(given.clone()),
            None if declared => field,
            None => Field::new(field.name(), settle(field.data_type()), true),
        }
    };
    let fields: Vec<Field> = joint.into_iter().map(finish).collect();
    Ok(Arc::new(Schema::new_with_metadata(fields, metadata.unwrap_or_default())))
}

/// Once its dots are gone, a column is found by its folded name, so no other may have that.
fn refuse_dotted_twins<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashMap::new();
    for name in names {
        if let Some(twin) = seen.insert(fold(name), name).filter(|twin| twin.contains('.') || name.contains('.')) {
            let message = format!("names cannot hold dots, and without them this is like {}; rename one", quoted(twin));
            return Err(Error::new(message).in_column(name));
        }
    }
    Ok(())
}

/// But for those that only `--type` has added.
fn without_absent(schema: &SchemaRef, files: &[File], options: &Options) -> Result<SchemaRef> {
    let names = Names::new(schema.fields());
    let fields = files.iter().flat_map(|file| &file.fields);
    let is_added = |name: &&String| options.schema.as_ref().is_some_and(|table| table.index_of(name).is_err());
    let wanted = fields.map(|field| field.name()).chain(options.types.iter().map(|(name, _)| name).filter(is_added));
    let present: BTreeSet<usize> = wanted.filter_map(|name| names.position(name)).collect();
    Ok(if present.is_empty() { schema.clone() } else { Arc::new(schema.project(&Vec::from_iter(present))?) })
}

fn check_given_types(schema: &Schema, options: &Options) -> Result<()> {
    for (name, given) in &options.types {
        let message = match schema.field_with_name(name) {
            Ok(field) if type_name(field.data_type()) == type_name(given) => continue,
            Ok(field) => format!("--type cannot change the table's type, {}", type_name(field.data_type())),
            Err(_) => {
                let names = columns::list(schema.fields().iter().map(|field| field.name().as_str()));
                format!("--type names a column that is not among {names}")
            }
        };
        return Err(Error::new(message).in_column(name));
    }
    Ok(())
}
