//! Dictionary columns whose values fill their keys, or outgrow them.

use serde_json::json;

use super::{copy_through_every_format, pyarrow};
use crate::shell::Shell;

#[test]
#[ignore = "needs pylance"]
fn categories_are_read_whatever_their_number() {
    let shell = Shell::new();
    let script = r#"
        def batch(key, start, count):
            coded = pa.array([f"v{n}" for n in range(start, start + count)] + [None]).cast(pa.dictionary(key, pa.string()))
            return pa.record_batch({"c": coded, "list": pa.ListArray.from_arrays(range(count + 2), coded)})
        cases = {"full": [batch(pa.int8(), 0, 128)], "unsigned": [batch(pa.uint8(), 0, 256)],
                 "short": [batch(pa.int16(), 0, 32768)], "wide": [batch(pa.uint64(), 0, 3)],
                 "three": [batch(pa.int8(), start, 100) for start in (0, 100, 200)]}
        result = []
        for name, batches in cases.items():
            with pq.ParquetWriter(name + ".parquet", batches[0].schema) as file, \
                    pa.ipc.new_stream(name + ".arrows", batches[0].schema) as stream:
                for rows in batches:
                    file.write(rows), stream.write(rows)
            result.append([name, [row for rows in batches for row in rows.to_pylist()]])
    "#;
    for case in pyarrow(&shell, script).as_array().unwrap() {
        for format in ["parquet", "arrows"] {
            let file = format!("{}.{format}", case[0].as_str().unwrap());
            shell.ok(&format!("write t {file} --mode overwrite"));
            assert!(json!(shell.rows("scan t")) == case[1], "{file}");
        }
    }
    let rows = shell.rows("scan t");
    assert_eq!(rows.len(), 303);
    for copy in copy_through_every_format(&shell) {
        assert_eq!(shell.rows(&format!("scan {copy}")), rows, "{copy}");
        assert_eq!(shell.rows(&format!("scan {copy} --where \"c != 'v7'\"")).len(), 299);
    }
    let read = "\n        result = [lance.dataset(name).to_table().to_pylist() for name in ['t', 'csv']]";
    assert_eq!(pyarrow(&shell, read), json!([rows, rows]));
}

#[test]
#[ignore = "needs pylance"]
fn in_version_2_0_a_null_needs_a_key_of_its_own() {
    let shell = Shell::new();
    let script = r#"
        names = [f"v{n}" for n in range(128)]
        cases = [[names, [None]], [names[:64] + [None], names[64:]], [names[:127] + [None], [None, names[127]]]]
        for number, parts in enumerate(cases):
            for part in parts:
                coded = pa.array(part, pa.string()).cast(pa.dictionary(pa.int8(), pa.string()))
                rows = pa.table({"c": coded, "list": pa.ListArray.from_arrays(range(len(part) + 1), coded)})
                lance.write_dataset(rows, f"t{number}", mode="append", data_storage_version="2.0")
        result = [lance.dataset(f"t{number}").to_table().to_pylist() for number in range(3)]
    "#;
    let before = pyarrow(&shell, script);
    for (number, rows) in before.as_array().unwrap().iter().enumerate() {
        shell.ok(&format!("compact t{number} --all"));
        assert_eq!(shell.version(&format!("t{number}")), 3);
        assert_eq!(&json!(shell.rows(&format!("scan t{number}"))), rows);
    }
    let read = "\n        result = [lance.dataset(f't{number}').to_table().to_pylist() for number in range(3)]";
    assert_eq!(pyarrow(&shell, read), before);

    // All of them in one batch.
    shell.feed("write t0 -", before[0].to_string()).ok();
    let twice = [before[0].as_array().unwrap().as_slice(); 2].concat();
    assert_eq!(pyarrow(&shell, read)[0], json!(twice));
}

#[test]
fn an_upsert_keeps_more_categories_than_one_batch_holds() {
    let shell = Shell::new();
    let rows = |row: fn(i32) -> String| (0..300).map(row).collect::<String>();
    shell
        .feed(
            "write t - --type c=Dictionary(Int8,Utf8)",
            rows(|id| json!({"id": id, "c": format!("v{id}")}).to_string()),
        )
        .ok();
    let change =
        |id| if id % 2 == 0 { json!({"id": id}) } else { json!({"id": id, "c": format!("w{id}")}) }.to_string();
    shell.feed("upsert t - --on id", rows(change)).ok();
    let expected = (0..300).map(|id| json!({"id": id, "c": format!("{}{id}", if id % 2 == 0 { "v" } else { "w" })}));
    assert_eq!(shell.rows("scan t"), Vec::from_iter(expected));
}

#[test]
#[ignore = "needs pylance"]
fn a_dictionary_is_stored_once_however_often_its_values_are_used() {
    let shell = Shell::new();
    let script = r#"
        import random
        values = pa.array([random.Random(seed).randbytes(5000).hex() for seed in range(1000)])
        keys = pa.array([row % 1000 for row in range(8000)], pa.int16())
        rows = pa.table({"c": pa.DictionaryArray.from_arrays(keys, values)})
        with pa.ipc.new_file("rows.arrow", rows.schema) as file:
            file.write(rows)
        result = values.nbytes
    "#;
    let dictionary_bytes = pyarrow(&shell, script).as_u64().unwrap();
    shell.ok("write t rows.arrow");
    let stored: u64 =
        shell.path("t/data").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(stored < 2 * dictionary_bytes, "{stored}");
}
