//! Real captures of Debezium, folded into tables and compared with PostgreSQL's own rows.

use serde_json::Value;

use super::*;
use crate::Op;
use crate::json::{self, Members};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/debezium");

const TABLES: [(&str, &str); 7] = [
    ("customers", "id INT; name TEXT; email TEXT; tier INT"),
    ("order_lines", "order_id BIGINT; line_no INT; sku TEXT; qty INT; price DECIMAL(12,2)"),
    ("accounts_full", "id UUID; owner TEXT; balance DECIMAL(12,2); notes TEXT"),
    ("docs", "id INT; title TEXT; body TEXT; meta TEXT; blob BYTES; tags ARRAY<TEXT>"),
    ("evolving", "id INT; hits BIGINT; legacy TEXT; region TEXT"),
    ("scratch", "id INT; v TEXT"),
    (
        "all_types",
        "id INT; c_small INT; c_big BIGINT; c_dec DECIMAL(12,2); c_num NUMERIC; c_date DATE; \
         c_time TIME; c_ts TIMESTAMP; c_ts3 TIMESTAMP(3); c_tstz TIMESTAMPTZ; c_uuid UUID; \
         c_jsonb TEXT; c_bytea BYTES; c_arr ARRAY<TEXT>; c_enum TEXT; c_bool BOOLEAN; \
         c_real FLOAT; c_double DOUBLE; c_text TEXT",
    ),
];

fn capture(file: &str, table: &str) -> Vec<Record> {
    let text = std::fs::read_to_string(format!("{FOLDER}/{file}.jsonl")).unwrap();
    let bytes = |json: &Value| json.as_str().map(|text| Bytes::from(text.to_owned()));
    let topic = format!("\"shop.public.{table}\"");
    let lines = text.lines().filter(|line| line.split(',').next().unwrap().ends_with(&topic));
    let record = |line: Value| Record {
        key: bytes(&line["key"]),
        value: bytes(&line["value"]),
        headers: (line["headers"].as_object().unwrap().iter())
            .map(|(name, value)| (name.clone(), bytes(value)))
            .collect(),
        ..Record::default()
    };
    lines.map(|line| record(serde_json::from_str(line).unwrap())).collect()
}

type Row = BTreeMap<String, String>;

/// The model of a keyed table. It remembers deleted rows, for values that move to a new key.
fn fold(reader: &mut Pipeline, records: &[Record], batch_size: usize) -> Vec<Row> {
    let mut table = BTreeMap::<Vec<String>, (Row, bool)>::new();
    for batch in records.chunks(batch_size) {
        let decoded = reader.try_decode(batch).unwrap();
        assert_eq!(decoded.rejected, []);
        assert_eq!(Vec::from_iter(&decoded.ignored_fields), [""; 0]);
        let names: Vec<_> = reader.shape.columns.iter().map(|column| column.name.clone()).collect();
        let named = |batch, row| Row::from_iter(names.iter().cloned().zip(cells(batch, row)));
        let key_of = |row: &Row| Vec::from_iter(reader.shape.key().iter().map(|k| row[k].clone()));
        for (index, change) in decoded.changes.iter().flatten().enumerate() {
            let mut row = named(&decoded.rows, index);
            let other = change.other_key_row.map(|row| named(&decoded.other_keys, row as usize));
            for column in change.unchanged.iter().map(|column| &names[*column as usize]) {
                let (old, _) = &table[&key_of(other.as_ref().unwrap_or(&row))];
                row.insert(column.clone(), old[column].clone());
            }
            match change.op {
                Op::Truncate => table.clear(),
                Op::Delete => table.get_mut(&key_of(&row)).unwrap().1 = false,
                _ => drop(table.insert(key_of(&row), (row, true))),
            }
        }
    }
    table.into_values().filter_map(|(row, is_live)| is_live.then_some(row)).collect()
}

