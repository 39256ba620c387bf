//! Writes sorted keys to a segment's two files.

use std::sync::Arc;

use arrow::array::{Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use tiltyard_commit::Result;

use super::{DATA_FILE, LOOKUP_FILE, PAGE_ROWS, PAGE_ROWS_KEY, PARTITIONED_KEY};
use crate::{Chunk, FileWriter, Files, unworkable};

pub(super) struct TreeWriter {
    data: Box<dyn FileWriter>,
    lookup: Box<dyn FileWriter>,
    pages: u32,
    page_rows: usize,
}

impl TreeWriter {
    pub(super) fn new(files: &dyn Files, key_type: &DataType) -> Result<Self> {
        let key = |name| Field::new(name, key_type.clone(), true);
        let count = |name| Field::new(name, DataType::UInt32, false);
        let data = files.create(DATA_FILE, vec![key("values"), Field::new("ids", DataType::UInt64, false)])?;
        let mut lookup =
            files.create(LOOKUP_FILE, vec![key("min"), key("max"), count("null_count"), count("page_idx")])?;
        lookup.add_metadata(PARTITIONED_KEY, "false");
        Ok(Self { data, lookup, pages: 0, page_rows: PAGE_ROWS })
    }

    /// Each chunk starts a page.
    pub(super) async fn write(&mut self, Chunk { keys, addresses }: Chunk, page_rows: usize) -> Result<()> {
        self.page_rows = page_rows;
        let pages = || (0..keys.len()).step_by(page_rows).map(|start| start..keys.len().min(start + page_rows));
        let keys_at = |rows: UInt32Array| take(&keys, &rows, None).map_err(unworkable);
        let null_counts = pages().map(|page| keys.slice(page.start, page.len()).null_count() as u32);
        let first_page = self.pages;
        self.pages += pages().len() as u32;
        let summary = vec![
            keys_at(pages().map(|page| page.start as u32).collect())?,
            keys_at(pages().map(|page| page.end as u32 - 1).collect())?,
            Arc::new(null_counts.collect::<UInt32Array>()),
            Arc::new((first_page..self.pages).collect::<UInt32Array>()),
        ];
        self.lookup.write(summary).await?;
        self.data.write(vec![keys, Arc::new(addresses)]).await
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.lookup.add_metadata(PAGE_ROWS_KEY, &self.page_rows.to_string());
        // Both run to their end, so that neither lands after the files of a failed build were removed.
        let (data, lookup) = tokio::join!(self.data.finish(), self.lookup.finish());
        data.and(lookup)
    }
}
