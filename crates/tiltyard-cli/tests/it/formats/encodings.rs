//! Text is UTF-8, or what its byte-order mark or `--encoding` says.

use serde_json::json;

use super::column;
use crate::shell::Shell;

#[test]
fn other_encodings_are_refused_until_they_are_named() {
    let cases: [(&[u8], &str, &str); 4] = [
        (b"\xa3\xf3d\x9f", "windows-1250", "Łódź"),
        (b"K\xf6ln", "windows-1252", "Köln"),
        (b"K\x9aln", "macintosh", "Köln"),
        (b"\x93\x8c\x8b\x9e", "shift_jis", "東京"),
    ];
    for (bytes, encoding, city) in cases {
        let csv = [b"id,city\n1,x\n2,", bytes].concat();
        let json = [b"{\"city\":\"x\"}\n\n{\"city\":\"", bytes, b"\"}\n"].concat();
        for file in [csv, json] {
            let shell = Shell::new();
            shell.feed("write t -", &file).fails(1, &["line 3", "UTF-8", "--encoding"]);
            shell.feed(&format!("write t - --encoding {encoding}"), &file).ok();
            assert_eq!(column(&shell, "t", "city"), json!(["x", city]));
        }
    }
    let late = [b"id,city\n", "1,x\n".repeat(20_000).as_bytes(), b"2,\"a\nK\x94ln\"\n"].concat();
    Shell::new().feed("write t -", late).fails(1, &["line 20003", "--encoding"]);
}

#[test]
fn utf_16_needs_its_mark_or_the_flag() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    for text in ["city\nOslo\n", "{\"city\":\"Oslo\"}\n"] {
        let shell = Shell::new();
        shell.feed("write t -", utf16(text)).fails(1, &["line 1", "--encoding"]);
        shell.feed("write t - --encoding utf-16le", utf16(text)).ok();
        shell.feed("write t - --encoding windows-1252", utf16(&format!("\u{feff}{text}"))).ok();
        assert_eq!(column(&shell, "t", "city"), json!(["Oslo", "Oslo"]));
    }
}
