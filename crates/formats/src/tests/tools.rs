//! Canal, Maxwell and DMS.

use super::*;

fn canal(operation: &str, data: &str, old: &str) -> String {
    let types = r#"{"id":"bigint(20) unsigned","price":"decimal(6,2)","at":"datetime","b":"blob"}"#;
    format!(
        r#"{{"type":"{operation}","data":{data},"old":{old},"isDdl":false,"es":7,"pkNames":["id"],
            "database":"shop","table":"items","mysqlType":{types}}}"#
    )
}

#[test]
fn canal_gives_types_a_key_and_many_rows_a_record() {
    let mut reader = source("canal_json", "").open();
    let rows = r#"[{"id":"18446744073709551615","price":"1.50","at":"2024-02-29 10:00:00","b":"ÿ"},
                   {"id":"2","price":null,"at":"0000-00-00 00:00:00","b":null}]"#;
    let lines = reader.read_values(&[
        canal("INSERT", rows, "null"),
        r#"{"type":"RENAME","isDdl":true,"data":null}"#.to_owned(),
        canal("UPDATE", r#"[{"id":"3","price":"2"}]"#, r#"[{"id":"2"}]"#),
        canal("DELETE", r#"[{"id":"3","price":"2"}]"#, "null"),
    ]);
    assert_eq!(reader.columns(), "id DECIMAL(20,0); price DECIMAL(6,2); at TIMESTAMP; b BYTES");
    let expected = [
        "Create 18446744073709551615|1.50|2024-02-29T10:00:00|ff",
        "Create 2|NULL|NULL|NULL",
        "Delete 2|NULL|NULL|NULL",
        "Create 3|2.00|NULL|NULL",
        "Delete 3|NULL|NULL|NULL",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_record_gives_all_of_its_rows_or_none() {
    let values = [
        canal("INSERT", r#"[{"id":"1"},{"id":"x"}]"#, "null"),
        canal("INSERT", r#"[{"id":"2"}]"#, "null"),
    ];
    let lines = source("canal_json", "").open().read_values(&values);
    assert_dead(&lines[0], "column `id`");
    assert_eq!(lines[1..], ["Create 2|NULL|NULL|NULL"]);
}

#[test]
fn a_truncate_counts_only_where_the_table_is_named() {
    let definition = source("canal_json", "id INT").key(&["id"]);
    let truncate = [record(canal("TRUNCATE", "null", "null"))];
    assert_stops(definition.open().try_decode(&truncate), "include_table");
    assert_eq!(
        definition.clone().with("include_table", "items").open().read(&truncate),
        ["Truncate NULL"]
    );
    assert_eq!(definition.with("include_table", "item").open().read(&truncate), [""; 0]);
}

#[test]
fn maxwell_gives_its_key_in_the_kafka_key() {
    let key = r#"{"database":"d","table":"t","pk.id":1}"#;
    let mut reader = source("maxwell_json", "").open();
    let decoded = reader.try_decode(&[
        record(r#"{"type":"bootstrap-start","data":{}}"#),
        keyed(key, r#"{"type":"bootstrap-insert","ts":2,"data":{"id":1,"n":"a"}}"#),
        keyed(key, r#"{"type":"update","data":{"id":1,"n":"b"},"old":{"n":"a"}}"#),
        keyed(key, r#"{"type":"update","data":{"id":2,"n":"b"},"old":{"id":1}}"#),
        keyed(key, r#"{"type":"delete","data":{"id":2,"n":"b"}}"#),
    ]);
    let decoded = decoded.unwrap();
    assert_eq!(
        lines(&decoded),
        ["Read 1|a", "Update 1|b", "Delete 1|NULL", "Create 2|b", "Delete 2|NULL"]
    );
    assert_eq!(decoded.changes.unwrap()[0].event_time_us, Some(2_000_000));
}

#[test]
fn dms_before_images_move_a_key_and_are_no_columns() {
    let dms = |kind: &str, operation: &str, data: &str| {
        format!(
            r#"{{"data":{data},"metadata":{{"record-type":"{kind}","operation":"{operation}",
                "timestamp":"1970-01-01T00:00:03.000000Z","schema-name":"s","table-name":"t"}}}}"#
        )
    };
    let mut reader = source("dms_json", "").key(&["id"]).open();
    let decoded = reader.try_decode(&records(&[
        dms("control", "create-table", "null"),
        dms("data", "load", r#"{"id":1}"#),
        dms("data", "update", r#"{"id":2,"BI_id":1}"#),
        dms("data", "delete", r#"{"id":2}"#),
    ]));
    let decoded = decoded.unwrap();
    assert_eq!(lines(&decoded), ["Read 1", "Delete 1", "Create 2", "Delete 2"]);
    assert_eq!(decoded.changes.unwrap()[0].event_time_us, Some(3_000_000));
}
