//! In an upsert, what a row leaves out keeps its value, and a null clears it.

use serde_json::{Value, json};

use super::pyarrow;
use crate::shell::Shell;

fn by_id(shell: &Shell, table: &str) -> Value {
    let mut rows = shell.rows(&format!("scan {table}"));
    rows.sort_by_key(|row| row["id"].as_i64());
    rows.into()
}

#[test]
fn a_missing_key_keeps_its_value() {
    let row = |id| json!({"id": id, "name": "a", "given": 5, "at": {"x": 1, "in": {"y": 2, "z": 3}}, "tags": ["t"]});
    let mut before: Vec<_> = (1..=5).map(row).collect();
    before[4]["at"] = Value::Null;
    let changes = [
        json!({"id": 1, "name": "x"}),
        json!({"id": 2, "given": 21, "at": {"in": {"y": null}}}),
        json!({"id": 3, "name": null, "at": null, "tags": []}),
        json!({"id": 4, "at": {"x": 8, "in": null}}),
        json!({"id": 5, "at": {"x": 9}}),
        json!({"id": 6, "name": "new"}),
    ];
    let expected = json!([
        {"id": 1, "name": "x", "given": 5, "at": {"x": 1, "in": {"y": 2, "z": 3}}, "tags": ["t"]},
        {"id": 2, "name": "a", "given": 21, "at": {"x": 1, "in": {"y": null, "z": 3}}, "tags": ["t"]},
        {"id": 3, "name": null, "given": 5, "at": null, "tags": []},
        {"id": 4, "name": "a", "given": 5, "at": {"x": 8, "in": null}, "tags": ["t"]},
        {"id": 5, "name": "a", "given": 5, "at": {"x": 9, "in": null}, "tags": ["t"]},
        {"id": 6, "name": "new", "given": null, "at": null, "tags": null},
    ]);
    let lines: String = changes.iter().map(|change| format!("{change}\n")).collect();
    for (command, file) in [("upsert t - --on id", lines), ("transact --upsert t:id=-", json!(changes).to_string())] {
        let (shell, command) = (Shell::new(), format!("--catalog lake {command}"));
        shell.feed("write --catalog lake t -", json!(before).to_string()).ok();
        shell.feed(&command, r#"{"id":1,"name":"x"} {"id":1,"given":2}"#).fails(1, &["rows 1 and 2"]);
        shell.feed(&command, r#"{"id":1} {"name":"x"}"#).fails(1, &["`id`", "row 2"]);
        assert!(shell.feed(&command, file).ok().contains("version 2: 1 row inserted, 5 rows updated"));
        assert_eq!(by_id(&shell, "--catalog lake t"), expected);
    }
}

#[test]
fn a_struct_keeps_the_fields_that_a_file_of_any_format_lacks() {
    for format in ["csv", "arrow", "parquet"] {
        let shell = Shell::new();
        shell.feed("write t -", r#"{"id":1,"at":{"x":1,"y":2}} {"id":2,"at":{"x":1,"y":2}}"#).ok();
        shell.feed("write change -", r#"{"id":1,"at":{"y":7}} {"id":2,"at":null}"#).ok();
        let change = shell.command(&format!("scan change --format {format}")).output().unwrap().stdout;
        shell.feed("upsert t - --on id", change).ok();
        assert_eq!(by_id(&shell, "t"), json!([{"id": 1, "at": {"x": 1, "y": 7}}, {"id": 2, "at": null}]), "{format}");
    }
}

#[test]
#[ignore = "needs pylance"]
fn values_that_cannot_be_null_can_be_left_out() {
    for version in ["0.1", "2.0", "2.2"] {
        let shell = Shell::new();
        let script = r#"
        required = lambda name, kind: pa.field(name, kind, nullable=False)
        at = pa.struct([required("x", pa.int64()), required("y", pa.int64())])
        schema = pa.schema([required("id", pa.int64()), required("n", pa.int64()), required("at", at)])
        rows = [{"id": id, "n": 5, "at": {"x": 1, "y": 2}} for id in (1, 2)]
        lance.write_dataset(pa.Table.from_pylist(rows, schema), "t", data_storage_version="VERSION")
        "#;
        pyarrow(&shell, &script.replace("VERSION", version));
        shell.feed("upsert t - --on id", r#"{"id":1,"n":6} {"id":3,"at":{"x":1,"y":2}}"#).fails(1, &["`n`", "null"]);
        shell.feed("upsert t - --on id", r#"{"id":1,"at":{"x":null}}"#).fails(1, &["`at.x`", "null"]);
        shell.feed("upsert t - --on id", r#"{"id":1,"n":6} {"id":2,"at":{"y":7}}"#).ok();
        let expected = json!([{"id": 1, "n": 6, "at": {"x": 1, "y": 2}}, {"id": 2, "n": 5, "at": {"x": 1, "y": 7}}]);
        assert_eq!(pyarrow(&shell, "\n        result = lance.dataset('t').to_table().to_pylist()"), expected);
    }
}
