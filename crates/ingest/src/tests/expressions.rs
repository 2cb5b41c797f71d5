//! What a pipeline computes, and how its columns take it.

use super::*;

#[tokio::test]
async fn a_row_that_overflows_is_a_dead_letter_and_the_others_are_exact() {
    let (lake, query) = (lake(), "SELECT id * 2 AS id, id * 1.10 AS price FROM src");
    let ingestor = open(&lake, &script("(id BIGINT)", "", query)).await;
    ingestor.push(run_of(0, [3, i64::MAX].map(id_record))).await.unwrap();
    assert_eq!(rows(&lake, "out", &["id", "price"]).await, ["6|3.30"]);
    assert_eq!(ingestor.dead_letters(9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_declared_column_takes_a_value_as_a_cast_would() {
    let query = "SELECT sent AT TIME ZONE 'Asia/Tokyo' AS clock, 1005e-3 AS price FROM src";
    let sink = "CREATE TABLE n.out (clock TIMESTAMP, price DECIMAL(4, 2));";
    let lake = lake();
    let ingestor = open(&lake, &(sink.to_owned() + &script("(sent TIMESTAMPTZ)", "", query))).await;
    ingestor.push(run_of(0, [r#"{"sent": "2026-03-04T20:00:00Z"}"#])).await.unwrap();
    assert_eq!(rows(&lake, "out", &["clock", "price"]).await, ["2026-03-05T05:00:00|1.01"]);
}

#[tokio::test]
async fn a_computed_number_takes_the_type_of_the_column_that_exists() {
    let lake = lake();
    let columns = [
        "CAST(id AS DOUBLE) AS x, CAST(id AS DECIMAL(38, 2)) AS y, CAST(id AS DECIMAL(38, 2)) AS z",
        "id * 1.5 AS x, id / 3.0 AS y, CAST(id AS NUMERIC) AS z",
    ];
    for (columns, id) in columns.into_iter().zip(0..) {
        let query = format!("SELECT {columns} FROM src");
        push_ids(&open(&lake, &script("(id BIGINT)", "", &query)).await, id..id + 1).await.unwrap();
    }
    assert_eq!(rows(&lake, "out", &["x", "y", "z"]).await, ["0.0|0.00|0.00", "1.5|0.33|1.00"]);
}

#[tokio::test]
async fn a_wide_source_passes_on_the_columns_that_its_query_does_not_name() {
    let (lake, query) =
        (lake(), "SELECT c7 * 2 AS twice, * EXCEPT (c5) FROM src WHERE c250 <> 251");
    let record = |row: i64| {
        let members = Vec::from_iter((0..300).map(|n| format!(r#""c{n}":{}"#, n + row)));
        format!("{{{}}}", members.join(","))
    };
    open(&lake, &script("", "", query)).await.push(run_of(0, (0..3).map(record))).await.unwrap();
    let kept = || (0..300).filter(|n| *n != 5);
    let names = Vec::from_iter(["twice".into()].into_iter().chain(kept().map(|n| format!("c{n}"))));
    let table = table(&lake, "out").await;
    assert!(table.arrow_schema().fields().iter().map(|it| it.name()).take(300).eq(&names));
    let expected = [0, 2].map(|row| {
        let values = [2 * (7 + row)].into_iter().chain(kept().map(|n| n + row));
        Vec::from_iter(values.map(|value| value.to_string())).join("|")
    });
    assert_eq!(
        rows(&lake, "out", &Vec::from_iter(names.iter().map(String::as_str))).await,
        expected
    );
}

#[tokio::test]
async fn each_item_of_a_list_becomes_a_row() {
    let query =
        "SELECT id, sku, 6 / qty AS share FROM src CROSS JOIN UNNEST(items) AS item (sku, qty)";
    let (lake, columns) = (lake(), "(id BIGINT, items ARRAY<ROW<sku TEXT, qty INT>>)");
    let ingestor = open(&lake, &script(columns, "", query)).await;
    let records = [
        r#"{"id":1,"items":[{"sku":"a","qty":1},{"sku":"b","qty":2}]}"#,
        r#"{"id":2,"items":[]}"#,
        r#"{"id":3}"#,
        r#"{"id":4,"items":[{"sku":"c","qty":3},{"sku":"d","qty":0}]}"#,
    ];
    ingestor.push(run_of(0, records)).await.unwrap();
    assert_eq!(rows(&lake, "out", &["id", "sku", "share"]).await, ["1|a|6", "1|b|3"]);
    assert_eq!(ingestor.dead_letters(9).await.unwrap().len(), 1);
}
