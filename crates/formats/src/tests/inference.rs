//! Columns that come from the records.

use super::*;

/// Reads each value as a batch of its own. Returns the last columns, and each row as it was read.
fn one_by_one(values: &[&str]) -> (String, Vec<String>) {
    let mut reader = source("json", "").open();
    let rows = values.iter().flat_map(|value| reader.read_values(&[value])).collect();
    (reader.columns(), rows)
}

#[test]
fn a_field_gets_its_column_once_it_shows_a_type() {
    let (columns, rows) = one_by_one(&[
        r#"{"id":1,"a":{},"b":[],"c":null}"#,
        r#"{"id":2,"a":{"x":1},"b":[2],"c":3}"#,
        r#"{"id":3,"a":null,"b":[]}"#,
        r#"{"id":4,"a":{"y":{"z":true}}}"#,
    ]);
    assert_eq!(columns, "id BIGINT; a ROW<x BIGINT, y ROW<z BOOLEAN>>; b ARRAY<BIGINT>; c BIGINT");
    assert_eq!(
        rows,
        ["1|{}|[]", "2|{x: 1}|[2]|3", "3|NULL|[]|NULL", "4|{x: NULL, y: {z: true}}|NULL|NULL"]
    );
}

#[test]
fn an_empty_list_or_object_is_a_value_whatever_its_column_had() {
    for (values, kind, expected) in [
        (["[]", "[null]"], "ARRAY<UNKNOWN>", ["[]", "[NULL]"]),
        (["{}", r#"{"x":null,"x":null}"#], "MAP<TEXT, UNKNOWN>", ["{}", "{x: NULL}"]),
        (["[]", "[[]]"], "ARRAY<ARRAY<UNKNOWN>>", ["[]", "[[]]"]),
        (["[{}]", r#"[{"x":1},{}]"#], "ARRAY<ROW<x BIGINT>>", ["[{}]", "[{x: 1}, {x: NULL}]"]),
        (["{}", r#"{"x":[]}"#], "ROW<x ARRAY<UNKNOWN>>", ["{}", "{x: []}"]),
        (["[]", "{}"], "TEXT", ["[]", "{}"]),
        (["{}", "[]"], "TEXT", ["{}", "[]"]),
        (["{}", "1"], "TEXT", ["{}", "1"]),
        (["1", "[]"], "TEXT", ["1", "[]"]),
        (["[1]", "{}"], "TEXT", ["[1]", "{}"]),
    ] {
        let values = values.map(|value| format!(r#"{{"v":{value}}}"#));
        let (columns, rows) = one_by_one(&[&values[0], &values[1]]);
        assert_eq!((columns, rows), (format!("v {kind}"), expected.map(String::from).into()));
    }
}

#[test]
fn a_later_schema_types_a_list_that_was_only_ever_empty() {
    let mut reader = source("json", "").open();
    assert_eq!(reader.read_values(&[r#"{"v":[]}"#]), ["[]"]);
    let field = r#"{"field":"v","type":"array","items":{"type":"int32"}}"#;
    let value =
        format!(r#"{{"schema":{{"type":"struct","fields":[{field}]}},"payload":{{"v":[1]}}}}"#);
    assert_eq!(reader.read_values(&[value]), ["[1]"]);
    assert_eq!(reader.columns(), "v ARRAY<INT>");
}

#[test]
fn a_column_widens_until_it_holds_every_value() {
    let mut reader = source("json", "").open();
    for (value, kind) in [
        ("1", "BIGINT"),
        ("1.5", "DOUBLE"),
        ("18446744073709551616", "NUMERIC"),
        ("[1]", "TEXT"),
        ("2.0", "TEXT"),
    ] {
        assert_eq!(reader.read_values(&[format!(r#"{{"v":{value}}}"#)]), [value]);
        assert_eq!(reader.columns(), format!("v {kind}"));
    }
}

#[test]
fn one_batch_gets_the_type_that_holds_all_its_values() {
    for (values, kind, expected) in [
        (["1", "1.5"], "DOUBLE", ["1.0", "1.5"]),
        (["0.001", "1E+2"], "DOUBLE", ["0.001", "100.0"]),
        (["0.5", "2.50498039788343808E17"], "DOUBLE", ["0.5", "2.504980397883438e17"]),
        (["1", "9007199254740993"], "BIGINT", ["1", "9007199254740993"]),
        (["1", "9223372036854775808"], "DECIMAL(38,0)", ["1", "9223372036854775808"]),
        (["1.5", "9007199254740993"], "NUMERIC", ["1.5", "9007199254740993"]),
        (["1", "0.12345678901234567890"], "NUMERIC", ["1", "0.12345678901234567890"]),
        (["1", r#""007""#], "TEXT", ["1", "007"]),
        (["1", r#""7""#], "BIGINT", ["1", "7"]),
        (["[1]", r#"["a"]"#], "ARRAY<TEXT>", ["[1]", "[a]"]),
        (["true", r#"{"a":1}"#], "TEXT", ["true", r#"{"a":1}"#]),
    ] {
        let mut reader = source("json", "").open();
        assert_eq!(
            reader.read_values(&values.map(|value| format!(r#"{{"v":{value}}}"#))),
            expected
        );
        assert_eq!(reader.columns(), format!("v {kind}"));
    }
}

#[test]
fn awkward_names_get_columns_that_every_engine_tells_apart() {
    let (columns, rows) =
        one_by_one(&[r#"{"ID":1,"id":2,"a.b":3,"a":{"b":4},"_offset":5,"größe 名":6,"":7}"#]);
    let expected = "ID BIGINT; id_2 BIGINT; a_b BIGINT; a ROW<b BIGINT>; _offset_2 BIGINT; größe 名 BIGINT; unnamed BIGINT";
    assert_eq!((columns.as_str(), rows[0].as_str()), (expected, "1|2|3|{b: 4}|5|6|7"));
}

#[test]
fn another_letter_case_is_the_same_field_until_a_record_has_both() {
    let (columns, rows) =
        one_by_one(&[r#"{"id":1}"#, r#"{"ID":2}"#, r#"{"id":3,"ID":null}"#, r#"{"ID":4,"id":5}"#]);
    assert_eq!(columns, "id BIGINT; ID_2 BIGINT");
    assert_eq!(rows, ["1", "2", "3", "5|4"]);
}

#[test]
fn ids_used_as_names_end_in_one_text_column() {
    let mut reader = source("json", "").with("max_columns", "20").open();
    let values: Vec<_> = (0..50).map(|user| format!(r#"{{"seen":{{"u{user}":1}}}}"#)).collect();
    let rows: Vec<_> = values.iter().flat_map(|value| reader.read_values(&[value])).collect();
    assert_eq!(reader.columns(), "seen TEXT");
    assert_eq!(rows[49], r#"{"u49":1}"#);
}

#[test]
fn a_field_past_the_column_limit_makes_a_dead_letter() {
    let mut reader = source("json", "").with("max_columns", "2").open();
    let lines = reader.read_values(&[r#"{"x":1,"y":1,"z":1}"#, r#"{"a":1,"b":2}"#, r#"{"c":3}"#]);
    assert_dead(&lines[0], "max_columns");
    assert_eq!(lines[1], "1|2");
    assert_dead(&lines[2], "no room for the field `c`");
    assert_dead(&reader.read_values(&[r#"{"c":[]}"#])[0], "no room for the field `c`");
}

#[test]
fn a_broken_record_adds_no_column() {
    let mut reader = source("json", "").open();
    assert_eq!(reader.read_values(&[r#"{"a":"x","junk":1,"#, r#"{"a":1}"#])[1], "1");
    assert_eq!(reader.columns(), "a BIGINT");
}

#[test]
fn values_below_sixteen_levels_are_kept_as_json() {
    let (columns, rows) = one_by_one(&[&format!("{}1{}", r#"{"a":"#.repeat(18), "}".repeat(18))]);
    assert_eq!(columns.matches("ROW<").count(), 15);
    assert!(rows[0].contains(r#"{a: {"a":{"a":1}}}"#), "{rows:?}");
}

#[test]
fn declared_columns_gain_others_only_when_asked() {
    let value = [r#"{"id":"7","place":{"city":"Oslo","zip":1},"new":true}"#];
    let declared = source("json", "id INT; place ROW<city TEXT>");
    assert_eq!(declared.open().read_values(&value), ["7|{city: Oslo}"]);
    let mut reader = declared.with("schema_evolution", "add").open();
    assert_eq!(reader.read_values(&value), ["7|{city: Oslo, zip: 1}|true"]);
    assert_eq!(reader.read_values(&["{}"]), ["NULL|NULL|NULL"]);
    assert_dead(&reader.read_values(&[r#"{"id":1.5}"#])[0], "fraction");
}

#[test]
fn a_json_schema_gives_types_and_values_give_the_rest() {
    let schema = r##"{"type":"object","properties":{
        "at":{"type":"string","format":"date-time"},
        "n":{"oneOf":[{"type":"null"},{"type":"integer"}]},
        "tags":{"type":"object","additionalProperties":{"type":"number"}},
        "parent":{"$ref":"#"},
        "any":{}}}"##;
    let mut reader = source("json", "").with("schema", schema).open();
    let value = br#"{"at":"2024-02-29T00:00:00Z","n":null,"tags":{"a":1},"parent":{"n":1},"any":true,"more":"x"}"#;
    let row = r#"2024-02-29T00:00:00Z|NULL|{a: 1.0}|{"n":1}|true|x"#;
    assert_eq!(reader.read_values(&[value.to_vec(), framed(7, value)]), [row, row]);
    let columns =
        "at TIMESTAMPTZ; n BIGINT; tags MAP<TEXT, DOUBLE>; parent TEXT; any BOOLEAN; more TEXT";
    assert_eq!(reader.columns(), columns);
}

#[test]
fn a_row_may_have_ten_thousand_columns_and_no_more() {
    let row = |columns| {
        let members = Vec::from_iter((0..columns).map(|n| format!(r#""c{n}":{n}"#)));
        format!("{{{}}}", members.join(","))
    };
    let mut reader = source("json", "").with("max_columns", "10000").open();
    let lines = reader.read_values(&[row(10_000), row(10_001)]);
    assert!(lines[0].split('|').eq((0..10_000).map(|n| n.to_string())));
    assert_dead(&lines[1], "no room for the field `c10000`");
    let declared = Vec::from_iter((0..10_001).map(|n| format!("c{n} INT"))).join("; ");
    assert_stops(source("json", &declared).try_open(), "at most 10000 columns");
}
