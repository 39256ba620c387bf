//! Damaged files, and files beyond the limits.

use std::io::Read;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tiltyard_input::{Options, Reader, Source};

use crate::{columnar, gzip, read_with, refused, render, source, table};

#[test]
fn files_that_hold_no_table_say_what_they_are() {
    let plain = Options::default();
    refused("", &plain, &["empty"]);
    refused("\n\n", &plain, &["empty"]);
    refused(b"PK\x03\x04....", &plain, &["workbook"]);
    refused(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\0\xff\x01\x02", &plain, &["line 1", "not UTF-8"]);
    let packed = gzip("a,b\n1,2\n".repeat(100));
    refused(&packed[..packed.len() - 10], &plain, &["gzip"]);
    for bytes in columnar::files() {
        refused(&bytes[..bytes.len() - 30], &plain, &["data: cannot read this as"]);
    }
}

#[test]
fn limits_are_refused_by_name() {
    let plain = Options::default();
    refused(format!("{{\"a\":{}", "[".repeat(100_000)), &plain, &["line 1", "32 deep"]);
    refused("a,".repeat(30_000), &plain, &["10000 columns"]);
    refused((0..10_001).map(|key| format!("{{\"k{key}\":1}}\n")).collect::<String>(), &plain, &["10000 columns"]);
    let endless_row = "a\n".as_bytes().chain(std::io::repeat(b'x').take(65 << 20));
    let error = Reader::open([Source::stream("data", endless_row)], &plain.delimiter(',').unwrap()).unwrap_err();
    assert!(error.line() == Some(2) && error.to_string().contains("64 MiB"), "{error}");
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_text_is_read_or_refused_by_name(text in r#"(a,b\n|\{"a":)?([-+0-9.,;:/eETZ "\n\r\[\]{}é−]|Jan|"a":){0,30}"#) {
        for options in [Options::default(), table("a:decimal(9,2) b:timestamp"), table("a:vector(2) b:int8")] {
            if let Err(message) = render(vec![source("data", &text)], &options) {
                prop_assert!(message.contains("data"), "{message}");
            }
        }
    }

    #[test]
    fn quoted_text_comes_back_unchanged(values in prop::collection::vec(r#"[a,;|" \t\r\né\\N0]{0,8}"#, 1..6)) {
        let rows: String = values.iter().map(|value| format!("1,\"{}\"\n", value.replace('"', "\"\""))).collect();
        let expected: String = values.iter().map(|value| format!("\n1|{value}")).collect();
        let result = read_with(format!("id,text\n{rows}"), &table("id:int8 text:string"));
        prop_assert_eq!(result, format!("id:int8 text:string{expected}"));
    }

    #[test]
    fn a_changed_byte_in_a_typed_file_is_read_or_refused_by_name(kind in 0..3_usize, at: prop::sample::Index, byte: u8) {
        let mut bytes = columnar::files()[kind].clone();
        *at.get_mut(&mut bytes) = byte;
        if let Err(message) = render(vec![source("data", bytes)], &Options::default()) {
            prop_assert!(message.contains("data"), "{message}");
        }
    }
}
