//! Rows as an Arrow IPC stream, which is how they travel to a server.

use std::panic::catch_unwind;

use tiltyard_commit::{Error, Result};
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::arrow::compute::concat_batches;
use tiltyard_table::arrow::error::ArrowError;
use tiltyard_table::arrow::ipc::reader::StreamReader;
use tiltyard_table::arrow::ipc::root_as_message;
use tiltyard_table::arrow::ipc::writer::StreamWriter;

const CONTINUATION: [u8; 4] = [0xff; 4];
/// A column of nulls takes no bytes at all.
const VALUES_FOR_FREE: usize = 1 << 20;

pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let encode = || {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        writer.into_inner()
    };
    encode().map_err(|error| Error::invalid_input(format!("the rows cannot be sent: {error}")))
}

pub(super) fn decode(stream: &[u8]) -> Result<RecordBatch> {
    let decode = || {
        let reader = StreamReader::try_new(stream, None)?;
        let schema = reader.schema();
        concat_batches(&schema, &reader.collect::<Result<Vec<_>, ArrowError>>()?)
    };
    let damaged = "it is damaged, or cut short";
    let decoded = check_sizes(stream)
        .unwrap_or(Err(damaged))
        .map_err(str::to_owned)
        .and_then(|()| catch_unwind(decode).map_err(|_| damaged.to_owned())?.map_err(|error| error.to_string()));
    decoded.map_err(|fault| Error::invalid_input(format!("the body is no Arrow IPC stream that can be taken: {fault}")))
}

/// The reader allocates whatever a stream declares, so that is first held against its length. `None` if it is malformed.
fn check_sizes(stream: &[u8]) -> Option<Result<(), &'static str>> {
    let (mut rest, mut values_left) = (stream, stream.len().saturating_mul(8).saturating_add(VALUES_FOR_FREE));
    while !rest.is_empty() {
        let (length, after) = rest.strip_prefix(&CONTINUATION).unwrap_or(rest).split_first_chunk()?;
        let (header, after) = after.split_at_checked(usize::try_from(u32::from_le_bytes(*length)).ok()?)?;
        if header.is_empty() {
            return Some(if after.is_empty() { Ok(()) } else { Err("it goes on after its end") });
        }
        let message = root_as_message(header).ok()?;
        if let Some(batch) = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data()) {
            if batch.compression().is_some() {
                return Some(Err("it is compressed"));
            }
            let longest = batch.nodes()?.iter().map(|node| node.length()).fold(batch.length(), i64::max);
            let Some(left) = values_left.checked_sub(usize::try_from(longest).ok()?) else {
                return Some(Err("it has more values than its size allows"));
            };
            values_left = left;
        }
        rest = after.get(usize::try_from(message.bodyLength()).ok()?..)?;
    }
    Some(Ok(()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tiltyard_table::arrow::array::{NullArray, record_batch};
    use tiltyard_table::arrow::datatypes as arrow_schema;

    use super::*;

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let rows = record_batch!(("id", Int64, [1, 2]), ("text", Utf8, ["a", "bc"])).unwrap();
        let stream = encode(&rows).unwrap();
        assert_eq!(decode(&stream).unwrap(), rows);
        for position in 0..stream.len() {
            let mut damaged = stream.clone();
            damaged[position] ^= 0x7f;
            assert!(matches!(decode(&damaged), Ok(_) | Err(Error::InvalidInput(_))), "at {position}");
        }
        assert!(decode(&stream[..stream.len() - 12]).unwrap_err().to_string().contains("cut short"));
        assert!(decode(&stream.repeat(2)).unwrap_err().to_string().contains("after its end"));
    }

    #[test]
    fn a_few_bytes_cannot_stand_for_billions_of_rows() {
        let rows = RecordBatch::try_from_iter([("n", Arc::new(NullArray::new(1 << 30)) as _)]).unwrap();
        assert!(decode(&encode(&rows).unwrap()).unwrap_err().to_string().contains("more values"));
    }
}