/// A value of PostgreSQL's dump, as `cells` shows it.
fn expected_cell(column: &str, json: &[u8]) -> String {
    let text = json::text(json).unwrap().into_owned();
    let zone = if column == "c_tstz" { "Z" } else { "" };
    match (column, text.as_str()) {
        (_, "null") | ("c_dec" | "c_num", "NaN") => "NULL".into(),
        ("c_date", "infinity") => "9999-12-31".into(),
        ("c_date", "-infinity") => "0001-01-01".into(),
        (_, "infinity") => format!("9999-12-31T23:59:59.999999{zone}"),
        (_, "-infinity") => format!("0001-01-01T00:00:00{zone}"),
        ("c_time", "24:00:00") => "23:59:59.999999".into(),
        ("c_tstz", _) => text.replace(".5+", ".500+").replace("+00:00", "Z"),
        ("c_real" | "c_double", _) => format!("{:?}", text.parse::<f64>().unwrap()),
        ("c_uuid" | "id", _) => text.replace('-', ""),
        ("c_bytea" | "blob", _) => text.replace("\\x", ""),
        ("c_jsonb" | "meta", _) => String::from_utf8_lossy(json).into(),
        ("c_arr" | "tags", _) => {
            let items = json::elements(json).unwrap().into_iter();
            format!("[{}]", Vec::from_iter(items.map(|item| expected_cell("", item))).join(", "))
        }
        _ => text,
    }
}

fn assert_equals_postgres(table: &str, mut rows: Vec<Row>) {
    let dump = std::fs::read(format!("{FOLDER}/expected.json")).unwrap();
    let dumped = json::elements(Members::of(&dump).unwrap().get(table).unwrap()).unwrap();
    assert_eq!(rows.len(), dumped.len(), "{table}");
    for row in dumped {
        let cell = |(name, json): &(_, &[u8])| (String::clone(name), expected_cell(name, json));
        let members = Members::of(row).unwrap().0.into_iter().map(|(k, v)| (k.into_owned(), v));
        let expected: Row = members.map(|member| cell(&member)).collect();
        let has_key = |row: &Row| {
            ["id", "order_id", "line_no"].iter().all(|k| row.get(*k) == expected.get(*k))
        };
        let found = rows.remove(rows.iter().position(has_key).unwrap());
        for (name, value) in &expected {
            // The dump writes a JSON null as it writes NULL.
            let actual = found.get(name).map_or("NULL", |v| if v == "null" { "NULL" } else { v });
            assert_eq!(actual, value, "{table}.{name}");
        }
    }
}

#[test]
fn captures_end_as_postgres_did_however_they_are_cut() {
    for file in ["json-schemas", "json-schemaless", "unwrap-schemas", "unwrap-schemaless"] {
        // Flattening drops TRUNCATE.
        let is_reachable = |table: &str| table != "scratch" || file.starts_with("json");
        for (table, declared) in TABLES.into_iter().filter(|(table, _)| is_reachable(table)) {
            let records = capture(file, table);
            let declarations =
                if file.ends_with("schemas") { &[declared, ""][..] } else { &[declared] };
            for (columns, batch_size) in
                declarations.iter().flat_map(|c| [(c, 1), (c, 3), (c, 100)])
            {
                let mut reader = source("debezium_json", columns).open();
                assert_equals_postgres(table, fold(&mut reader, &records, batch_size));
            }
        }
    }
}

#[test]
fn embedded_schemas_give_the_proper_types_and_the_key() {
    for file in ["json-schemas", "unwrap-schemas"] {
        for (table, columns) in TABLES {
            let mut reader = source("debezium_json", "").open();
            reader.read(&capture(file, table));
            assert_eq!(reader.columns(), columns.replace("TIMESTAMP(3)", "TIMESTAMP"));
            let key = if table == "order_lines" { &["order_id", "line_no"][..] } else { &["id"] };
            assert_eq!(reader.shape.key(), key);
        }
    }
}

#[test]
fn a_truncate_has_its_place_in_the_log() {
    let mut reader = source("debezium_json", "").open();
    let changes = reader.try_decode(&capture("json-schemas", "scratch")).unwrap().changes.unwrap();
    let at = changes.iter().position(|change| change.op == Op::Truncate).unwrap();
    let places: Vec<_> = changes
        .iter()
        .map(|change| change.place.as_ref().map(|place| place.position).unwrap())
        .collect();
    assert!(places[at - 1] < places[at] && places[at] < places[at + 1], "{places:?}");
}
