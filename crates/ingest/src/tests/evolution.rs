use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn two_writers_add_different_columns_at_once() {
    let (lake, script) = (lake(), script("", "", "SELECT * FROM src"));
    let writers = [(0, r#"{"id":1,"a":"x"}"#), (1, r#"{"id":2,"b":{"c":true}}"#)].map(
        |(partition, value)| {
            let (lake, script, mut runs) = (lake.clone(), script.clone(), run_of(0, [value]));
            runs[0].partition = partition;
            tokio::spawn(async move { open(&lake, &script).await.push(runs).await })
        },
    );
    for writer in writers {
        writer.await.unwrap().unwrap();
    }
    assert_eq!(rows(&lake, "out", &["id", "a", "b"]).await, ["1|x|NULL", r#"2|NULL|{"c":true}"#]);
}

#[tokio::test]
async fn a_column_that_appears_late_in_a_large_batch_is_kept() {
    let lake = lake();
    let padding = "x".repeat(1000);
    let early = (0..3000).map(|id| format!(r#"{{"id":{id},"padding":"{padding}"}}"#));
    let records = early.chain([r#"{"id":3000,"late":1}"#.to_owned()]);
    open(&lake, &script("", "", "SELECT * FROM src")).await.push(run_of(0, records)).await.unwrap();
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..=3000));
    assert!(rows(&lake, "out", &["id", "late"]).await.contains(&"3000|1".to_owned()));
}

#[tokio::test]
async fn undeclared_fields_are_named_in_the_report_or_added() {
    let lake = lake();
    let ignoring = open(&lake, &ids_script("")).await;
    ignoring.push(run_of(0, [r#"{"id":1,"extra":1}"#])).await.unwrap();
    assert!(ignoring.progress().await.unwrap()[0].report.notes["ignored fields"].contains("extra"));
    let adding = open(&lake, &ids_script(", schema_evolution = 'add'")).await;
    adding.push(run_of(1, [r#"{"id":2,"extra":2}"#])).await.unwrap();
    assert_eq!(rows(&lake, "out", &["id", "extra"]).await, ["1|NULL", "2|2"]);
}

#[tokio::test]
async fn an_incompatible_definition_stops_the_run_and_takes_nothing() {
    let lake = lake();
    push_ids(&open(&lake, &ids_script("")).await, 0..1).await.unwrap();
    let changed = open(&lake, &script("(id BOOLEAN)", "", "SELECT * FROM src")).await;
    assert!(
        changed.push(run_of(1, [r#"{"id":true}"#])).await.unwrap_err().to_string().contains("id")
    );
    assert_eq!(table(&lake, "out").await.position().partition("p:t", 0).unwrap().next.0, 1);
}
