//! Reading into a table's schema, and several files at once.

use tiltyard_input::Options;

use crate::{notes, read_with, refused, render, source, table};

#[test]
fn columns_are_matched_by_name() {
    let options = table("id:int32! unit_price:decimal(6,2) zip:string");
    let expected = "id:int32 unit_price:decimal(6,2) zip:string\n1|2.50|123";
    assert_eq!(read_with("Zip,Unit Price,ID\n123,2.5,1.0\n", &options), expected);
    assert_eq!(read_with(r#"{"zip":123,"unitPrice":"2.50","id":1}"#, &options), expected);

    refused("id,colour\n1,red\n", &options, &["column \"colour\"", "\"unit_price\"", "--ignore-extra"]);
    refused("id,ID\n1,2\n", &options, &["same column"]);
    refused("zip\nx\n", &options, &["column \"id\"", "lacks"]);
    refused("id,zip\n1,x\n,y\n", &options, &["line 3", "column \"id\"", "required"]);
    assert_eq!(read_with("zip\nx\n", &options.clone().omit_absent(true)), "zip:string\nx");
    assert!(read_with("id,colour\n1,red\n", &options.clone().ignore_extra(true)).ends_with("1|∅|∅"));
    assert!(notes("id\n1\n", &options).contains("null: \"unit_price\", \"zip\""));
}

#[test]
fn a_value_that_the_type_would_change_is_refused() {
    let cases = [
        ("int64", "1.5", "int64"),
        ("int64", "abc", "int64"),
        ("int64", "007", "leading zeros"),
        ("int64", "1.23457E+17", "spreadsheet"),
        ("int8", "128", "int8"),
        ("uint64", "-1", "uint64"),
        ("float64", "9007199254740993", "rounded"),
        ("float32", "16777217", "rounded"),
        ("float16", "2049", "rounded"),
        ("float32", "0.123456789", "rounded"),
        ("float64", "0.12345678901234567890123", "rounded"),
        ("float16", "60100", "rounded"),
        ("float32", "1e39", "float32"),
        ("decimal(4,2)", "1.005", "decimal(4,2)"),
        ("decimal(4,2)", "100", "decimal(4,2)"),
        ("date", "2024-01-31 12:00", "more precise"),
        ("date", "soon", "2024-01-31"),
        ("Timestamp(s)", "2024-01-31 12:00:00.5", "more precise"),
        ("Timestamp(ns)", "9999-01-01", "does not fit"),
        ("timestamp", "2024-01-31T12:00:00+01:00", "--timezone"),
        ("timestamptz", "2024-01-31T12:00:00", "--timezone"),
        ("Time32(s)", "12:00:00.5", "more precise"),
        ("bool", "maybe", "bool"),
        ("binary", "xyz", "hexadecimal"),
        ("vector(2)", "5", "vector(2)"),
    ];
    for (data_type, value, cause) in cases {
        let options = table(&format!("k:string x:{data_type}"));
        refused(format!("k,x\na,\nb,{value}\n"), &options, &["data, line 3, column \"x\"", value, cause]);
    }
}

#[test]
fn text_is_read_into_any_column_type() {
    let cases = [
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("int16", "1.2e3", "1200"),
        ("float32", "0.1", "0.1"),
        ("float16", "0.5", "0.5"),
        ("float16", "-2050", "-2050"),
        ("decimal(5,3)", "-5e-3", "-0.005"),
        ("date", "20240131", "2024-01-31"),
        ("time", "1:30 PM", "13:30:00"),
        ("bool", "yes", "true"),
        ("binary", "00ff", "00ff"),
        ("FixedSizeBinary(2)", "00ff", "00ff"),
        ("Duration(s)", "90", "PT90S"),
        ("Dictionary(Int8,Utf8)", "red", "red"),
        ("LargeList(Int8)", "\"[1,null]\"", "[1, ∅]"),
        ("Struct(\"a\":Int8)", "\"{\"\"a\"\":1}\"", "{a: 1}"),
    ];
    for (data_type, value, expected) in cases {
        let result = read_with(format!("k,x\na,{value}\nb,\n"), &table(&format!("k:string x:{data_type}")));
        assert_eq!(result.split_once('\n').unwrap().1, format!("a|{expected}\nb|∅"), "{data_type}");
    }
}

#[test]
fn several_files_share_one_schema() {
    let files = vec![
        source("a.csv", "id,n,note\n1,2,\n"),
        source("b.csv", "N;id\n2,5;007\n"),
        source("c.json", "[]"),
        source("d.jsonl", r#"{"id":3,"note":true}"#),
    ];
    let expected = "id:string n:float64 note:bool\n1|2.0|∅\n007|2.5|∅\n3|∅|true";
    assert_eq!(render(files, &Options::default()).unwrap(), expected);
}

#[test]
fn dots_in_names_become_underscores() {
    let file = "Sepal.Length,No.\n5.5,007\n";
    let typed = Options::default().column_type("No.", tiltyard_input::parse_type("int8").unwrap());
    assert_eq!(read_with(file, &typed), "Sepal_Length:float64 No_:int8\n5.5|7");
    assert!(crate::notes(file, &typed).contains(r#""Sepal.Length" becomes "Sepal_Length""#));
    assert_eq!(read_with(file, &table("No_:string Sepal_Length:float32")), "No_:string Sepal_Length:float32\n007|5.5");
    refused("a.b,a_b\n1,2\n", &Options::default(), &["a.b", "a_b", "rename"]);
}
