use super::*;
use crate::Pull;

async fn chained(lake: &Lake, upstream: &str, options: &str, query: &str) -> Ingestor {
    let script = format!(
        "{upstream}
         CREATE TABLE raw WITH (connector = 'iceberg', type = 'source', namespace = 'n', table = 'out'{options});
         CREATE STREAMING PIPELINE next AS INSERT INTO n.clean {query};"
    );
    Ingestor::open(lake, &Definitions::from_script(&script).unwrap(), "next").await.unwrap()
}

#[tokio::test]
async fn racing_runs_read_each_row_of_a_table_once() {
    let lake = lake();
    let first = open(&lake, &ids_script("")).await;
    let second = chained(&lake, &ids_script(""), "", "SELECT id FROM raw WHERE 10 / id > 1").await;
    let pull = Pull::default();
    for offsets in [0..3, 3..8] {
        push_ids(&first, offsets.clone()).await.unwrap();
        assert_eq!(second.lag(Default::default()).await.unwrap(), offsets.count() as u64);
        assert!(second.waiting_since(Default::default()).await.unwrap().is_some());
        let (one, other) = tokio::join!(second.pull(&pull), second.pull(&pull));
        one.and(other).unwrap();
    }
    assert_eq!(second.pull(&pull).await.unwrap().commits, 0);
    assert_eq!(ids(&lake, "clean").await, [1, 2, 3, 4, 5]);
    assert_eq!(second.dead_letters(9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn every_type_passes_from_table_to_table_unchanged() {
    let columns = [
        ("flag", "BOOLEAN", "true"),
        ("big", "BIGINT", "9223372036854775807"),
        ("single", "FLOAT", "0.1"),
        ("odd", "DOUBLE", r#""NaN""#),
        ("exact", "DECIMAL(38,10)", "1234567890123456789012345678.0123456789"),
        ("words", "TEXT", r#""a\u0000\"\u202e""#),
        ("raw_bytes", "BYTEA", r#""AP8=""#),
        ("uid", "UUID", r#""123e4567-e89b-12d3-a456-426614174000""#),
        ("on_day", "DATE", r#""0001-01-01""#),
        ("at_time", "TIME", r#""23:59:59.999999""#),
        ("local_at", "TIMESTAMP", r#""1969-12-31T23:59:59.000001""#),
        ("utc_at", "TIMESTAMPTZ", r#""2024-02-29T12:00:00.5+02:00""#),
        (
            "nested",
            "ROW<xs ARRAY<BYTEA>, m MAP<INT, TEXT>>",
            r#"{"xs":["AQ==",null],"m":{"1":"x"}}"#,
        ),
    ];
    let declared = columns.map(|(name, kind, _)| format!("{name} {kind}")).join(", ");
    let record = columns.map(|(name, _, value)| format!(r#""{name}":{value}"#)).join(",");
    let (lake, upstream) = (lake(), script(&format!("({declared})"), "", "SELECT * FROM src"));
    let pushed =
        open(&lake, &upstream).await.push(run_of(0, [format!("{{{record}}}"), "{}".into()])).await;
    assert_eq!(pushed.unwrap().rows, 2);
    chained(&lake, &upstream, "", "SELECT * FROM raw").await.pull(&Pull::default()).await.unwrap();
    let names = columns.map(|(name, ..)| name);
    assert_eq!(rows(&lake, "clean", &names).await, rows(&lake, "out", &names).await);
    assert_eq!(
        table(&lake, "clean").await.arrow_schema(),
        table(&lake, "out").await.arrow_schema()
    );
}

#[tokio::test]
async fn empty_lists_and_objects_pass_from_table_to_table_and_take_their_types_later() {
    let (lake, upstream) = (lake(), script("", "", "SELECT *, b[1] AS head FROM src"));
    let first = open(&lake, &upstream).await;
    let second = chained(&lake, &upstream, "", "SELECT * FROM raw").await;
    for (offset, record) in (0..).zip([r#"{"a":{},"b":[]}"#, r#"{"a":{"x":1},"b":[2]}"#]) {
        first.push(run_of(offset, [record])).await.unwrap();
        second.pull(&Pull::default()).await.unwrap();
    }
    for name in ["out", "clean"] {
        let found = rows(&lake, name, &["a", "b", "head"]).await;
        assert_eq!(found, [r#"{"x":1}|[2]|2"#, r#"{"x":null}|[]|NULL"#]);
    }
}

#[tokio::test]
async fn a_start_at_the_latest_row_holds_between_runs() {
    let lake = lake();
    let first = open(&lake, &ids_script("")).await;
    let second = chained(
        &lake,
        &ids_script(""),
        ", 'scan.startup.mode' = 'latest-offset'",
        "SELECT * FROM raw",
    )
    .await;
    for offsets in [0..2, 2..4] {
        push_ids(&first, offsets).await.unwrap();
        second.pull(&Pull::default()).await.unwrap();
    }
    assert_eq!(ids(&lake, "clean").await, [2, 3]);
}

#[tokio::test]
async fn latest_of_a_table_is_the_pipelines_start_and_not_its_first_run() {
    let lake = lake();
    let first = open(&lake, &ids_script("")).await;
    push_ids(&first, 0..2).await.unwrap();
    let script = "CREATE TABLE raw WITH (connector = 'iceberg', type = 'source', table = 'n.out',
                    'source.offset' = 'latest');
                  INSERT INTO n.clean SELECT id FROM raw";
    let now_ms = table(&lake, "out").await.snapshot().unwrap().timestamp_ms();
    let mut editor = Editor::new(Definitions::default(), Scope::default(), Manner::Apply, now_ms);
    editor.apply(&parse_script(script).unwrap()).unwrap();
    while lake.env().now_ms() <= now_ms {
        tokio::task::yield_now().await;
    }
    push_ids(&first, 2..4).await.unwrap();
    let second = Ingestor::open(&lake, &editor.definitions, "clean").await.unwrap();
    second.pull(&Pull::default()).await.unwrap();
    assert_eq!(ids(&lake, "clean").await, [2, 3]);
}
