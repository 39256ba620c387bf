//! JSON Lines, and JSON saved in other ways.

use arrow::datatypes::DataType;
use tiltyard_input::{DecimalMark, Options};

use crate::{gzip, read, read_with, refused, table};

const CLEAN: &str = "{\"id\":1,\"name\":\"Zoë\"}\n{\"id\":2,\"name\":null}\n";

#[test]
fn every_way_to_save_objects_reads_alike() {
    let spellings = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('ë', "\\u00eb").replace(",\"name\":null", ""),
        "[\n  {\n    \"id\": 1,\n    \"name\": \"Zoë\"\n  },\n  {\"name\": null, \"id\": 2}\n]".to_owned(),
    ];
    for text in spellings {
        assert_eq!(read(&text), "id:int64 name:string\n1|Zoë\n2|∅", "{text:?}");
    }
    assert_eq!(read(gzip(CLEAN)), read(CLEAN));
}

#[test]
fn values_keep_their_digits_and_their_kind() {
    let text = r#"{"id":123456789012345678901234,"zip":"01067","n":"5","x":1,"mixed":1,"day":"2024-01-31"}
                  {"id":1,"zip":"10115","n":"6","x":NaN,"mixed":"a}\"","day":null,"late":true}"#;
    let expected = "id:string zip:string n:string x:float64 mixed:string day:date late:bool\n\
                    123456789012345678901234|01067|5|1.0|1|2024-01-31|∅\n1|10115|6|NaN|a}\"|∅|true";
    assert_eq!(read(text), expected);
    assert_eq!(read_with(r#"{"x":1.234}"#, &Options::default().decimal(DecimalMark::Comma)), "x:float64\n1.234");
}

#[test]
fn nested_values_become_lists_structs_and_vectors() {
    let text = r#"{"embedding":[1,2.5],"sizes":[1,2],"at":{"x":1},"none":[],"empty":{}}
                  {"embedding":null,"sizes":[],"at":{"y":["a"]},"none":null}"#;
    let result = read(text);
    let (header, rows) = result.split_once('\n').unwrap();
    assert!(header.starts_with("embedding:vector(2) sizes:list(int64) at:Struct("), "{header}");
    assert!(header.ends_with("none:list(string) empty:string"), "{header}");
    assert_eq!(rows, "[1.0, 2.5]|[1, 2]|{x: 1, y: ∅}|[]|{}\n∅|[]|{x: ∅, y: [a]}|∅|∅");
}

#[test]
fn faults_name_the_line_and_the_field() {
    let plain = Options::default();
    refused("{\"a\":1}\n{\"a\":1,}\n", &plain, &["line 2", "not valid JSON"]);
    refused("{\"a\":1}\n{\"a\":\"x\n{\"a\":2}\n", &plain, &["line 2", "still open"]);
    refused("{\"a\":1}\n{\"a\":2", &plain, &["line 2", "cut short"]);
    refused("[{\"a\":1},\n", &plain, &["cut short"]);
    refused("{\"a\":1}\r\n7\r\n", &plain, &["line 2", "expected a JSON object"]);
    refused("{\"a\":{\"b\":1,\"b\":2}}", &plain, &["line 1", "column \"a.b\"", "twice"]);
    refused("{\"a\":[1]}\n{\"a\":[2,3,\"x\"]}\n{\"a\":[]}", &table("a:list(int64)"), &["line 2", "\"x\""]);
    refused("{\"v\":[1,2]}\n{\"v\":[1]}\n", &table("v:vector(2)"), &["line 2", "column \"v\"", "1 items"]);

    let mixed = "{\"a\":{\"b\":1}}\n{\"a\":2}\n";
    refused(mixed, &plain, &["line 2", "column \"a\""]);
    assert_eq!(read_with(mixed, &plain.column_type("a", DataType::Utf8)), "a:string\n{\"b\":1}\n2");
}
