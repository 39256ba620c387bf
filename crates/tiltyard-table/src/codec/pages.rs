//! What the pages of a file decode to, as far as their layouts tell.
//!
//! Most rows grow with the stored bytes that are fetched for them, which a [`Meter`](super::meter::Meter) sees. But a
//! constant page or a dictionary stores a value once for any number of rows. Those are decoded a few rows at a time.
//! Columns of a fixed width are left out, since their type says it all.

mod content;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;
use lance_core::datatypes::Field;
use lance_encoding::decoder::{PageEncoding, PageInfo};
use lance_encoding::format::metadata::page_layout::Layout;
use lance_encoding::format::metadata::{ConstantLayout, MiniBlockLayout};
use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use lance_file::reader::FileReader;

pub(super) use self::content::Content;
use self::content::{Chunks, Dictionary, LONGEST_IN_CHUNK, Longest};
use super::{BATCH_BYTES, MAX_BATCH_BYTES, Selection};
use crate::scan::fixed_width;

/// A dictionary of version 2.0 counts as one long value only by what it has beyond this.
const SHORT_VALUES_BYTES: u64 = 4 << 10;

#[derive(Debug, Default)]
pub(super) struct Pages {
    /// The buffers of which more rows need more, and the dictionaries, in the order of the file.
    buffers: Vec<(Range<u64>, Content)>,
    /// By column.
    repeating: HashMap<u32, Vec<Repeating>>,
}

/// A page whose rows can take any multiple of what is fetched for them.
#[derive(Debug)]
struct Repeating {
    rows: Range<u64>,
    /// How many values the rows have in all, and how many one row can have.
    values: u64,
    values_in_row: u64,
    longest: Longest,
    /// Values up to this long are charged for in another way.
    charged_up_to: u64,
    /// Whether every value is as long as the longest.
    is_constant: bool,
}

/// A page in its place.
struct Page<'a> {
    info: &'a PageInfo,
    column: u32,
    rows: Range<u64>,
    in_list: bool,
    /// Of a value, if all take the same. The keys of a dictionary column do.
    width: Option<u64>,
    is_last: bool,
}

impl Pages {
    /// For a file in which every byte stands for one.
    pub(super) fn uncompressed() -> Self {
        Self { buffers: vec![(0..u64::MAX, Content::Values { growth: 1 })], ..Self::default() }
    }

    pub(super) fn of(file: &FileReader) -> Self {
        let mut fields = HashMap::new();
        find_fields(&file.schema().fields, false, &mut fields);
        let (ids, columns) = lance_file::versions::data_file_columns(file.version(), file.schema());
        let mut pages = Self::default();
        for (id, column) in ids.into_iter().zip(columns) {
            let (Some(&(field, in_list)), Ok(column)) = (fields.get(&id), u32::try_from(column)) else { continue };
            let width = match field.data_type() {
                DataType::Dictionary(key, _) => fixed_width(&key),
                other => fixed_width(&other),
            };
            let stored = file.metadata().column_infos.get(column as usize);
            let Some(stored) = stored.filter(|_| in_list || width.is_none()) else { continue };
            let mut start = 0_u64;
            for (number, info) in (1..).zip(stored.page_infos.iter()) {
                let rows = start..start.saturating_add(info.num_rows);
                start = rows.end;
                pages.add(&Page { info, column, rows, in_list, width, is_last: number == stored.page_infos.len() });
            }
        }
        pages.buffers.retain(|(buffer, _)| !buffer.is_empty());
        pages.buffers.sort_by_key(|(buffer, _)| buffer.start);
        pages
    }

    fn add(&mut self, page: &Page) {
        match &page.info.encoding {
            PageEncoding::Legacy(encoding) => self.add_of_version_2_0(page, encoding.array_encoding.as_ref()),
            PageEncoding::Structural(layout) => match &layout.layout {
                Some(Layout::MiniBlockLayout(layout)) => self.add_chunked(page, layout),
                Some(Layout::FullZipLayout(layout)) => self.add_buffer(page, 0, Content::zipped(layout)),
                Some(Layout::ConstantLayout(layout)) => self.add_constant(page, layout),
                Some(Layout::BlobLayout(_)) | None => {}
            },
            PageEncoding::Planar(_) => {}
        }
    }

