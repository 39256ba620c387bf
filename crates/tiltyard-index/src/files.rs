//! One segment's directory, and the Lance files in it.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use async_trait::async_trait;
use bytes::Bytes;
use tiltyard_commit::Result;

/// A segment's directory. It displays as its place.
#[async_trait]
pub trait Files: std::fmt::Display + Send + Sync {
    /// `None` for a file in format 0.1. A file that is missing, and no other, is [`NotFound`](tiltyard_commit::Error).
    async fn open(&self, name: &str) -> Result<Option<Box<dyn FileReader>>>;

    /// The names of all its files.
    async fn names(&self) -> Result<Vec<String>>;

    /// Begins a file with these columns.
    fn create(&self, name: &str, columns: Vec<Field>) -> Result<Box<dyn FileWriter>>;
}

/// An open file.
#[async_trait]
pub trait FileReader: Send + Sync {
    /// Its place, for errors.
    fn name(&self) -> &str;

    /// Its columns and its metadata.
    fn schema(&self) -> Schema;

    /// The number of rows.
    fn rows(&self) -> u64;

    /// Its size in bytes.
    fn size(&self) -> u64;

    /// Every column of some rows.
    async fn read(&self, rows: Range<u64>) -> Result<RecordBatch>;

    /// The same, or `None` if they are too large for one batch.
    async fn read_if_small(&self, rows: Range<u64>) -> Result<Option<RecordBatch>>;

    /// One column of a file whose columns are not nested.
    async fn read_column(&self, column: usize, rows: Range<u64>) -> Result<ArrayRef>;

    /// A global buffer. Number 0 is the schema.
    async fn buffer(&self, number: u32) -> Result<Bytes>;
}

/// A file being written.
#[async_trait]
pub trait FileWriter: Send {
    /// Adds rows.
    async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()>;

    /// Adds an entry to the metadata of its schema.
    fn add_metadata(&mut self, key: &str, value: &str);

    /// Adds a global buffer, and returns its number.
    async fn add_buffer(&mut self, bytes: Bytes) -> Result<u32>;

    /// Puts the file into storage.
    async fn finish(self: Box<Self>) -> Result<()>;
}
