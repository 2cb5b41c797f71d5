use super::{assert_refused, assert_rows, assert_value};
use crate::function_names;

const ORDERS: &str = "WITH o AS (SELECT userId AS id, CASE WHEN userId = 1 \
    THEN [{'sku': 'a', 'n': 2}, {'sku': 'b', 'n': 3}] END AS items FROM t)";

#[tokio::test]
async fn unnest_joins_give_a_row_for_each_item() {
    for (from, expected) in [
        (
            "id, i.sku, n FROM o CROSS JOIN UNNEST(o.items) AS i",
            &["id,sku,n", "1,a,2", "1,b,3"][..],
        ),
        ("o.id, s FROM o, UNNEST(items) AS i (s, q) WHERE q > 2", &["id,s", "1,b"]),
        ("item.sku FROM o CROSS JOIN UNNEST(items) AS i (item)", &["sku", "a", "b"]),
        (
            "sku, at FROM o CROSS JOIN UNNEST(items) WITH ORDINALITY AS i (sku, n, at)",
            &["sku,at", "a,1", "b,2"],
        ),
        ("id, sku FROM o LEFT JOIN UNNEST(items) AS i ON TRUE", &["id,sku", "1,a", "1,b", "2,"]),
        ("id, x FROM o LEFT JOIN UNNEST(range(id - 1)) AS u (x) ON TRUE", &["id,x", "1,", "2,0"]),
        ("k, v FROM o CROSS JOIN UNNEST(MAP {'k': 7}) AS m (k, v)", &["k,v", "k,7", "k,7"]),
        (
            "sku, x FROM o, UNNEST(items) AS i, UNNEST([n, id]) AS u (x) WHERE x > 1",
            &["sku,x", "a,2", "b,3"],
        ),
        ("items[2].sku AS s FROM o WHERE o.items[1].n = 2", &["s", "b"]),
    ] {
        assert_rows(&format!("{ORDERS} SELECT {from}"), expected).await;
    }
    assert_refused("SELECT 1 FROM t CROSS JOIN UNNEST(userId) AS u", "is neither").await;
    assert_refused("SELECT 1 FROM t JOIN UNNEST([1]) AS u (x) ON x = userId", "in WHERE").await;
}

#[tokio::test]
async fn arrows_lead_into_json_and_bind_tightly() {
    let json = r#"'{"a": [1, {"b": "x"}], "n": null}'"#;
    for (path, expected) in [
        ("->'a'->1->>'b'", "x"),
        ("->'a'-> -1->'b' = '\"x\"'", "true"),
        ("->>'$.a[0]' || 'st'", "1st"),
        ("->>'n' IS NULL", "true"),
    ] {
        assert_value(&format!("{json}{path}"), expected).await;
    }
    assert_value(&format!("json_query({json}, '$.a[1]')->>'b'"), "x").await;
    assert_value(&format!("json_query({json}, '$.a[0]') IS NULL"), "true").await;
}

#[tokio::test]
async fn differences_of_times_count_whole_units() {
    for (call, expected) in [
        (
            "timestampdiff(HOUR, TIMESTAMP '2026-01-01 10:30:00', TIMESTAMP '2026-01-01 12:29:59')",
            "1",
        ),
        ("timestampdiff(DAY, DATE '2026-03-01', DATE '2026-02-01')", "-28"),
        ("date_diff('month', DATE '2026-01-31', DATE '2026-02-28')", "1"),
        ("date_diff('year', DATE '2027-03-01', DATE '2024-03-02')", "-2"),
        ("date_diff('day', DATE '0001-01-01', DATE '9999-12-31')", "3652058"),
    ] {
        assert_value(call, expected).await;
    }
    assert_refused("SELECT date_diff('fortnight', now(), now())", "no unit of time").await;
}

#[tokio::test]
async fn text_is_extracted_hashed_and_joined() {
    assert_value(r"regexp_extract('ab12', '(x)?(\d+)', 2)", "12").await;
    assert_value(r"regexp_extract('ab12', '\d') || coalesce(regexp_extract('a', 'b'), '!')", "1!")
        .await;
    // The second case of RFC 4231.
    let expected = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    for call in ["hmac({}, 'Jefe', 'SHA256')", "hmac_sha256({}, 'Jefe')"] {
        let call = call.replace("{}", "'what do ya want for nothing?'");
        assert_value(&format!("encode({call}, 'hex')"), expected).await;
    }
    assert_refused("SELECT hmac('a')", "'hmac.secret'").await;
    let rows = "FROM (VALUES ('a', 2), ('b', NULL), ('c', 1), ('d', 2)) AS v (x, y)";
    let calls = "max_by(x, y) a, min_by(x, y) b, max_by(x, y) FILTER (WHERE x < 'd') c, \
        listagg(x, '|') WITHIN GROUP (ORDER BY x DESC) d, length(listagg(x)) e";
    assert_rows(&format!("SELECT {calls} {rows}"), &["a,b,c,d,e", "d,c,a,d|c|b|a,7"]).await;
}

#[tokio::test]
async fn a_session_ends_a_gap_after_its_last_row() {
    let sql = "WITH e AS (SELECT k, to_timestamp_seconds(60 * m) AS ts \
          FROM (VALUES ('a', 0), ('a', 10), ('a', 21), ('b', 5)) AS v (k, m)) \
        SELECT k, minute(window_start) AS s, minute(window_end) AS e, count(*) AS n \
        FROM TABLE(SESSION(TABLE e PARTITION BY k, DESCRIPTOR(ts), INTERVAL '10' MINUTE)) \
        GROUP BY k, window_start, window_end ORDER BY 1, 2";
    assert_rows(sql, &["k,s,e,n", "a,0,20,2", "a,21,31,1", "b,5,15,1"]).await;
}

#[test]
fn functions_are_checked_with_no_table() {
    let env = frazil_base::Env::system();
    let check = |sql| crate::parse_query(sql).unwrap().check_functions(&env, false);
    check("SELECT year(a), max_by(a, b), a->>'b', current_date, unnest(c) FROM TUMBLE(t, DESCRIPTOR(a), b)").unwrap();
    assert!(
        check("SELECT summ(a) FROM t").unwrap_err().to_string().contains("Did you mean 'sum'?")
    );
    assert_eq!(function_names(&env)["listagg"], "aggregate");
}
