//! The type inferred for a column, and the values read into it.

use tiltyard_input::{DateOrder, DecimalMark, Options, parse_type, type_name};

use crate::{notes, read, read_with, refused, table};

/// A file with the values in its second column.
fn file(delimiter: char, values: &[&str]) -> String {
    let rows = values.iter().map(|value| format!("k{delimiter}\"{value}\"\n"));
    format!("key{delimiter}x\n{}", rows.collect::<String>())
}

#[track_caller]
fn assert_column(delimiter: char, values: &[&str], options: &Options, data_type: &str, expected: &[&str]) {
    let rows: String = expected.iter().map(|value| format!("\nk|{value}")).collect();
    assert_eq!(read_with(file(delimiter, values), options), format!("key:string x:{data_type}{rows}"));
}

#[test]
fn numbers_in_many_spellings() {
    let cases: &[(char, &[&str], &str, &[&str])] = &[
        (',', &["1", "-2", "", "NA", "n/a"], "int64", &["1", "-2", "∅", "∅", "∅"]),
        (',', &["9223372036854775807", "\u{2212}5", "+3"], "int64", &["9223372036854775807", "-5", "3"]),
        (',', &["1.234", "5"], "float64", &["1.234", "5.0"]),
        (',', &["1.25E+1", "1e-05", ".5", "2e3"], "float64", &["12.5", "0.00001", "0.5", "2000.0"]),
        (',', &["1", "NaN", "-inf"], "float64", &["1.0", "NaN", "-inf"]),
        (',', &["0.30000000000000004", "1.000000000000000056e-01"], "float64", &["0.30000000000000004", "0.1"]),
        (',', &["1,234.5", "1,000"], "float64", &["1234.5", "1000.0"]),
        (',', &["1,234,567", "12,34,567"], "int64", &["1234567", "1234567"]),
        (';', &["1.234,5", "1.000", "0,25"], "float64", &["1234.5", "1000.0", "0.25"]),
        (';', &["1\u{a0}234,5", "2 000,5"], "float64", &["1234.5", "2000.5"]),
        (';', &["1'234.50"], "float64", &["1234.5"]),
        (',', &["(1,020.25)", "3.5-", "1"], "float64", &["-1020.25", "-3.5", "1.0"]),
        (',', &["１２３４．５", "－２"], "float64", &["1234.5", "-2.0"]),
        (',', &["TRUE", "false", ""], "bool", &["true", "false", "∅"]),
    ];
    for (delimiter, values, data_type, expected) in cases {
        assert_column(*delimiter, values, &Options::default(), data_type, expected);
    }
}

#[test]
fn what_no_other_type_holds_exactly_stays_text() {
    let cases: &[&[&str]] = &[
        &["01067", "10115"],
        &["+4930123456", "12"],
        &["12345678901234567890123", "1"],
        &["9007199254740993", "0.5"],
        &["12345678901234567.89"],
        &["1e999", "1.5"],
        &["12E45", "1234"],
        &["192.168.100.200", "10.100.100.100"],
        &["030 123 456", "170 123 456"],
        &["1.2.24", "1.10.11"],
        &["1.5", "1,5"],
        &["NA", "None"],
        &["Nan"],
        &["2024-02-30", "2024-02-01"],
        &["13/01/2024", "01/13/2024"],
        &["true", "1"],
        &["(1)", "2"],
        &["18-", "5"],
        &["０１２", "１"],
        &["$5.50", "6"],
    ];
    for values in cases {
        assert_column(',', values, &Options::default(), "string", values);
    }
}

#[test]
fn the_last_line_has_a_say_in_the_type() {
    let numbers = format!("a,b\n{}", "1,1\n".repeat(30_000));
    let text = format!("{numbers}2.5,about 7\n");
    let result = read(&text);
    assert!(result.starts_with("a:float64 b:string\n1.0|1\n") && result.ends_with("2.5|about 7"));
    assert_eq!(result.lines().count(), 30_002);
    assert!(notes(text, &Options::default()).contains("\"b\" is kept as text, because line 30002 has \"about 7\""));
}

#[test]
fn a_doubtful_decimal_mark_is_settled_by_other_columns_or_the_flag() {
    let plain = Options::default();
    refused(file(';', &["5", "1.234"]), &plain, &["line 3", "column \"x\"", "--decimal"]);
    refused(file(',', &["1,234"]), &plain, &["line 2", "--decimal"]);
    refused("a,b\n\"1,5\",1.234\n", &plain, &["column \"b\"", "--decimal"]);
    assert_column(';', &["1.234"], &plain.clone().decimal(DecimalMark::Comma), "int64", &["1234"]);
    assert_column(';', &["1.234"], &plain.decimal(DecimalMark::Point), "float64", &["1.234"]);
    assert_eq!(read("a;b\n1.234;0,5\n"), "a:int64 b:float64\n1234|0.5");
    assert_eq!(read("a;b\n1.234;0.5\n"), "a:float64 b:float64\n1.234|0.5");
    assert_eq!(read("a,b\n\"1,2\",0.5\n"), "a:string b:float64\n1,2|0.5");
}

