//! Parquet files, read so that no value wraps around and none is repeated in memory.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::Int96Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::columnar::{Batches, Columnar, decode, guarded, lazily};
use crate::error::{Error, Result};
use crate::limits;
use crate::source::Stored;
use crate::types::{map_leaves, wide_keys};

const PARQUET: &str = "Parquet";

pub(crate) fn open(stored: Stored) -> Result<Columnar> {
    let (schema, rows) = decode(PARQUET, || survey(&stored))?;
    // A view points into its page, so a value that is stored once is held once.
    let decoded = map_schema(&schema, &mut |leaf| match leaf {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        _ => wide_keys(leaf),
    });
    let batches = lazily(move || {
        let (footer, stored) = (decode(PARQUET, || counted_footer(&stored, decoded, rows))?, Arc::new(stored));
        Ok(Box::new((0..footer.metadata().num_row_groups()).flat_map(move |group| {
            let (stored, footer) = (stored.clone(), footer.clone());
            lazily(move || read_group(&stored, &footer, group))
        })))
    });
    Ok(Columnar { schema, rows: rows.try_into().ok(), batches })
}

/// The file's types and its number of rows.
fn survey(stored: &Stored) -> Result<(Arc<Schema>, i64), ParquetError> {
    let footer = ArrowReaderMetadata::load(&stored.file()?, ArrowReaderOptions::new())?;
    let (file, groups) = (footer.metadata().file_metadata(), footer.metadata().row_groups());
    let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows()));
    if rows < file.num_rows() {
        return Err(ParquetError::General("the footer counts more rows than the file has".into()));
    }
    let is_arrow = file.key_value_metadata().into_iter().flatten().any(|pair| pair.key == "ARROW:schema");
    let is_int96 = |leaf| file.schema_descr().column(leaf).physical_type() == Type::INT96;
    let unit = |leaf| is_int96(leaf).then(|| int96_unit(stored, leaf, is_arrow)).transpose();
    let mut units = (0..file.schema_descr().num_columns()).map(unit).collect::<Result<Vec<_>, _>>()?.into_iter();
    let mut retype = |leaf: &DataType| match (leaf, units.next().flatten()) {
        (DataType::Timestamp(TimeUnit::Nanosecond, zone), Some(unit)) => DataType::Timestamp(unit, zone.clone()),
        _ => leaf.clone(),
    };
    Ok((map_schema(footer.schema(), &mut retype), rows))
}

/// Some writers leave the footer's count of rows at 0, and the decoder then reads nothing.
fn counted_footer(stored: &Stored, schema: Arc<Schema>, rows: i64) -> Result<ArrowReaderMetadata, ParquetError> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&stored.file()?)?;
    let file = FileMetaData::new(1, rows, None, None, footer.file_metadata().schema_descr_ptr(), None);
    let footer = ParquetMetaData::new(file, footer.into_builder().take_row_groups());
    ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new().with_schema(schema))
}

fn map_schema(schema: &Schema, map: &mut dyn FnMut(&DataType) -> DataType) -> Arc<Schema> {
    let fields = schema.fields().iter().map(|f| f.as_ref().clone().with_data_type(map_leaves(f.data_type(), map)));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

/// The unit that holds every value of an INT96 column: a Julian day, and nanoseconds since its start.
fn int96_unit(stored: &Stored, leaf: usize, prefer_nanos: bool) -> Result<TimeUnit, ParquetError> {
    const DAY: i128 = 86_400_000_000_000;
    const EPOCH: i128 = 2_440_588 * DAY;
    let fits = |ticks: i128| i64::try_from(ticks).is_ok();
    let (file, mut micros, mut nanos) = (SerializedFileReader::new(stored.file()?)?, true, true);
    for group in 0..file.num_row_groups() {
        let mut column = get_typed_column_reader::<Int96Type>(file.get_row_group(group)?.get_column_reader(leaf)?);
        let mut values = Vec::new();
        while column.read_records(8192, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?.0 > 0 {
            for value in values.drain(..) {
                let &[low, high, day] = value.data() else { continue };
                let julian = i128::from(day as i32) * DAY + i128::from(i64::from(high) << 32 | i64::from(low));
                // Spark counts Julian microseconds in 64 bits and lets them wrap, which the decoder undoes.
                micros &= julian % 1000 == 0 && (fits(julian / 1000) || fits((julian - EPOCH) / 1000));
                nanos &= fits(julian - EPOCH);
            }
        }
    }
    let name = file.metadata().file_metadata().schema_descr().column(leaf).path().to_string();
    let unit =
        (micros && !(nanos && prefer_nanos)).then_some(TimeUnit::Microsecond).or(nanos.then_some(TimeUnit::Nanosecond));
    unit.ok_or_else(|| ParquetError::General(format!("no unit holds both the range and the digits of column {name}")))
}

/// Each row group is read by itself, since it has its own dictionaries and its own width.
fn read_group(stored: &Stored, footer: &ArrowReaderMetadata, index: usize) -> Result<Batches> {
    let group = footer.metadata().row_group(index);
    let bytes = group.columns().iter().map(decoded_bytes).fold(0, i64::saturating_add);
    let batch_rows = (limits::BATCH_BYTES as i64 / (bytes / group.num_rows().max(1)).max(1)).clamp(1, 8192);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(stored.file()?, footer.clone());
    let build = || builder.with_row_groups(vec![index]).with_batch_size(batch_rows as usize).build();
    let (mut batches, mut unread) = (guarded(PARQUET, decode(PARQUET, build)?), group.num_rows());
    Ok(Box::new(std::iter::from_fn(move || match batches.next() {
        None if std::mem::take(&mut unread) != 0 => Some(Err(Error::new("a row group has other rows than it counts"))),
        batch => batch.inspect(|batch| unread -= batch.as_ref().map_or(0, |batch| batch.num_rows() as i64)),
    })))
}

fn decoded_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    // This encoding stores what a value adds to the one before, so each may be as long as the whole chunk.
    let (stored, has_deltas) = (chunk.uncompressed_size(), chunk.encodings().any(|e| e == Encoding::DELTA_BYTE_ARRAY));
    let width = if has_deltas { stored.min(1 << 16) } else { chunk.column_descr().type_length().into() };
    chunk.num_values().saturating_mul(width.max(8)).max(stored)
}
