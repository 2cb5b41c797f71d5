use super::site::{Site, public};

/// A type, a value, and the Arrow type and the text that it becomes.
const CASES: &[(&str, &str, &str, &str)] = &[
    ("bool", "true", "Boolean", "true"),
    ("int2", "-32768", "Int32", "-32768"),
    ("int8", "-9223372036854775808", "Int64", "-9223372036854775808"),
    ("oid", "4294967295", "Int64", "4294967295"),
    ("float4", "0.1", "Float32", "0.1"),
    ("float8", "0.30000000000000004", "Float64", "0.30000000000000004"),
    ("float8", "-Infinity", "Float64", "-inf"),
    ("numeric(12,2)", "-0.05", "Decimal128(12, 2)", "-0.05"),
    ("numeric(12,2)", "NaN", "Utf8", "NaN"),
    ("numeric", "1e40", "Utf8", "10000000000000000000000000000000000000000"),
    ("numeric", "-Infinity", "Utf8", "-Infinity"),
    ("money", "-92233720368547758.08", "Decimal128(19, 2)", "-92233720368547758.08"),
    ("price", "1.5", "Decimal128(6, 3)", "1.500"),
    ("date", "0044-03-15 BC", "Date32", "-0043-03-15"),
    ("date", "infinity", "Date32", "9999-12-31"),
    ("time", "01:02:03.04", "Time64(µs)", "01:02:03.040"),
    ("timetz", "01:02:03+05:30", "Utf8", "01:02:03+05:30"),
    ("timestamp", "-infinity", "Timestamp(µs)", "0001-01-01T00:00:00"),
    (
        "timestamptz",
        "1880-01-02 03:04:05.678+02",
        "Timestamp(µs, \"+00:00\")",
        "1880-01-02T01:04:05.678Z",
    ),
    ("interval", "1 month -2 days 3.5 seconds", "Utf8", "P1M-2DT3.5S"),
    (
        "uuid",
        "00000000-0000-0000-0000-0000000000ff",
        "FixedSizeBinary(16)",
        "000000000000000000000000000000ff",
    ),
    ("bytea", "\\x005c", "LargeBinary", "005c"),
    ("char(3)", "é", "Utf8", "é  "),
    ("\"char\"", "x", "Utf8", "x"),
    ("jsonb", "{\"b\":1,\"a\":\"\\n\"}", "Utf8", "{\"a\": \"\\n\", \"b\": 1}"),
    ("bit(3)", "101", "Utf8", "101"),
    ("inet", "10.0.0.1/8", "Utf8", "10.0.0.1/8"),
    ("point", "(1,2.5)", "Utf8", "(1,2.5)"),
    ("tsvector", "b a", "Utf8", "'a' 'b'"),
    ("int2vector", "1 2", "Utf8", "1 2"),
    ("int4range", "[1,3]", "Utf8", "[1,4)"),
    ("datemultirange", "{[2020-01-02,)}", "Utf8", "{[2020-01-02,)}"),
    ("mood", "glad", "Utf8", "glad"),
    ("pair", "(1,x y)", "Utf8", "(1,\"x y\")"),
    ("hstore", "a=>1", "Utf8", "\"a\"=>\"1\""),
    ("int[]", "{1,NULL}", "List(Int32, field: 'element')", "[1, ]"),
    ("price[]", "{1}", "List(Decimal128(6, 3), field: 'element')", "[1.000]"),
    ("text[]", "{\"a,b\",\"NULL\",\"\\\\\"}", "List(Utf8, field: 'element')", "[a,b, NULL, \\]"),
    ("bytea[]", "{\"\\\\x01\"}", "List(LargeBinary, field: 'element')", "[01]"),
    (
        "box[]",
        "{(1,1),(0,0);(2,2),(0,0)}",
        "List(Utf8, field: 'element')",
        "[(1,1),(0,0), (2,2),(0,0)]",
    ),
    ("int[]", "{{1,2},{3,4}}", "Utf8", "{{1,2},{3,4}}"),
    ("int[]", "[0:0]={1}", "Utf8", "[0:0]={1}"),
];

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_type_is_exact_in_the_copy_and_the_stream_whatever_the_database_sets() {
    let columns = CASES.iter().enumerate().map(|(index, case)| format!(", c{index} {}", case.0));
    let values = String::from_iter(CASES.iter().map(|case| format!(", '{}'", case.1)));
    for is_streamed in [false, true] {
        let mut site = Site::new(&format!(
            "CREATE EXTENSION hstore; CREATE DOMAIN price AS numeric(6,3); CREATE TYPE mood AS ENUM ('glad'); \
             CREATE TYPE pair AS (a int, b text); CREATE TABLE t (id int PRIMARY KEY{}); INSERT INTO t VALUES (2)",
            String::from_iter(columns.clone())
        ))
        .await;
        let styles =
            ["DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "bytea_output = escape"];
        for setting in
            styles.into_iter().chain(["extra_float_digits = -3", "IntervalStyle = sql_standard"])
        {
            site.sql(&format!("ALTER DATABASE {} SET {setting}", site.settings.address.database))
                .await;
        }
        if is_streamed {
            site.run().await;
        }
        site.after(&format!("INSERT INTO t VALUES (1{values})")).await;
        let schema = site.lake[&public("t")].committed.columns.as_ref().unwrap().schema();
        for (index, (name, _, arrow_type, text)) in CASES.iter().enumerate() {
            assert_eq!(schema.field(index + 1).data_type().to_string(), *arrow_type, "{name}");
            assert_eq!(site.column("t", &format!("c{index}")), [text, "NULL"], "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn text_in_other_encodings_is_converted_or_kept_as_bytes() {
    for (encoding, expected) in [("LATIN1", ["a", "é"]), ("SQL_ASCII", ["61", "e9"])] {
        let options = format!("ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0");
        let table = "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, 'a')";
        let mut site = Site::with_options(&options, table).await;
        site.run().await;
        site.after(&format!("INSERT INTO t VALUES (2, convert_from('\\xe9', '{encoding}'))")).await;
        assert_eq!(site.column("t", "body"), expected);
    }
}