    /// The buffers are the list of chunks, the chunks, and perhaps a dictionary.
    fn add_chunked(&mut self, page: &Page, layout: &MiniBlockLayout) {
        let longest = Arc::new(page.width.map_or_else(OnceLock::new, OnceLock::from));
        if let (Some(encoding), None) = (&layout.dictionary, page.width) {
            let dictionary = Dictionary::new(page.column, encoding, layout.num_dictionary_items, &longest);
            self.add_buffer(page, 2, Content::Dictionary(dictionary));
            let (values, longest) = (layout.num_items, longest.clone());
            let (values_in_row, charged_up_to) = if page.in_list { (values, LONGEST_IN_CHUNK) } else { (1, 0) };
            let rows = page.rows.clone();
            self.repeat(page, Repeating { rows, values, values_in_row, longest, charged_up_to, is_constant: false });
        }
        let chunks = page.buffer_bytes(0) / if layout.has_large_chunk { 4 } else { 2 };
        let items = if page.in_list { layout.num_items.div_ceil(chunks.max(1)) } else { 0 };
        self.add_buffer(page, 1, Content::Chunks(Chunks { items, width: page.width, longest }));
    }

    /// The buffers are the value unless it is inline, and then perhaps two bytes for each item of a list.
    fn add_constant(&mut self, page: &Page, layout: &ConstantLayout) {
        let (value_bytes, levels) = match (&layout.inline_value, page.info.buffer_offsets_and_sizes.len()) {
            (Some(value), _) => (value.len() as u64, page.buffer_bytes(0) / 2),
            (None, 1 | 3) => (page.buffer_bytes(0), page.buffer_bytes(1) / 2),
            (None, _) => (page.width.unwrap_or(4), layout.num_rep_values.max(page.buffer_bytes(0) / 2)),
        };
        self.add_even(page, levels.max(page.info.num_rows), value_bytes);
    }

    fn add_of_version_2_0(&mut self, page: &Page, encoding: Option<&ArrayEncoding>) {
        let buffers = 0..page.info.buffer_offsets_and_sizes.len();
        match encoding {
            Some(ArrayEncoding::Dictionary(_)) if page.width.is_some() => {}
            // A byte for each value, and then the dictionary. The rows of a list's items are not the file's.
            Some(ArrayEncoding::Dictionary(dictionary)) => {
                let bytes = buffers.skip(1).map(|buffer| page.buffer_bytes(buffer)).fold(0, u64::saturating_add);
                if page.in_list {
                    let mean = bytes / u64::from(dictionary.num_dictionary_items.max(1));
                    let growth = mean.max(bytes.saturating_sub(SHORT_VALUES_BYTES));
                    return self.add_buffer(page, 0, Content::Values { growth });
                }
                self.repeat(page, Repeating { is_constant: false, ..Repeating::even(page, page.info.num_rows, bytes) });
            }
            // Compressed as a whole, and fetched as a whole for any row. A page is ended when it is about a batch.
            Some(ArrayEncoding::Binary(binary)) if is_compressed(binary.bytes.as_deref()) => {
                if !page.in_list && !page.is_last {
                    self.add_even(page, page.info.num_rows, BATCH_BYTES / page.info.num_rows.max(1));
                }
            }
            _ => buffers.for_each(|buffer| self.add_buffer(page, buffer, Content::Values { growth: 1 })),
        }
    }

    fn add_buffer(&mut self, page: &Page, buffer: usize, content: Content) {
        if let Some(&(start, bytes)) = page.info.buffer_offsets_and_sizes.get(buffer) {
            self.buffers.push((start..start.saturating_add(bytes), content));
        }
    }

