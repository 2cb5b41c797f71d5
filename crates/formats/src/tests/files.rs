//! Files as they are really written.

use std::io::{Cursor, Write};

use super::*;
use crate::files::{decode_text, open_csv, open_json};

const LINES: &str = "{\"id\":1,\"name\":\"é]\\\"\"}\n{\"id\":2,\"name\":null}\n";
const ROWS: [&str; 2] = ["1|é]\"", "2|NULL"];
const COLUMNS: &str = "id INT; name TEXT";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The text in each encoding, and with each kind of line break.
fn saved(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    vec![
        text.into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        [gzip(&marked.as_bytes()[..9]), gzip(&marked.as_bytes()[9..])].concat(),
        marked.into(),
    ]
}

fn json_records(file: impl Into<Vec<u8>>) -> Result<Vec<Record>> {
    open_json(Cursor::new(file.into()))?.collect()
}

fn csv_rows(columns: &str, file: impl Into<Vec<u8>>) -> Result<Vec<String>> {
    let definition = source("json", columns);
    let file: Vec<u8> = file.into();
    let records: Result<Vec<_>> =
        open_csv(|| Ok(Cursor::new(file.clone())), &definition.columns, Default::default())?
            .collect();
    Ok(definition.open().read(&records?))
}

#[test]
fn every_layout_and_encoding_of_json_gives_the_same_records() {
    let objects: Vec<serde_json::Value> = LINES.lines().map(|line| line.parse().unwrap()).collect();
    let layouts = [
        LINES.to_owned(),
        LINES.trim().to_owned(),
        format!("\n \n{}", LINES.replace('\n', "\n\n")),
        serde_json::to_string(&objects).unwrap(),
        serde_json::to_string_pretty(&objects).unwrap(),
        format!("{:#}\n{:#}", objects[0], objects[1]),
    ];
    for file in layouts.iter().flat_map(|layout| saved(layout)) {
        let records = json_records(&file[..]).unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|record| record.offset.0)), [0, 1]);
        assert_eq!(source("json", COLUMNS).open().read(&records), ROWS, "{file:?}");
    }
}

#[test]
fn records_may_cross_and_exceed_a_block() {
    let values =
        [700_000, 700_000, 2_500_000, 1].map(|size| format!(r#"{{"v":"{}"}}"#, "x".repeat(size)));
    for file in [values.join("\n"), format!("[{}]", values.join(","))] {
        let read = json_records(file).unwrap().into_iter().map(|record| record.value.unwrap());
        assert!(read.eq(values.iter().map(String::as_bytes)));
    }
}

#[test]
fn a_cut_off_last_line_is_held_back_and_a_broken_one_is_a_record() {
    let mut records = open_json(Cursor::new("{}\r\n{\"id\":\r\n\r\n{\"id\":")).unwrap();
    assert_eq!(records.by_ref().count(), 2);
    assert_eq!(records.unfinished_line(), Some(4));
}

#[test]
fn a_line_cut_anywhere_is_held_back() {
    let line = r#"{"a":-1.5e3,"b":"é\u00e9\ud83d\ude80\n","c":[true,null],"d":{}}"#.as_bytes();
    for length in 1..line.len() {
        assert_eq!(json_records(&line[..length]).unwrap(), [], "{length}");
    }
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    assert_stops(json_records("[{},\n{\"a\":"), "at line 2 never ends");
    assert_stops(json_records("[{},\n{\n\"a\":1 2},{}]"), "line 3 is not valid JSON");
    assert_stops(json_records(&b"\x28\xb5\x2f\xfd.."[..]), "zstd");
    assert_stops(json_records("id,name\n1,{a}\n"), "no JSON objects");
    assert_stops(json_records(&gzip(LINES.as_bytes())[..20]), "cannot be read");
    assert_stops(decode_text(b"SELECT\n'\xe9'"), "line 2 is not UTF-8");
}

#[test]
fn an_encoding_that_the_file_does_not_state_is_refused() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let utf32 = "\u{feff}id\n1\n".chars().flat_map(|it| u32::from(it).to_le_bytes()).collect();
    for file in [utf16(LINES), utf16("id,name\n1,a\n"), utf32] {
        assert_stops(json_records(&file[..]), "UTF-16 without a byte order mark, UTF-32");
        assert_stops(csv_rows(COLUMNS, &file[..]), "Save it as UTF-8");
    }
    let half_a_character = [utf16("\u{feff}id,name\n1,a"), vec![0x3d, 0xd8]].concat();
    assert_stops(csv_rows(COLUMNS, half_a_character), "cannot be read");
}

/// A stored position holds a checksum of these bytes.
#[test]
fn records_are_the_bytes_that_were_written() {
    let values = [r#"{"a": NaN}"#, r#"{"a":"\ud83d"}"#, "{\n \"a\": [-Infinity]\n}", "7"];
    let read = json_records(format!("[ {}]", values.join(",\n "))).unwrap();
    assert_eq!(Vec::from_iter(read.into_iter().map(|record| record.value.unwrap())), values);
    let file = "a,b,c\r\n \"x\"\" \" ,\"\", 1\r\n\r\n\"y\"z,5\" ,";
    let read = open_csv(|| Ok(Cursor::new(file)), &[], Default::default()).unwrap();
    assert_eq!(
        Vec::from_iter(read.map(|record| record.unwrap().value.unwrap())),
        [r#"{"a":"x\" ","b":"","c":1}"#, r#"{"a":"yz","b":"5\" ","c":null}"#]
    );
}

#[test]
fn sql_is_the_same_in_every_encoding() {
    for file in saved("SELECT 'é';\nSELECT 2;\n") {
        assert_eq!(decode_text(&file).unwrap(), "SELECT 'é';\nSELECT 2;\n");
    }
}

#[test]
fn every_dialect_of_csv_gives_the_same_rows() {
    for layout in [
        "id,name\n1,\"é]\"\"\"\n2,\n",
        "id, name\n1, é]\"\n2, \n",
        "Name;ID\n\"é]\"\"\";1\n\n\\N;2\n;\n;",
        "Orders, as exported\n\nid\tname\t\n1\t\"é]\"\"\"\t\nid\tname\t\n2\t\t\n",
    ] {
        for file in saved(layout) {
            assert_eq!(csv_rows(COLUMNS, &file[..]).unwrap(), ROWS, "{layout}");
        }
    }
}

#[test]
fn csv_cells_keep_their_meaning() {
    let rows = csv_rows("a TEXT; b TEXT; c ARRAY<INT>", "a,b,c\n\"\",\"x\ny\",\"[1,2]\"\n");
    assert_eq!(rows.unwrap(), ["|x\ny|[1, 2]"]);
    assert_eq!(csv_rows("", "zip,n,ok\n007,1.5,true\n").unwrap(), ["007|1.5|true"]);
}

#[test]
fn a_csv_that_could_be_misread_is_refused_with_its_line() {
    assert_stops(csv_rows(COLUMNS, "id,name\n1,a\n2,a,b\n"), "line 3 has 3 cells");
    assert_stops(csv_rows(COLUMNS, "id,name\n1,\"a\n"), "never closed");
    assert_stops(csv_rows(COLUMNS, "1,a\n"), "no header");
    assert_stops(csv_rows(COLUMNS, "id,ID\n1,2\n"), "`id` twice");
}
