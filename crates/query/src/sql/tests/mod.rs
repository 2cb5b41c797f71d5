mod everyday;
mod flink;
mod numbers;
mod times;

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use datafusion::datasource::MemTable;
use frazil_base::{Clock, Env, ErrorKind, Result};

use crate::output::{Format, render};
use crate::{AsOf, OrQueryError, base_context, parse_query};

struct NewYear;

impl Clock for NewYear {
    fn now_ms(&self) -> i64 {
        1_767_225_600_000
    }
}

async fn run(sql: &str) -> Result<String> {
    let rows = RecordBatch::try_from_iter([
        ("userId", Arc::new(Int64Array::from(vec![1, 2])) as _),
        (
            "timestamp",
            Arc::new(StringArray::from(vec!["2026-01-01 10:07:00", "2026-01-01 10:12:00"])) as _,
        ),
    ])
    .unwrap();
    let source = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap());
    let context = base_context(&Env::system().with_clock(Arc::new(NewYear)));
    let frame = parse_query(sql)?.plan_over(&context, source).await?;
    let schema = frame.schema().inner().clone();
    render(Format::Csv, &schema, &frame.collect().await.or_query_error()?)
}

async fn assert_rows(sql: &str, expected: &[&str]) {
    let text = run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    assert_eq!(text.lines().collect::<Vec<_>>(), expected, "{sql}");
}

async fn assert_value(expression: &str, expected: &str) {
    assert_rows(&format!("SELECT {expression} AS v"), &["v", expected]).await;
}

async fn assert_refused(sql: &str, expected: &str) {
    let error = run(sql).await.expect_err(sql).to_string();
    assert!(error.contains(expected), "{sql}: {error}");
}

const TIMED: &str = "WITH e AS (SELECT CAST(`timestamp` AS TIMESTAMP) AS ts FROM t)";

