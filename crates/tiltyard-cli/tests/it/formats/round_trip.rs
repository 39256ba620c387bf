//! An export reads back unchanged, whatever its text.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::copy_through_every_format;
use crate::shell::Shell;

/// Text that means something to a CSV reader or to a spreadsheet.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "'", "''", "=", "=1+1", "-", "+", "@", "＝", "\t", "\r", "\n", "\r\n", ",", ";", "|", "\"", "\"\"", "=\"7\"",
    "1", "2", "3", "007", "1,5", "2024-01-31", "Total", "NULL", "NA", "\\N", "# ", "sep=;", "{", "[]", "\u{feff}", "\u{a0}",
    "\x1a", "a", "kg",
];

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(WORDS), 1..3).prop_map(|words| words.concat())
}

/// Makes a table of text columns, with one of floats after them if the rows are longer, and copies it.
fn assert_reads_back(names: &[String], rows: &[Vec<Value>]) {
    let shell = Shell::new();
    let keys = || names.iter().map(String::as_str).chain(["zfloat"]);
    let object = |row: &Vec<Value>| Value::from_iter(keys().zip(row.iter().cloned()));
    let rows: Vec<Value> = rows.iter().map(object).collect();
    shell.file("rows.json", json!(rows).to_string());
    let types = names.iter().map(|name| format!("--type={name}=string"));
    assert!(shell.command("write t rows.json").args(types).output().unwrap().status.success());
    assert_eq!(shell.rows("scan t"), rows);
    for copy in copy_through_every_format(&shell) {
        assert_eq!(shell.rows(&format!("scan {copy}")), rows, "{copy}: {:?}", shell.ok("scan t --format csv"));
    }
}

#[test]
fn rows_that_look_like_something_else_read_back() {
    let cases = [
        (json!(["name"]), json!([["x", 1.5], ["y", 2.5], ["Total", 4.0]])),
        (json!(["code", "zip"]), json!([["abc", "kg"], ["1", "2"], ["3", "4"]])),
        (json!(["text"]), json!([["1,5", 1.234], ["2,5", 5.678]])),
        (json!(["a,b"]), json!([[""], [null], ["c,d"]])),
        (json!(["a,b", "=c"]), json!([["a,b", "=c"], ["", ""]])),
    ];
    for (names, rows) in cases {
        assert_reads_back(
            &serde_json::from_value::<Vec<_>>(names).unwrap(),
            &serde_json::from_value::<Vec<_>>(rows).unwrap(),
        );
    }
}

#[test]
fn joined_files_lose_their_second_header_also_where_every_name_needs_quotes() {
    let shell = Shell::new();
    shell.file("joined.csv", "\"a,b\",\"c,d\"\nx,1\n".repeat(2));
    shell.ok("write t joined.csv");
    shell.ok("write t joined.csv");
    assert_eq!(shell.rows("scan t"), vec![json!({"a,b": "x", "c,d": 1}); 4]);
}

fn table() -> impl Strategy<Value = (Vec<String>, Vec<Vec<Value>>)> {
    let name = text().prop_filter("a column needs a name", |name| !name.is_empty());
    (prop::collection::btree_set(name, 1..4), any::<bool>()).prop_flat_map(|(names, with_floats): (BTreeSet<_>, _)| {
        let cell = |name: &String| {
            prop_oneof![6 => text().prop_map(Value::from), 1 => Just(Value::Null), 1 => Just(json!(name))].boxed()
        };
        let floats =
            with_floats.then(|| prop::sample::select(vec![json!(-1.234), json!(0.0), json!(2.5), json!(null)]).boxed());
        let row: Vec<_> = names.iter().map(cell).chain(floats).collect();
        (Just(Vec::from_iter(names)), prop::collection::vec(row, 1..6))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 40,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_reads_back((names, rows) in table()) {
        assert_reads_back(&names, &rows);
    }
}