    fn add_even(&mut self, page: &Page, values: u64, value_bytes: u64) {
        self.repeat(page, Repeating::even(page, values, value_bytes));
    }

    fn repeat(&mut self, page: &Page, repeating: Repeating) {
        self.repeating.entry(page.column).or_default().push(repeating);
    }

    pub(super) fn buffer_at(&self, position: u64) -> Option<&(Range<u64>, Content)> {
        let next = self.buffers.partition_point(|(buffer, _)| buffer.end <= position);
        self.buffers.get(next).filter(|(buffer, _)| buffer.contains(&position))
    }

    /// What the selected rows take of pages for which nothing more is fetched.
    pub(super) fn constant_bytes(&self, columns: &[u32], rows: &Selection) -> u64 {
        let pages = columns.iter().flat_map(|column| self.selected(*column, rows)).filter(|(page, _)| page.is_constant);
        let share = |(page, selected): (&Repeating, u64)| {
            (page.bytes_of(page.values) / (page.rows.end - page.rows.start)).saturating_mul(selected)
        };
        pages.map(share).fold(0, u64::saturating_add)
    }

    /// How many of the selected rows are sure to fit a batch, by the dictionaries that have been fetched so far.
    pub(super) fn rows_at_a_time(&self, columns: &[u32], rows: &Selection) -> usize {
        let (mut all_rows, mut one_row) = (0_u64, 0_u64);
        for column in columns {
            let mut widest = 0;
            for (page, selected) in self.selected(*column, rows) {
                let values = page.values.min(page.values_in_row.saturating_mul(selected));
                all_rows = all_rows.saturating_add(page.bytes_of(values));
                widest = page.bytes_of(page.values_in_row).max(widest);
            }
            one_row = one_row.saturating_add(widest);
        }
        let fitting = (BATCH_BYTES / one_row.max(1)).max(1) as usize;
        if all_rows <= MAX_BATCH_BYTES { rows.len() } else { fitting.min(rows.len()) }
    }

    /// The repeating pages of a column that hold some of `rows`, and how many.
    fn selected<'a>(&'a self, column: u32, rows: &'a Selection) -> impl Iterator<Item = (&'a Repeating, u64)> {
        let pages = self.repeating.get(&column).into_iter().flatten();
        pages.map(|page| (page, rows.count_within(&page.rows))).filter(|(_, selected)| *selected > 0)
    }
}

impl Repeating {
    /// Each row counts as one value at least, so none has more than the others leave.
    fn even(page: &Page, values: u64, value_bytes: u64) -> Self {
        Self {
            rows: page.rows.clone(),
            values,
            values_in_row: values.saturating_sub(page.info.num_rows).saturating_add(1),
            longest: Arc::new(value_bytes.into()),
            charged_up_to: 0,
            is_constant: true,
        }
    }

    fn bytes_of(&self, values: u64) -> u64 {
        let longest = self.longest.get().filter(|longest| **longest > self.charged_up_to);
        longest.map_or(0, |longest| longest.saturating_mul(values))
    }
}

impl Page<'_> {
    fn buffer_bytes(&self, buffer: usize) -> u64 {
        self.info.buffer_offsets_and_sizes.get(buffer).map_or(0, |(_, bytes)| *bytes)
    }
}

/// Each field by its id, and whether it is inside a list or a map.
fn find_fields<'a>(fields: &'a [Field], in_list: bool, found: &mut HashMap<i32, (&'a Field, bool)>) {
    for field in fields {
        found.insert(field.id, (field, in_list));
        find_fields(&field.children, in_list || !field.logical_type.is_struct(), found);
    }
}

fn is_compressed(bytes: Option<&lance_encoding::format::pb::ArrayEncoding>) -> bool {
    let Some(ArrayEncoding::Flat(flat)) = bytes.and_then(|bytes| bytes.array_encoding.as_ref()) else { return false };
    flat.compression.as_ref().is_some_and(|compression| compression.scheme != "none")
}