#[tokio::test]
async fn names_match_in_any_case_and_results_keep_their_spelling() {
    assert_rows("SELECT userid FROM t WHERE USERID = 1", &["userId", "1"]).await;
    assert_rows("SELECT X.`userid` AS MyId FROM T x ORDER BY myid DESC", &["MyId", "2", "1"]).await;
    assert_rows("SELECT sum(userid) AS UserID FROM t ORDER BY UserID", &["UserID", "3"]).await;
    assert_rows("SELECT * FROM (SELECT COUNT(*) AS count FROM t)", &["count", "2"]).await;
    assert_rows(r#"SELECT 1 AS "a", 2 AS "A""#, &["a,A", "1,2"]).await;
}

#[tokio::test]
async fn a_query_with_no_select_gives_every_column() {
    assert_rows("FROM (SELECT userId, 5 AS n FROM t WHERE userId = 1)", &["userId,n", "1,5"]).await;
}

#[tokio::test]
async fn is_distinct_from_binds_tighter_than_and_and_or() {
    assert_value("true IS DISTINCT FROM true OR true", "true").await;
    assert_value("NULL IS NOT DISTINCT FROM 1 + NULL AND 2 IS DISTINCT FROM 1", "true").await;
}

#[tokio::test]
async fn an_item_of_in_is_computed_for_each_row() {
    let sql = "SELECT userId FROM t WHERE 0 IN (1, CASE WHEN userId > 1 THEN 0 ELSE userId END)";
    assert_rows(sql, &["userId", "2"]).await;
    let sql = "SELECT userId FROM t WHERE 0 IN (1, CASE WHEN userId > 1 THEN userId ELSE 0 END)";
    assert_rows(sql, &["userId", "1"]).await;
}

#[tokio::test]
async fn unnamed_columns_are_named_as_written() {
    assert_rows("SELECT max(userId) FROM t", &["max(userId)", "2"]).await;
    assert_rows("SELECT p.LAT FROM (SELECT {'lat': 5} AS p)", &["lat", "5"]).await;
}

#[tokio::test]
async fn a_cast_stands_beside_its_operand() {
    let sorted = "SELECT CAST(userId AS INT) FROM t ORDER BY userId DESC";
    assert_rows(sorted, &["CAST(userId AS INT)", "2", "1"]).await;
    assert_rows("SELECT userId, userId::text FROM t", &["userId,userId::TEXT", "1,1", "2,2"]).await;
}

#[tokio::test]
async fn a_misspelt_column_gets_its_line_and_a_suggestion() {
    let expected = "line 2, column 3: there is no column named 'usrid'. Did you mean 'userId'?";
    assert_refused("SELECT\n  usrid FROM t", expected).await;
    assert_refused("SELECT 1 +", "syntax error").await;
}

#[tokio::test]
async fn flink_and_trino_type_names_work_in_casts() {
    assert_value("CAST(1 AS STRING) || CAST(2 AS VARCHAR)", "12").await;
    assert_value(
        "CAST('2026-01-01 12:00:00.1239+02:00' AS TIMESTAMP_LTZ(3))",
        "2026-01-01T10:00:00.123Z",
    )
    .await;
    assert_value("TIMESTAMP '9999-12-31 00:00:00'", "9999-12-31T00:00:00").await;
    assert_value("CAST(86400 AS TIMESTAMP)", "1970-01-02T00:00:00").await;
    assert_value("CAST(1.5 AS TIMESTAMP)", "1970-01-01T00:00:01.500").await;
    assert_value("CAST('a' AS VARBINARY)", "61").await;
    assert_value("CAST({'a': ['1']} AS ROW<a ARRAY<INT>>)['a'][1] + 1", "2").await;
    assert_value("CAST({'a': ['1']} AS ROW(a ARRAY(DECIMAL(3, 1))))['a'][1]", "1.0").await;
    assert_value("CAST(MAP {'k': '7'} AS MAP<STRING, INT>)['k'] + 1", "8").await;
}

#[tokio::test]
async fn decimals_stay_exact() {
    assert_value("CAST(12345678901234567890.12 AS DECIMAL(22, 2))", "12345678901234567890.12")
        .await;
    assert_value("CAST('0.10' AS DECIMAL(4, 2)) * 1.1", "0.110").await;
    assert_value("CAST(20 AS DOUBLE) * 1.10", "22.0").await;
}

#[tokio::test]
async fn uuids_convert_to_and_from_text() {
    let id = "'123e4567-e89b-12d3-a456-426614174000'";
    assert_value(&format!("CAST(CAST({id} AS UUID) AS VARCHAR)"), id.trim_matches('\'')).await;
    assert_value(&format!("UUID {id} = {id} AND UUID {id} IN ({id})"), "true").await;
    assert_value("TRY_CAST('x' AS UUID) IS NULL", "true").await;
    assert_refused("SELECT CAST('x' AS UUID)", "'x' is not a UUID").await;
}

#[tokio::test]
async fn the_time_is_that_of_the_environment_in_utc() {
    assert_value("CURRENT_TIMESTAMP", "2026-01-01T00:00:00Z").await;
    assert_value("year(PROCTIME())", "2026").await;
    assert_value("TO_TIMESTAMP_LTZ(1500, 3)", "1970-01-01T00:00:01.500Z").await;
}

#[tokio::test]
async fn json_value_follows_a_path() {
    assert_value(r#"json_value('{"a":[1,{"b":"x"}]}', '$.a[1].b')"#, "x").await;
    assert_value(
        r#"json_value('{"a":12345678901234567890123}', '$.a')"#,
        "12345678901234567890123",
    )
    .await;
    assert_value("json_value('broken', '$.a') IS NULL", "true").await;
}

#[tokio::test]
async fn tumble_gives_the_same_windows_in_every_spelling() {
    let expected = ["s,e,n", "2026-01-01T10:00:00,2026-01-01T10:15:00,2"];
    for from in [
        "TABLE(TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '15' MINUTES))",
        "TUMBLE(e, ts, INTERVAL '15 minutes') w",
    ] {
        let select = "SELECT window_start s, window_end e, count(*) n";
        assert_rows(&format!("{TIMED} {select} FROM {from} GROUP BY 1, 2"), &expected).await;
    }
    let window = "(ts, INTERVAL '15' MINUTE)";
    let select = format!("SELECT TUMBLE_START{window} s, TUMBLE_END{window} e, count(*) n");
    assert_rows(&format!("{TIMED} {select} FROM e GROUP BY TUMBLE{window}"), &expected).await;
}

#[tokio::test]
async fn hop_puts_a_row_in_every_window_that_holds_it() {
    let sizes = "INTERVAL '5' MINUTE, INTERVAL '10' MINUTE";
    let expected = ["s,e,n", "0,10,1", "5,15,2", "10,20,1"];
    let table = format!(
        "{TIMED} SELECT minute(window_start) s, minute(window_end) e, count(*) n \
         FROM TABLE(HOP(TABLE e, DESCRIPTOR(ts), {sizes})) GROUP BY window_start, window_end ORDER BY 1"
    );
    assert_rows(&table, &expected).await;
    let grouped = format!(
        "{TIMED} SELECT minute(HOP_START(ts, {sizes})) s, minute(HOP_END(ts, {sizes})) e, count(*) n \
         FROM e GROUP BY HOP(ts, {sizes}) ORDER BY 1"
    );
    assert_rows(&grouped, &expected).await;
}

#[test]
fn time_travel_parses_in_every_spelling() {
    let as_of = |clause: &str| {
        parse_query(&format!("SELECT * FROM a.b {clause} x")).unwrap().tables()[0].as_of.clone()
    };
    assert_eq!(as_of("FOR VERSION AS OF 7"), AsOf::Snapshot(7));
    assert_eq!(as_of("VERSION AS OF 7"), AsOf::Snapshot(7));
    for words in ["FOR TIMESTAMP", "TIMESTAMP", "FOR SYSTEM_TIME"] {
        assert_eq!(
            as_of(&format!("{words} AS OF '2026-01-01'")),
            AsOf::Time("'2026-01-01'".into())
        );
    }
}

#[test]
fn a_with_name_hides_a_table_only_after_its_definition() {
    let query = parse_query("WITH t AS (SELECT * FROM t), u AS (FROM T, v) SELECT * FROM u, t");
    let names: Vec<_> = query.unwrap().tables().iter().map(|t| t.name[0].value.clone()).collect();
    assert_eq!(names, ["t", "v"]);
}

#[tokio::test]
async fn only_queries_are_accepted() {
    for sql in [
        "INSERT INTO t VALUES (1)",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (1)",
        "WITH a AS (SELECT 1) DELETE FROM t",
        "SELECT 1 INTO u",
        "COPY t TO 'rows.csv'",
        "SET x = 1",
    ] {
        assert_refused(sql, "expected a query").await;
    }
    assert_refused("SELECT 1; SELECT 2", "the end of the query").await;
}

#[tokio::test]
async fn long_and_deep_expressions_run_or_are_refused() {
    assert_refused(&format!("SELECT 1{}", " + 1".repeat(100_000)), "operators").await;
    assert_refused(&format!("SELECT {}1{}", "(".repeat(9000), ")".repeat(9000)), "too deeply")
        .await;
    let tables: String = (0..160).map(|number| format!(", t t{number}")).collect();
    assert_refused(&format!("SELECT 1 FROM t{tables}"), "too many joins").await;
    assert_refused(&format!("SELECT 1{}", " + 1".repeat(900)), "chains or nests").await;
    assert_value(&format!("max(0{})", " + 1".repeat(98)), "98").await;
    let any = (0..97).map(|number| format!(" OR userId < -{number}")).collect::<String>();
    assert_rows(&format!("SELECT userId FROM t WHERE userId = 2{any}"), &["userId", "2"]).await;
}

#[tokio::test]
async fn windows_and_truncation_work_in_any_year() {
    for (call, time, expected) in [
        ("date_trunc('hour'", "9999-12-31 23:59:59", "9999-12-31T23:00:00"),
        ("date_trunc('week'", "9999-12-31 23:59:59", "9999-12-27T00:00:00"),
        ("datetrunc('month'", "0004-02-29 01:00:00", "0004-02-01T00:00:00"),
        ("date_trunc('day'", "1969-12-31 23:59:59", "1969-12-31T00:00:00"),
        ("date_bin('7 days'", "9999-12-31 23:59:59", "9999-12-30T00:00:00"),
        ("date_bin(INTERVAL '3' MONTH", "1500-06-30 00:00:00", "1500-04-01T00:00:00"),
    ] {
        assert_value(&format!("{call}, TIMESTAMP '{time}')"), expected).await;
        assert_value(&format!("{call}, TIMESTAMPTZ '{time}')"), &format!("{expected}Z")).await;
    }
    let berlin = "TIMESTAMPTZ '2026-06-30 23:00:00' AT TIME ZONE 'Europe/Berlin'";
    assert_value(&format!("date_trunc('day', {berlin})"), "2026-07-01T00:00:00+02:00").await;
    let from_origin = "date_bin('1 day', DATE '2026-01-02', TIMESTAMP '2020-01-01 06:00:00')";
    assert_value(from_origin, "2026-01-01T06:00:00").await;
    assert_refused("SELECT date_bin('7 months', DATE '9999-01-01')", "1702 to 2237").await;
    assert_refused("SELECT date_trunc('day', 5)", "a step and then a time").await;
}

#[tokio::test]
async fn nan_is_the_greatest_number_of_a_group_in_any_order() {
    let rows =
        "(VALUES (1, '5'), (1, 'NaN'), (1, '1'), (2, '-inf'), (2, NULL), (3, NULL)) v (g, x)";
    for kind in ["FLOAT", "DOUBLE"] {
        let sql = format!(
            "SELECT min(x) a, max(x) b, max(x) FILTER (WHERE x < 9) c \
             FROM (SELECT g, CAST(x AS {kind}) x FROM {rows}) GROUP BY g ORDER BY g"
        );
        assert_rows(&sql, &["a,b,c", "1.0,NaN,5.0", "-Infinity,-Infinity,-Infinity", ",,"]).await;
    }
}

#[test]
fn with_names_that_double_a_plan_are_refused_before_it_is_built() {
    for with in ["WITH", "WITH RECURSIVE"] {
        let doubling = |levels: usize| {
            let next = |n| format!(", t{} AS (FROM t{n} UNION ALL FROM (FROM t{n}))", n + 1);
            let names: String = (0..levels).map(next).collect();
            parse_query(&format!("{with} t0 AS (SELECT 1){names} FROM t{levels}"))
        };
        assert!(doubling(9).is_ok());
        assert!(doubling(10).unwrap_err().to_string().contains("more than 1000 times"));
    }
}

#[tokio::test]
async fn a_call_with_the_wrong_types_is_the_users_mistake() {
    for (call, expected) in [
        ("sum(`timestamp`)", "there is no function sum(STRING). Check the number of arguments"),
        ("avg(true)", "there is no function avg(Boolean)"),
        ("upper(userId, 1.5)", "there is no function upper(BIGINT, DECIMAL(2, 1))"),
        ("regexp_instr(userId > 0, userId > 1, 0)", "start"),
    ] {
        let error = run(&format!("SELECT {call} FROM t")).await.expect_err(call);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
        assert!(!error.to_string().contains("nternal"), "{error}");
    }
}

#[tokio::test]
async fn a_series_of_dates_never_wraps_around() {
    let series = |end| {
        format!(
            "SELECT count(*) FROM generate_series(DATE '2261-12-30', DATE '{end}', INTERVAL '1' DAY)"
        )
    };
    assert_rows(&series("2261-12-31"), &["count(*)", "2"]).await;
    assert_refused(&series("9999-12-31"), "1678 to 2261").await;
}
