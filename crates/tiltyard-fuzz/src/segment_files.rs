//! An index segment's files, as one message that a fuzzer can change cell by cell. Lance's codec plays no part.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryArray, FixedSizeListArray, RecordBatch, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use tiltyard_commit::{Error, Result, Subject};
use tiltyard_index::{FileReader, FileWriter, Files};

const TYPES: [DataType; 9] = {
    use DataType::*;
    [Int64, UInt8, UInt32, UInt64, Float16, Float32, Float64, Utf8, Binary]
};

#[derive(Clone, Message)]
pub(crate) struct File {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(map = "string, string", tag = "2")]
    metadata: HashMap<String, String>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    buffers: Vec<Bytes>,
    #[prost(message, repeated, tag = "4")]
    columns: Vec<Column>,
}

#[derive(Clone, Message)]
struct Column {
    #[prost(string, tag = "1")]
    name: String,
    /// A position in [`TYPES`].
    #[prost(uint32, tag = "2")]
    item: u32,
    /// How many items a cell has, if it is a list.
    #[prost(uint32, optional, tag = "3")]
    list: Option<u32>,
    #[prost(message, repeated, tag = "4")]
    cells: Vec<Cell>,
}

#[derive(Clone, Message)]
struct Cell {
    #[prost(bytes = "vec", optional, tag = "1")]
    bytes: Option<Vec<u8>>,
}

impl Column {
    fn new(field: &Field) -> Self {
        let (item, list) = match field.data_type() {
            DataType::FixedSizeList(item, size) => (item.data_type(), Some(*size as u32)),
            other => (other, None),
        };
        let item = TYPES.iter().position(|known| known == item).unwrap_or(0) as u32;
        Self { name: field.name().clone(), item, list, cells: Vec::new() }
    }

    fn extend(&mut self, values: &ArrayRef) {
        let cell = |row| {
            let items = values.as_fixed_size_list_opt().map_or_else(|| values.slice(row, 1), |lists| lists.value(row));
            match items.data_type().primitive_width() {
                Some(width) => items.to_data().buffers()[0][..width * items.len()].to_vec(),
                None => cast(&items, &DataType::Binary).unwrap().as_binary::<i32>().value(0).to_vec(),
            }
        };
        self.cells.extend((0..values.len()).map(|row| Cell { bytes: values.is_valid(row).then(|| cell(row)) }));
    }

    fn to_array(&self, rows: usize) -> Option<ArrayRef> {
        let (item, cells) =
            (TYPES.get(self.item as usize)?, self.cells[..rows].iter().map(|cell| cell.bytes.as_deref()));
        let Some(width) = item.primitive_width() else { return cast(&BinaryArray::from_iter(cells), item).ok() };
        let items = Some(self.list.unwrap_or(1) as usize).filter(|items| (1..=64).contains(items))?;
        let padded = cells
            .clone()
            .flat_map(|cell| cell.unwrap_or_default().iter().copied().chain(std::iter::repeat(0)).take(width * items));
        let data = ArrayData::builder(item.clone())
            .len(rows * items)
            .add_buffer(Buffer::from_slice_ref(Vec::from_iter(padded)));
        let nulls = Some(NullBuffer::from_iter(cells.map(|cell| cell.is_some())));
        if self.list.is_none() {
            return data.nulls(nulls).build().ok().map(make_array);
        }
        let field = Arc::new(Field::new_list_field(item.clone(), true));
        Some(Arc::new(FixedSizeListArray::try_new(field, items as i32, make_array(data.build().ok()?), nulls).ok()?))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Directory(pub(crate) Arc<Mutex<Vec<File>>>);

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("in memory")
    }
}

#[async_trait]
impl Files for Directory {
    async fn open(&self, name: &str) -> Result<Option<Box<dyn FileReader>>> {
        let file = self.0.lock().unwrap().iter().find(|file| file.name == name).cloned();
        let file = file.ok_or_else(|| Error::not_found(Subject::File, name))?;
        let rows = file.columns.iter().map(|column| column.cells.len()).min().unwrap_or(0);
        let columns: Option<Vec<_>> =
            file.columns.iter().map(|it| Some((&it.name, it.to_array(rows)?, true))).collect();
        let rows = columns.and_then(|columns| RecordBatch::try_from_iter_with_nullable(columns).ok());
        Ok(Some(Box::new(Open { rows: rows.ok_or_else(|| Error::corrupt(name, "it has no columns"))?, file })))
    }

    async fn names(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().unwrap().iter().map(|file| file.name.clone()).collect())
    }

    fn create(&self, name: &str, columns: Vec<Field>) -> Result<Box<dyn FileWriter>> {
        let file = File { name: name.into(), columns: columns.iter().map(Column::new).collect(), ..File::default() };
        Ok(Box::new(Unfinished { file, directory: self.clone() }))
    }
}

struct Open {
    file: File,
    rows: RecordBatch,
}

#[async_trait]
impl FileReader for Open {
    fn name(&self) -> &str {
        &self.file.name
    }

    fn schema(&self) -> Schema {
        Schema::new_with_metadata(self.rows.schema().fields().clone(), self.file.metadata.clone())
    }

    fn rows(&self) -> u64 {
        self.rows.num_rows() as u64
    }

    fn size(&self) -> u64 {
        self.file.encoded_len() as u64
    }

    async fn read(&self, rows: Range<u64>) -> Result<RecordBatch> {
        Ok(self.rows.slice(rows.start as usize, (rows.end - rows.start) as usize))
    }

    async fn read_if_small(&self, rows: Range<u64>) -> Result<Option<RecordBatch>> {
        self.read(rows).await.map(Some)
    }

    async fn read_column(&self, column: usize, rows: Range<u64>) -> Result<ArrayRef> {
        Ok(self.read(rows).await?.column(column).clone())
    }

    async fn buffer(&self, number: u32) -> Result<Bytes> {
        let buffer = self.file.buffers.get((number as usize).wrapping_sub(1)).cloned();
        buffer.ok_or_else(|| Error::corrupt(self.name(), "it has no such buffer"))
    }
}

struct Unfinished {
    file: File,
    directory: Directory,
}

#[async_trait]
impl FileWriter for Unfinished {
    async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.file.columns.iter_mut().zip(&columns).for_each(|(column, values)| column.extend(values));
        Ok(())
    }

    fn add_metadata(&mut self, key: &str, value: &str) {
        self.file.metadata.insert(key.into(), value.into());
    }

    async fn add_buffer(&mut self, bytes: Bytes) -> Result<u32> {
        self.file.buffers.push(bytes);
        Ok(self.file.buffers.len() as u32)
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.directory.0.lock().unwrap().push(self.file);
        Ok(())
    }
}
