//! Delimiters, encodings, line ends, quotes, titles and footers.

use tiltyard_input::{Header, Options, Reader, Source};

use crate::{gzip, notes, read, read_with, refused, table};

const CLEAN: &str = "id,city,price\n1,Zürich,12.5\n2,Orléans,7.25\n";
const EXPECTED: &str = "id:int64 city:string price:float64\n1|Zürich|12.5\n2|Orléans|7.25";

#[test]
fn every_way_to_save_a_table_reads_alike() {
    let body = CLEAN.split_once('\n').unwrap().1;
    let spellings = [
        CLEAN.to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("{CLEAN}\x1a"),
        format!("sep=,\n{CLEAN}"),
        format!("Price list\n{CLEAN}"),
        format!("Price list,,\n,,\n{CLEAN}"),
        format!("Prices, May\n\n{CLEAN}"),
        format!("Account,42\nExported,2024-01-01\n\n{CLEAN}"),
        format!("# Exported: today\n# Source: shop, main\n{CLEAN}"),
        format!("Price list\n{}", CLEAN.replace(',', ";")),
        format!("id ,city ,price \n{body}"),
        "\"id\",\"city\",\"price\"\n\"1\", \"Zürich\" ,\"12,5\"\n\"2\",\"Orléans\",\"7,25\"\n\"\",\"\",\"\"\n".into(),
    ];
    for text in spellings {
        assert_eq!(read(&text), EXPECTED, "{text:?}");
        assert_eq!(read_with(&text, &table("id:int64 city:string price:float64")), EXPECTED, "{text:?}");
    }
}

#[test]
fn encodings_and_gzip_read_alike() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{CLEAN}");
    let files = [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        marked.bytes().flat_map(|byte| gzip([byte])).collect(),
    ];
    for bytes in files {
        assert_eq!(read(&bytes), EXPECTED, "{bytes:?}");
    }
}

#[test]
fn quotes_keep_what_they_hold() {
    let text = "id,note\n1,\"a, \"\"b\"\"\r\nc\"\n2,\"\"\n3,\n4,\" d \"\n5,3\" nail\n6,\\N\n7,\"\\N\"\n";
    assert_eq!(read(text), "id:int64 note:string\n1|a, \"b\"\r\nc\n2|\n3|∅\n4| d \n5|3\" nail\n6|∅\n7|\\N");
    assert_eq!(read("\"id\",\"note\"\n\"1\",\"\"\n\"2\",\"x\"\n"), "id:int64 note:string\n1|∅\n2|x");
}

#[test]
fn codes_protected_for_excel_are_text() {
    assert_eq!(read("id,zip\n1,=\"01067\"\n2,=\"10115\"\n"), "id:int64 zip:string\n1|01067\n2|10115");
    assert_eq!(read("id,formula\n1,\"=\"\"a\"\"\"\n"), "id:int64 formula:string\n1|=\"a\"");
}

#[test]
fn dropped_spaces_are_noted_and_can_be_kept() {
    let text = "id,note\n 1, a \n";
    assert!(notes(text, &Options::default()).contains("--keep-spaces"));
    assert_eq!(read_with(text, &Options::default().keep_spaces(true)), "id:int64 note:string\n1| a ");
}

#[test]
fn broken_rows_name_their_line() {
    let plain = Options::default();
    refused("a,b\n1,\"x\ny\"\n2,\"open\n3,z\n", &plain, &["data, line 4", "never closes"]);
    refused("a,b\n1,x\n2,\"x\" y\n", &plain, &["line 3", "--no-quotes"]);
    refused("a,b\r\n1,x\r\n2,y,z\r\n", &plain, &["line 3", "\"z\"", "2 columns"]);
    refused("a,b\n1,x,y\n2,y,z\n", &plain, &["line 2", "2 columns"]);
    refused("a,b\n1,x\n2\n", &plain, &["line 3", "--short-rows"]);
    refused("a,a\n1,2\n", &plain, &["line 1", "column \"a\""]);
    assert_eq!(read_with("a,b\n1,x\n2\n", &plain.clone().short_rows(true)), "a:int64 b:string\n1|x\n2|∅");
    assert_eq!(read_with("a\tb\n1\t\"x\" y\n", &plain.no_quotes(true)), "a:int64 b:string\n1|\"x\" y");
}

