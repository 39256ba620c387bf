//! What `scan` prints, and that `write` reads it back unchanged.

mod dictionaries;
mod empty;
mod encodings;
mod failed_scans;
mod filter_files;
mod mixed_types;
mod moments;
mod parquet;
mod round_trip;
mod upserts;

use serde_json::{Value, json};
use tiltyard_testkit::python;

use crate::shell::{BINARY, Shell};

/// Runs Python in the shell's folder, with `pq` for `pyarrow.parquet`. The script is indented by eight spaces.
fn pyarrow(shell: &Shell, script: &str) -> Value {
    let prelude = "\n    import contextlib, pyarrow.parquet as pq\n    with contextlib.chdir(args['folder']):";
    python::run(&format!("{prelude}{script}"), json!({"folder": shell.path(""), "binary": BINARY}))
}

/// The values of one column of a table.
fn column(shell: &Shell, table: &str, name: &str) -> Value {
    shell.rows(&format!("scan {table}")).iter().map(|row| row[name].clone()).collect()
}

/// Copies the rows of `t` through each format into an emptied copy of it, and returns the copies' names.
fn copy_through_every_format(shell: &Shell) -> [&'static str; 4] {
    let export = |format: &str| {
        let output = shell.command(&format!("scan t --format {format}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    shell.file("seed", export("arrow"));
    ["csv", "jsonl", "arrow", "parquet"].map(|format| {
        shell.ok(&format!("write {format} seed"));
        shell.ok(&format!("delete {format} --where true"));
        shell.file("rows", export(format));
        shell.ok(&format!("write {format} rows"));
        format
    })
}

#[test]
fn awkward_values_survive_every_format() {
    let texts = [
        "",
        " a ",
        "a,b",
        "a;b|c\td",
        "\"q\"",
        "two\r\nlines\r",
        "\\N",
        "NA",
        "=1+1",
        "# x",
        "\x1b[2J\0",
        "\u{feff}é",
        "Total",
    ];
    let lone_column = texts.iter().map(|text| json!({"text": text})).chain([json!({"text": null})]).collect::<Vec<_>>();
    let mut mixed: Vec<_> = [json!(0.1), json!("NaN"), json!("-Infinity"), json!(1e300), json!(null)]
        .iter()
        .map(|x| json!({"text": null, "x": x, "list": x.as_f64().map(|_| json!([1.5, "NaN", null]))}))
        .collect();
    mixed.extend(texts.iter().map(|text| json!({"text": text, "x": 1.0, "list": []})));
    let like_the_header = vec![json!({"a": "a", "b": "b"})];
    for rows in [lone_column, mixed, like_the_header] {
        let shell = Shell::new();
        shell.feed("write t -", serde_json::to_string(&rows).unwrap()).ok();
        assert_eq!(shell.rows("scan t"), rows);
        for copy in copy_through_every_format(&shell) {
            assert_eq!(shell.rows(&format!("scan {copy}")), rows, "{copy}");
        }
    }
}

#[test]
#[ignore = "needs pylance"]
fn the_types_that_pylance_writes_survive_every_format() {
    let shell = Shell::new();
    let script = r#"
        import datetime as dt, decimal
        at = dt.datetime(2024, 1, 31, 12, 30, 45, 123000)
        columns = [
            (pa.int8(), -128), (pa.uint64(), 2**64 - 1), (pa.float16(), 0.1), (pa.float32(), 1e-7),
            (pa.float32(), 16777216.0), (pa.float64(), 2.0**70), (pa.bool_(), True), (pa.large_string(), "x"),
            (pa.binary(), b"\x00\xff"), (pa.binary(2), b"ab"), (pa.decimal128(38, 10), decimal.Decimal("-0.1234567891")),
            (pa.decimal256(50, 0), 10**49), (pa.date32(), at.date()), (pa.date64(), at.date()),
            (pa.time32("ms"), at.time()), (pa.time64("ns"), at.time()), (pa.timestamp("ns"), at),
            (pa.timestamp("ms", "Asia/Kolkata"), at), (pa.duration("us"), dt.timedelta(days=-3)),
            (pa.list_(pa.float32(), 2), [0.1, 2]), (pa.large_list(pa.string()), ["a\"", None]),
            (pa.list_(pa.struct([("at", pa.timestamp("us")), ("b", pa.binary())])), [{"at": at, "b": b"x"}]),
            (pa.dictionary(pa.int16(), pa.string()), "red"), (pa.map_(pa.string(), pa.int32()), [("k", 1)]),
        ]
        table = pa.table({f"c{n}": pa.array([value, None], kind) for n, (kind, value) in enumerate(columns)})
        lance.write_dataset(table, args["folder"] + "/t", data_storage_version="2.2")
    "#;
    python::run(script, json!({"folder": shell.path("")}));
    let script = r#"
        read = lambda name: lance.dataset(args["folder"] + "/" + name).to_table()
        same = lambda a, b: a.type == b.type and a.to_pylist() == b.to_pylist()
        result = [(copy, name) for copy in args["copies"] for name in read("t").column_names
                  if not same(read(copy)[name], read("t")[name])]
    "#;
    let copies = copy_through_every_format(&shell);
    assert_eq!(python::run(script, json!({"folder": shell.path(""), "copies": copies})), json!([]));
}

#[test]
fn the_table_format_aligns_columns_and_spells_out_control_characters() {
    let shell = Shell::new();
    shell.feed("write t -", "n,name,ok\n1,東京,true\n200,\"a\x1b[0m\nb\",\n").ok();
    let expected = "  n  name           ok\n\
                    ---  -------------  ----\n  \
                      1  東京           true\n\
                    200  a\\u{1b}[0m\\nb  null\n";
    assert_eq!(shell.ok("scan t"), expected);
}

#[test]
fn an_empty_result_still_has_its_columns() {
    let shell = Shell::with_cities();
    assert_eq!(shell.ok("scan t --columns id,city --where false --format csv"), "id,city\n");
    for format in ["arrow", "parquet"] {
        let output = shell.command(&format!("scan t --limit 0 --format {format}")).output().unwrap();
        shell.feed(&format!("write {format} -"), output.stdout).ok();
        assert_eq!(shell.json(&format!("show {format}"))["columns"], shell.json("show t")["columns"]);
    }
}

#[test]
fn formulas_are_guarded_by_default_and_numbers_never() {
    let shell = Shell::new();
    let plain = "=n,text,kind\n-1,=1+1,+a\n2,@x,\n3,\" -2\",\n4,a=b,'t\n5,'=1,\n";
    shell.feed("write t - --type kind=Dictionary(Int8,Utf8)", plain).ok();
    let guarded = "\"'=n\",text,kind\n-1,\"'=1+1\",\"'+a\"\n2,\"'@x\",\n3,\"' -2\",\n4,a=b,'t\n5,\"''=1\",\n";
    assert_eq!(shell.ok("scan t --format csv"), guarded);
    assert_eq!(shell.ok("scan t --format csv --escape-formulas"), guarded);
    assert_eq!(shell.ok("scan t --format csv --no-escape-formulas"), plain);
    shell.run("scan t --escape-formulas").fails(2, &["--format csv"]);

    shell.feed("write copy -", guarded).fails(0, &["apostrophes", "line 1", "--keep-apostrophes"]);
    assert_eq!(shell.rows("scan copy"), shell.rows("scan t"));
    shell.feed("write kept - --keep-apostrophes", guarded).ok();
    assert_eq!(shell.rows("scan kept")[0], json!({"'=n": -1, "text": "'=1+1", "kind": "'+a"}));

    // A nested value is one field that starts with a bracket.
    shell.feed("write nested -", r#"{"list":["=1"],"struct":{"=a":"=1"}}"#).ok();
    let nested = "list,struct\n\"[\"\"=1\"\"]\",\"{\"\"=a\"\":\"\"=1\"\"}\"\n";
    assert_eq!(shell.ok("scan nested --format csv"), nested);
}

#[test]
fn apostrophes_in_other_files_are_text() {
    let files = [
        "a,b\n'=1,'tis\n",
        "\"a\",\"b\"\n\"'=1\",\"'tis\"\n",
        "a,b\n\"'=1\",\"word\"\n",
        "a,b\n\"'=1\",'-2\n",
        "a,b\n\"'=1\",=2\n",
        "a;b\n\"'=1\";x\n",
    ];
    for file in files {
        let shell = Shell::new();
        shell.feed("write t -", file).ok();
        assert_eq!(column(&shell, "t", "a"), json!(["'=1"]), "{file}");
    }
}

#[test]
#[ignore = "needs pylance"]
fn maps_with_any_keys_survive_every_format() {
    let shell = Shell::new();
    let script = r#"
        import datetime as dt, decimal
        keys = [(pa.int32(), -7), (pa.uint64(), 2**64 - 1), (pa.float64(), 1.234), (pa.bool_(), True),
                (pa.binary(), b"\xff"), (pa.date32(), dt.date(2024, 1, 31)), (pa.duration("s"), 5),
                (pa.decimal128(5, 2), decimal.Decimal("1.50")), (pa.list_(pa.int8()), [1]),
                (pa.struct([("a", pa.string())]), {"a": "x"})]
        maps = {f"m{n}": pa.array([[(key, "v")], [], None, [(key, None)]], pa.map_(kind, pa.string()))
                for n, (kind, key) in enumerate(keys)}
        maps["inside"] = pa.array([[[(1, 2)]], [], None, [None]], pa.list_(pa.map_(pa.int8(), pa.int8())))
        pq.write_table(pa.table(maps), "maps.parquet")
    "#;
    pyarrow(&shell, script);
    shell.ok("write t maps.parquet");
    assert_eq!(column(&shell, "t", "m0"), json!([{"-7": "v"}, {}, null, {"-7": null}]));
    assert!(shell.ok("scan t --columns m3").contains(r#"{"true":"v"}"#));
    copy_through_every_format(&shell);
    let script = r#"
        rows = pq.read_table("maps.parquet").to_pylist()
        result = [lance.dataset(copy).to_table().to_pylist() == rows for copy in ["csv", "jsonl", "arrow", "parquet"]]
    "#;
    assert_eq!(pyarrow(&shell, script), json!([true, true, true, true]));
}
