//! Files that differ in type from each other, or from the table. No value may change.

use serde_json::json;

use super::{column, pyarrow};
use crate::shell::Shell;

#[test]
#[ignore = "needs pylance"]
fn a_new_table_holds_the_values_of_every_file_in_any_order() {
    let shell = Shell::new();
    let script = r#"
        import datetime as dt
        from decimal import Decimal
        at, long = dt.datetime(2024, 1, 31), 0.123456789012
        pairs = [
            (pa.float32(), 0.5, pa.float64(), long), (pa.float16(), 0.5, pa.float32(), 1e10),
            (pa.int8(), 1, pa.int64(), 2**40), (pa.uint8(), 200, pa.int8(), -1), (pa.uint64(), 2**63, pa.int8(), -1),
            (pa.int32(), 2**24 + 1, pa.float32(), 0.5),
            (pa.decimal128(5, 4), Decimal("1.2345"), pa.decimal128(9, 0), 10**8),
            (pa.timestamp("ms"), at, pa.timestamp("us"), at.replace(microsecond=1)),
            (pa.time32("ms"), dt.time(1), pa.time64("us"), dt.time(1, 0, 0, 1)),
            (pa.list_(pa.float32()), [0.5], pa.large_list(pa.float64()), [long]),
            (pa.list_(pa.float32(), 1), [0.5], pa.list_(pa.float64(), 1), [long]),
            (pa.struct({"x": pa.float32()}), {"x": 0.5}, pa.struct({"x": pa.float64()}), {"x": long}),
            (pa.map_(pa.int8(), pa.float32()), [(1, 0.5)], pa.map_(pa.int32(), pa.float64()), [(300, long)]),
        ]
        side = lambda at: pa.table({f"c{n}": pa.array([pair[at + 1]], pair[at]) for n, pair in enumerate(pairs)})
        pq.write_table(side(0), "narrow.parquet")
        with pa.ipc.new_file("wide.arrow", side(2).schema) as file:
            file.write(side(2))
    "#;
    pyarrow(&shell, script);
    shell.ok("write t narrow.parquet wide.arrow");
    shell.ok("write u wide.arrow narrow.parquet");
    let script = r#"
        rows = pq.read_table("narrow.parquet").to_pylist() + pa.ipc.open_file("wide.arrow").read_all().to_pylist()
        assert lance.dataset("t").to_table().to_pylist() == rows
        assert lance.dataset("u").to_table().to_pylist() == rows[::-1]
    "#;
    pyarrow(&shell, script);
}

#[test]
fn a_narrow_float_rounds_only_when_its_type_is_named() {
    let shell = Shell::new();
    let export = |table: &str, format: &str| {
        let name = format!("{table}.{format}");
        shell.file(&name, shell.command(&format!("scan {table} --format {format}")).output().unwrap().stdout);
        name
    };
    shell.feed("write t - --type x=float32 --type y=list(float32)", r#"{"x":0.5,"y":[0.1]}"#).ok();
    shell.feed("write flat -", r#"{"x":0.123456789012}"#).ok();
    shell.feed("write nested -", r#"{"y":[0.123456789012]}"#).ok();
    let narrow = export("t", "parquet");
    for format in ["csv", "jsonl", "arrow", "parquet"] {
        let (flat, nested) = (export("flat", format), export("nested", format));
        shell.run(&format!("write t {flat}")).fails(1, &["column \"x\"", "float32", "--type"]);
        shell.run(&format!("write t {nested}")).fails(1, &["column \"y\"", "float32", "--type"]);
        shell.ok(&format!("write {format} {narrow} {flat}"));
        assert_eq!(column(&shell, format, "x"), json!([0.5, 0.123456789012]));
        shell.ok(&format!("write t {flat} --type x=float32"));
    }
    assert_eq!(column(&shell, "t", "x"), json!([0.5, 0.12345679, 0.12345679, 0.12345679, 0.12345679]));
}
