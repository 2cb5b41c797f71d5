use super::*;

#[tokio::test]
async fn repeated_and_overlapping_batches_land_once() {
    let lake = lake();
    let ingestor = open(&lake, &ids_script("")).await;
    let mut counts = Vec::new();
    for offsets in [0..10, 0..10, 5..15] {
        let summary = push_ids(&ingestor, offsets).await.unwrap();
        counts.push((summary.rows, summary.already_covered, summary.commits));
    }
    assert_eq!(counts, [(10, 0, 1), (0, 10, 0), (5, 5, 1)]);
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..15));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_with_overlapping_batches_land_once_in_any_order() {
    for _ in 0..5 {
        let lake = lake();
        let race = [5..15, 0..10, 0..10, 3..12].map(|offsets| {
            let lake = lake.clone();
            tokio::spawn(
                async move { push_ids(&open(&lake, &ids_script("")).await, offsets).await },
            )
        });
        for writer in race {
            writer.await.unwrap().unwrap();
        }
        assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..15));
    }
}

#[tokio::test]
async fn a_batch_with_no_surviving_rows_still_moves_the_position() {
    let lake = lake();
    let ingestor = open(&lake, &script("(id BIGINT)", "", "SELECT * FROM src WHERE id < 0")).await;
    assert_eq!(push_ids(&ingestor, 0..4).await.unwrap().commits, 1);
    assert_eq!(table(&lake, "out").await.position().partition("p:t", 0).unwrap().next.0, 4);
    assert_eq!(ids(&lake, "out").await, [0; 0]);
}

#[tokio::test]
async fn the_query_sees_metadata_and_rows_say_where_they_came_from() {
    let lake = lake();
    let columns = "(id BIGINT, place ROW<lat DOUBLE>, k STRING METADATA FROM 'key', \
        sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', headers MAP<STRING, STRING> METADATA)";
    let query = "SELECT id * 2 AS twice, place.lat AS lat, upper(k) AS k, sent, headers FROM src WHERE id > 1";
    let mut runs = run_of(7, [r#"{"id":1}"#, r#"{"id":2,"place":{"lat":0.5}}"#]);
    runs[0].records[1].key = Some("a".into());
    runs[0].records[1].headers = vec![("h".into(), Some("v".into()))];
    open(&lake, &script(columns, "", query)).await.push(runs).await.unwrap();
    assert_eq!(
        rows(
            &lake,
            "out",
            &["twice", "lat", "k", "sent", "headers", "_source", "_source_partition", "_offset"]
        )
        .await,
        [r#"4|0.5|A|2023-11-14T22:13:20.008Z|{"h":"v"}|p:t|0|8"#]
    );
}

#[tokio::test]
async fn a_stopped_pipeline_and_a_foreign_topic_are_refused() {
    let lake = lake();
    let stopped = open(&lake, &(ids_script("") + "STOP PIPELINE p;")).await;
    assert!(push_ids(&stopped, 0..1).await.unwrap_err().to_string().contains("START PIPELINE"));
    let other = open(&lake, &ids_script(", topic = 'other'")).await;
    assert!(push_ids(&other, 0..1).await.unwrap_err().to_string().contains("from topic 't'"));
    assert!(lake.table(&TableName::new("n", "out")).await.unwrap().is_none());
}

#[tokio::test]
async fn a_reset_reads_a_recreated_topic_as_a_new_source() {
    let lake = lake();
    let ingestor = open(&lake, &ids_script("")).await;
    push_ids(&ingestor, 0..2).await.unwrap();
    let mut recreated = run_of(0, [id_record(9)]);
    recreated[0].records[0].timestamp_ms = Some(1_750_000_000_000);
    assert!(ingestor.push(recreated.clone()).await.unwrap_err().to_string().contains("recreated"));
    assert!(ingestor.progress().await.unwrap()[0].report.last_error.as_ref().unwrap().needs_repair);

    let reset = after_reset(&lake, &ids_script("")).await;
    reset.push(recreated).await.unwrap();
    assert_eq!(rows(&lake, "out", &["id", "_source"]).await, ["0|p:t", "1|p:t", "9|p@1:t"]);
}
