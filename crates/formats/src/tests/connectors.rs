//! Each database's own positions, units and extremes.

use super::*;

/// An insert of `v` without a schema. `source` is the members of that object.
fn insert(source: &str, v: &str) -> Record {
    let after = format!(r#"{{"id":1,"v":{v}}}"#);
    keyed(
        r#"{"id":1}"#,
        format!(r#"{{"before":null,"after":{after},"source":{{{source}}},"op":"c"}}"#),
    )
}

fn from(connector: &str, v: &str) -> Record {
    insert(&format!(r#""connector":"{connector}""#), v)
}

fn declared(kind: &str) -> Pipeline {
    source("debezium_json", &format!("id INT; v {kind}")).key(&["id"]).open()
}

#[test]
fn each_connector_has_positions_that_rise_within_its_log() {
    let binlog = r#""connector":"mysql","server_id":1,"file":"#;
    let sql_server = r#""connector":"sqlserver","change_lsn":"#;
    for (shared, places) in [
        (r#""connector":"postgresql","lsn":"#, ["9", "10", "4000000000000"]),
        (r#""connector":"oracle","scn":"#, [r#""9""#, r#""10""#, r#""4000000000000""#]),
        (
            binlog,
            [r#""b.999999","pos":9"#, r#""b.999999","pos":9,"row":1"#, r#""b.1000000","pos":4"#],
        ),
        (
            sql_server,
            [
                r#""00000029:fffffff0:0009""#,
                r#""0000002a:00000001:0002""#,
                r#""0000002a:00000001:000a""#,
            ],
        ),
    ] {
        let records = places.map(|place| insert(&format!("{shared}{place}"), "1"));
        let changes = declared("INT").try_decode(&records).unwrap().changes.unwrap();
        let places = Vec::from_iter(changes.into_iter().map(|change| change.place.unwrap()));
        assert!(
            places.is_sorted_by(|a, b| a.log == b.log && a.position < b.position),
            "{places:?}"
        );
    }
    let logs = [1, 2].map(|server| {
        let record = insert(&format!(r#""server_id":{server},"file":"b.1","pos":4"#), "1");
        declared("INT").try_decode(&[record]).unwrap().changes.unwrap().remove(0).place.unwrap().log
    });
    assert_ne!(logs[0], logs[1]);
}

#[test]
fn a_value_without_a_schema_is_read_in_its_connectors_unit() {
    for (connector, kind, written, shown) in [
        ("sqlserver", "TIMESTAMP(3)", "1709212455123", "2024-02-29T13:14:15.123"),
        ("sqlserver", "TIMESTAMP(7)", "1709212455123456700", "2024-02-29T13:14:15.123456"),
        ("sqlserver", "TIMESTAMP(7)", "-4852116231933722724", "9999-12-31T23:59:59.999999"),
        ("sqlserver", "TIMESTAMP(7)", "-6795364578871345152", "0001-01-01T00:00:00"),
        ("oracle", "TIMESTAMP(0)", "1709212455000", "2024-02-29T13:14:15"),
        ("oracle", "DATE", "1046476800000", "2003-03-01"),
        ("oracle", "INT", r#"{"scale":0,"value":"BQ=="}"#, "5"),
        ("oracle", "NUMERIC", r#"{"scale":-2,"value":"Aw=="}"#, "300"),
        ("mysql", "DECIMAL(20,0)", "-2", "18446744073709551614"),
        ("mysql", "BIGINT", "108000000000", "108000000000"),
    ] {
        let lines = declared(kind).read(&[from(connector, written)]);
        assert_eq!(lines, [format!("Create 1|{shown}")], "{connector} {kind}");
    }
    for connector in ["sqlserver", "oracle", "mysql"] {
        let lines = declared("TIMESTAMP").read(&[from(connector, "1709212455123")]);
        assert_dead(&lines[0], "Declare the precision");
    }
}

#[test]
fn a_value_that_its_declared_type_cannot_hold_stops_the_run() {
    assert_stops(declared("TIME").try_decode(&[from("mysql", "108000000000")]), "BIGINT");
    let huge = r#"{"scale":0,"value":"HWMp8cNcpL+rufVhAAAAAAA="}"#;
    assert_stops(declared("DECIMAL(38,0)").try_decode(&[from("postgresql", huge)]), "NUMERIC");
    let digits = format!("Create 1|1{}", "0".repeat(40));
    assert_eq!(declared("NUMERIC").read(&[from("postgresql", huge)]), [digits]);
}

#[test]
fn text_that_is_both_digits_and_base64_follows_the_other_records() {
    let read = |texts: &[&str]| {
        let records = Vec::from_iter(texts.iter().map(|it| from("postgresql", &format!("{it:?}"))));
        declared("DECIMAL(12,2)").read(&records).remove(0)
    };
    assert_dead(&read(&["1200"]), "debezium.decimal_handling");
    assert_eq!(read(&["1200", "19.99"]), "Create 1|1200.00");
    assert_eq!(read(&["1200", "AQ=="]), "Create 1|-26590.20");
}

#[test]
fn an_integer_key_that_reads_as_text_too_follows_the_other_records() {
    let read = |others: &[Record]| {
        let mut reader = source("json", "id INT").key(&["id"]).upsert().open();
        reader.read(&[others, &[tombstone("1234")]].concat()).pop().unwrap()
    };
    assert_dead(&read(&[]), "key.format");
    assert_eq!(read(&[keyed(7_i32.to_be_bytes(), r#"{"id":7}"#)]), "Delete 825373492");
    assert_eq!(read(&[keyed("1234", r#"{"id":825373492}"#)]), "Delete 825373492");
    assert_eq!(read(&[keyed("7", r#"{"id":7}"#)]), "Delete 1234");
}

#[test]
fn mongodbs_documents_become_rows_keyed_by_their_id() {
    let key = r#"{"id":"{\"$oid\" : \"65f0aa000000000000000001\"}"}"#;
    let change = |op: &str, after: &str| {
        let source = r#"{"connector":"mongodb","ts_ms":1000,"ord":1}"#;
        keyed(key, format!(r#"{{"before":null,"after":{after},"source":{source},"op":"{op}"}}"#))
    };
    let document = |fields: &str| {
        format!("{:?}", format!(r#"{{"_id": {{"$oid": "65f0aa000000000000000001"}}, {fields}}}"#))
    };
    let mut reader = source("debezium_json", "").open();
    let first = document(r#""n": {"$numberLong": "12"}, "at": {"$date": 1000}"#);
    assert_eq!(
        reader.read(&[change("c", &first)]),
        ["Create 65f0aa000000000000000001|12|1970-01-01T00:00:01Z"]
    );
    let lines = reader
        .read(&[change("u", &document(r#""n": 1.25000000000000001E+1"#)), change("d", "null")]);
    assert_eq!(
        lines,
        ["Update 65f0aa000000000000000001|12.5|NULL", "Delete 65f0aa000000000000000001|NULL|NULL"]
    );
    assert_eq!(
        (reader.columns().as_str(), reader.shape.key()),
        ("_id TEXT; n DOUBLE; at TIMESTAMPTZ", &["_id".to_owned()][..])
    );
}

#[test]
fn a_shape_of_format_1_gets_one_column_for_each_field() {
    let column = |name, kind| {
        format!(r#"{{"name":"{name}","field":"v","type":"{kind}","origin":"inferred"}}"#)
    };
    let columns = [column("v", "long"), column("v_text", "string")].join(",");
    let shape =
        Shape::from_json(format!(r#"{{"format":1,"columns":[{columns}],"key":[]}}"#).as_bytes());
    assert_eq!(describe_columns(&shape.unwrap().columns, "; "), "v TEXT");
}