#[test]
fn dates_in_many_spellings() {
    let plain = Options::default();
    let spellings = [
        ["2024-01-31", "2024-02-03"],
        ["2024/01/31", "2024/2/3"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/2024", "2/3/2024"],
        ["31.01.2024", "3.2.2024"],
        ["31 Jan 2024", "3 February 2024"],
        ["Wednesday, January 31, 2024", "Sat 3rd Feb 2024"],
        ["2024年1月31日", "2024년 2월 3일"],
        ["31-JAN-2024", "Feb 3rd, 2024"],
    ];
    for values in spellings {
        assert_column(',', &values, &plain, "date", &["2024-01-31", "2024-02-03"]);
    }
    let noon = ["2024-01-31T12:00:00"; 3];
    assert_column(',', &["2024-01-31T12:00:00", "2024-01-31 12:00", "1/31/2024 12:00 PM"], &plain, "timestamp", &noon);
    let zoned = ["2024-01-31T12:00:00Z", "2024-01-31 17:30:00+05:30", "2024-01-31T07:00:00-0500"];
    assert_column(',', &zoned, &plain, "timestamptz", &["2024-01-31T12:00:00Z"; 3]);
    let precise = ["2024-01-31T12:00:00.123456789"];
    assert_column(',', &precise, &plain, "Timestamp(ns)", &precise);
}

#[test]
fn doubtful_dates_are_settled_by_other_columns_or_a_flag() {
    let plain = Options::default();
    let order = |order| Options::default().date_order(order);
    refused(file(',', &["01/01/2024", "01/02/2024"]), &plain, &["line 3", "column \"x\"", "--date-order"]);
    assert_column(',', &["01/02/2024"], &order(DateOrder::DayFirst), "date", &["2024-02-01"]);
    assert_column(',', &["01/02/2024"], &order(DateOrder::MonthFirst), "date", &["2024-01-02"]);
    assert_eq!(read("a,b\n01/02/2024,25/02/2024\n"), "a:date b:date\n2024-02-01|2024-02-25");
    refused(file(',', &["25/02/2024"]), &order(DateOrder::MonthFirst), &["line 2", "calendar"]);

    refused(file(',', &["1/31/24"]), &plain, &["two-digit year", "--date-order"]);
    assert_column(',', &["1/31/24", "1/31/99"], &order(DateOrder::MonthFirst), "date", &["2024-01-31", "1999-01-31"]);

    let mixed = ["2024-07-01T12:00:00Z", "2024-07-01T14:00:00"];
    refused(file(',', &mixed), &plain, &["line 3", "--timezone"]);
    let paris = plain.timezone("Europe/Paris").unwrap();
    assert_column(',', &mixed, &paris, "timestamptz", &["2024-07-01T12:00:00Z"; 2]);
    refused(file(',', &["2024-10-27 02:30"]), &paris, &["clocks change"]);
}

#[test]
fn the_user_can_name_types_and_nulls() {
    let typed = |name| Options::default().column_type("x", parse_type(name).unwrap());
    assert_column(',', &["12"], &typed("string"), "string", &["12"]);
    assert_column(',', &["007"], &typed("int32"), "int32", &["7"]);
    assert_column(',', &["12345678901234567.89"], &typed("decimal(20,2)"), "decimal(20,2)", &["12345678901234567.89"]);
    assert_column(',', &["1", "-"], &Options::default().null("-"), "int64", &["1", "∅"]);
    refused("a\n1\n", &typed("int8"), &["column \"x\"", "--type"]);
    for name in ["vector(3)", "list(list(date))", "timestamptz", "Duration(ms)"] {
        assert_eq!(type_name(&parse_type(name).unwrap()), name);
    }
    for name in ["vector(0)", "decimal(99,2)", "integer", &"list(".repeat(100_000)] {
        assert!(parse_type(name).is_err());
    }
}

#[test]
fn lists_of_numbers_are_vectors_only_under_such_a_name() {
    let text = "vector,pair\n\"[1, 2.5]\",\"[1, 2]\"\n,\"[3, 4]\"\n";
    assert_eq!(read(text), "vector:vector(2) pair:string\n[1.0, 2.5]|[1, 2]\n∅|[3, 4]");
}

#[test]
fn currency_signs_are_dropped_only_on_request() {
    let prices = ["$1,234.50", "-$2", "($3.25)", "1,000 €"];
    assert!(notes(file(',', &prices), &Options::default()).contains("currency signs; --type"));
    refused(file(',', &prices), &table("key:string x:float64"), &["line 2", "currency sign", "--type COLUMN=float64"]);
    let typed = Options::default().column_type("x", parse_type("decimal(9,2)").unwrap());
    assert_column(',', &prices, &typed, "decimal(9,2)", &["1234.50", "-2.00", "-3.25", "1000.00"]);
    assert_column(';', &["1.000 €", "2,50 €"], &typed, "decimal(9,2)", &["1000.00", "2.50"]);
    for junk in ["1$2", "$$1", "(-1)", "5%"] {
        refused(file(',', &[junk]), &typed, &["does not fit"]);
    }
    assert_column(',', &["(1)", "18-"], &table("key:string x:int8"), "int8", &["-1", "-18"]);
}

#[test]
fn a_spreadsheets_day_numbers_are_dates_only_on_request() {
    let typed = |name| Options::default().column_type("x", parse_type(name).unwrap());
    refused(file(',', &["45322"]), &table("key:string x:date"), &["line 2", "spreadsheet", "--type COLUMN=date"]);
    assert_column(',', &["45322"], &typed("date"), "date", &["2024-01-31"]);
    assert_column(';', &["45323,3958333333"], &typed("timestamp"), "timestamp", &["2024-02-01T09:30:00"]);
    refused(file(',', &["2024"]), &typed("date"), &["does not fit"]);

    let noted = crate::notes("Order Date,zip,day\n45322,69001,3\n", &Options::default());
    assert!(noted.contains("Order Date") && noted.contains("--type") && noted.lines().count() == 1, "{noted}");
    assert!(crate::notes("counted\n45291\n", &Options::default()).contains("spreadsheet's dates"));
}
