//! Parquet and Arrow IPC.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Builder, Int64Array, LargeStringArray, ListBuilder, RecordBatch};
use arrow::datatypes::{DataType, Field};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use tiltyard_input::{Options, Reader, Source};

use crate::{gzip, read, read_with, refused, table};

fn batch() -> RecordBatch {
    let element = Field::new("element", DataType::Float64, true);
    let mut vectors = ListBuilder::new(Float64Builder::new()).with_field(element);
    vectors.append_value([Some(0.5), Some(2.0)]);
    vectors.append_null();
    let columns: [(&str, ArrayRef); 3] = [
        ("name", Arc::new(LargeStringArray::from(vec![Some("a"), None]))),
        ("id", Arc::new(Int64Array::from(vec![1, 16_777_217]))),
        ("v", Arc::new(vectors.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The batch as Parquet, as an Arrow file and as an Arrow stream.
pub(crate) fn files() -> [Vec<u8>; 3] {
    let batch = batch();
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    parquet.write(&batch).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    stream.write(&batch).unwrap();
    [parquet.into_inner().unwrap(), file.into_inner().unwrap(), stream.into_inner().unwrap()]
}

#[test]
fn typed_files_keep_their_types() {
    for bytes in files() {
        let expected = "name:LargeUtf8 id:int64 v:list(float64)\na|1|[0.5, 2.0]\n∅|16777217|∅";
        assert_eq!(read(&bytes), expected);
        assert_eq!(read(gzip(bytes)), expected);
    }
}

#[test]
fn typed_files_follow_the_table_where_no_value_changes() {
    for bytes in files() {
        for list in ["vector(2)", "list(float64)"] {
            let result = read_with(&bytes, &table(&format!("id:int32 v:{list} name:string")));
            assert_eq!(result, format!("id:int32 v:{list} name:string\n1|[0.5, 2.0]|a\n16777217|∅|∅"));
        }
        refused(&bytes, &table("id:int8 v:vector(2) name:string"), &["column \"id\"", "int8"]);
        refused(&bytes, &table("id:float32 v:vector(2) name:string"), &["column \"id\"", "would change"]);
        refused(&bytes, &table("id:string v:vector(2) name:string"), &["column \"id\"", "int64", "string"]);
        refused(&bytes, &table("id:int64 v:vector(3) name:string"), &["column \"v\"", "vector(3)"]);
        refused(&bytes, &table("id:int64 v:vector(2) name:string!"), &["column \"name\"", "nulls"]);
    }
}

#[test]
fn an_arrow_stream_is_read_as_it_arrives() {
    let (input, output) = std::io::pipe().unwrap();
    let endless = std::thread::spawn(move || {
        let batch = batch();
        let mut writer = StreamWriter::try_new(output, &batch.schema()).unwrap();
        while writer.write(&batch).is_ok() {}
    });
    let reader = Reader::open([Source::stream("pipe", input)], &Options::default()).unwrap();
    assert_eq!(reader.take(3).map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 6);
    endless.join().unwrap();
}