#[test]
fn a_doubtful_layout_names_the_flag_that_settles_it() {
    let plain = Options::default();
    let header = |header| Options::default().header(header);

    refused("1,x\n2,y\n", &plain, &["line 1", "--no-header"]);
    assert_eq!(read_with("1,x\n2,y\n", &header(Header::Absent)), "column_1:int64 column_2:string\n1|x\n2|y");
    assert_eq!(read_with("1,x\n", &table("a:int8 b:string").header(Header::Absent)), "a:int8 b:string\n1|x");

    let groups = "Details,,Values\nid,name,price\n1,x,2\n";
    refused(groups, &plain, &["--header-line 1 or 2"]);
    assert_eq!(read_with(groups, &header(Header::Line(2))), "id:int64 name:string price:int64\n1|x|2");

    let names = "name\nSmith, John\nDoe, Jane\n";
    refused(names, &plain, &["--delimiter"]);
    assert_eq!(read_with(names, &plain.clone().delimiter(';').unwrap()), "name:string\nSmith, John\nDoe, Jane");
    refused("price\n1,5\n2,5\n", &plain, &["--delimiter"]);
    refused("Cities\n\nname\nOslo\nRome\n", &plain, &["--header-line 1 or 3"]);
    refused("a,b;c\n1,2;3\n", &plain, &["--delimiter"]);

    assert!(read("name,n\nShell,1\nTotal,7\n").ends_with("Total|7"));
    let totals = "name,n\nx,1\ny,2\nTotal,3\n";
    refused(totals, &plain, &["line 4", "--skip-footer"]);
    assert_eq!(read_with(totals, &plain.clone().skip_footer(1)), "name:string n:int64\nx|1\ny|2");
    assert!(read_with(totals, &plain.skip_footer(0)).ends_with("Total|3"));
}

#[test]
fn unusual_headers_are_still_headers() {
    assert_eq!(read(",a\n0,x\n"), "column_1:int64 a:string\n0|x");
    assert_eq!(read("land,2023,2024\nx,1,2\n"), "land:string 2023:int64 2024:int64\nx|1|2");
    assert_eq!(read("# of items,name\n1,x\n"), "# of items:int64 name:string\n1|x");
    assert_eq!(read("PAR1,PAR2\n1,2\n"), "PAR1:int64 PAR2:int64\n1|2");
    assert_eq!(read("Our staff\nname,city\nAnn,Oslo\n"), "name:string city:string\nAnn|Oslo");
    assert_eq!(read("a,b\n"), "a:string b:string");
    assert_eq!(read("note\nx;y\nz\nw|v\n"), "note:string\nx;y\nz\nw|v");
    assert_eq!(read("a,b,c\nx,,\n\ny,z,w\n"), "a:string b:string c:string\nx|∅|∅\ny|z|w");
}

#[test]
fn files_are_read_by_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("PRICES.CSV.GZ");
    std::fs::write(&path, gzip(CLEAN)).unwrap();
    assert_eq!(crate::render(vec![Source::path(&path)], &Options::default()).unwrap(), EXPECTED);
    for (path, cause) in [(folder.path().to_owned(), "folder"), (folder.path().join("absent.csv"), "absent.csv")] {
        assert!(Reader::open([Source::path(path)], &Options::default()).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_row_of_units_is_refused_until_the_user_decides() {
    let plain = Options::default();
    for units in ["-,kg,m", ",kg,"] {
        let text = format!("name,mass,height\n{units}\nx,1,2\ny,3,4\n");
        refused(&text, &plain, &["line 2", "--skip-rows"]);
        assert_eq!(read_with(&text, &plain.clone().skip_rows(1)), "name:string mass:int64 height:int64\nx|1|2\ny|3|4");
        assert!(read_with(&text, &plain.clone().skip_rows(0)).contains("|kg|"));
    }
    assert_eq!(read("name,n\nx,many\ny,1\nz,2\n"), "name:string n:string\nx|many\ny|1\nz|2");
}

#[test]
fn files_joined_with_their_headers_read_as_one() {
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let (first, second) = body.split_once('\n').unwrap();
    for header in [header, "\u{feff}id,city,price", "\u{feff}\"id\",\"city\",\"price\""] {
        let text = format!("{header}\n{first}\n{header}\n{second}");
        assert_eq!(read(&text), EXPECTED, "{text:?}");
        assert!(notes(text, &Options::default()).contains("repeat the header are skipped, first on line 3"));
    }
    assert_eq!(read_with("a,b\na,b\n", &Options::default().skip_rows(0)), "a:string b:string\na|b");
    assert_eq!(read("a,b\n\"a\",b\n"), "a:string b:string\na|b");
}
