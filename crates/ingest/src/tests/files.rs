use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use frazil_base::ManualClock;
use parquet::arrow::ArrowWriter;

use super::*;
use crate::Pull;
use crate::driver::ROWS_AN_INSTANT;
use crate::sources::FileSource;

#[tokio::test]
async fn a_file_adds_only_its_new_lines_and_a_changed_one_is_refused() {
    let (lake, folder) = (lake(), tempfile::tempdir().unwrap());
    let (ingestor, path) = (open(&lake, &ids_script("")).await, folder.path().join("events.jsonl"));
    let load = async |text: &str| {
        fs::write(&path, text).unwrap();
        ingestor
            .load_file(&path, &Pull::default())
            .await
            .map(|summary| (summary.rows, summary.already_covered))
    };
    assert_eq!(load("{\"id\":1}\n{\"id\":2}\n{\"id\"").await.unwrap(), (2, 0));
    assert_eq!(load("{\"id\":1}\n{\"id\":2}\n{\"id\":3}").await.unwrap(), (1, 2));
    assert_eq!(load("{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n").await.unwrap(), (0, 3));
    for changed in ["{\"id\":1}\n{\"id\":7}\n{\"id\":3}\n{\"id\":4}\n", "{\"id\":1}\n"] {
        assert!(load(changed).await.unwrap_err().to_string().contains("have changed"));
    }
    assert_eq!(ids(&lake, "out").await, [1, 2, 3]);
    assert!(ingestor.dead_letters(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn one_large_commit_can_be_read_in_steps() {
    let (lake, folder) = (lake(), tempfile::tempdir().unwrap());
    let (count, path) = (2 * ROWS_AN_INSTANT as i64, folder.path().join("events.jsonl"));
    fs::write(&path, (0..count).map(|id| id_record(id) + "\n").collect::<String>()).unwrap();
    open(&lake, &ids_script("")).await.load_file(&path, &Pull::default()).await.unwrap();

    let all = table(&lake, "out").await.appended_since(&Cursor::default()).await.unwrap();
    let first = all.first(1).await.unwrap();
    let (.., next) = frazil_lake::each_offset(&first.end().offsets).next().unwrap();
    assert!((ROWS_AN_INSTANT as i64..count).contains(&next.0), "{next}");
}

#[tokio::test]
async fn a_backfill_takes_each_file_of_a_folder_once() {
    let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let lake = Lake::open(home.path().to_str().unwrap(), None).await.unwrap();
    let batch =
        RecordBatch::try_from_iter([("ID", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])
            .unwrap();
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    parquet.write(&batch).unwrap();
    let write = |name: &str, content: &[u8]| fs::write(folder.path().join(name), content).unwrap();
    write("a.parquet", &parquet.into_inner().unwrap());
    write("b.csv", b"id\r\n3\r\nfour\r\n");
    write("_SUCCESS", b"{\"id\":99}");

    let ingestor = open(&lake, &ids_script("")).await;
    let backfill =
        async || ingestor.backfill(&[folder.path().display().to_string()], &Pull::default()).await;
    assert_eq!(backfill().await.unwrap().dead_letters, 1);
    write("c.json", b"[{\"id\":5}]");
    assert_eq!(backfill().await.unwrap().records, 1);
    assert_eq!(backfill().await.unwrap().commits, 0);
    assert_eq!(ids(&lake, "out").await, [1, 2, 3, 5]);
    for edited in ["[{\"id\":55}]", "[{\"id\":6}]"] {
        write("c.json", edited.as_bytes());
        assert!(backfill().await.unwrap_err().to_string().contains("has changed"));
    }
    write("c.json", b"[{\"id\":5}]");
    assert_eq!(backfill().await.unwrap().commits, 0, "a file that was only saved again");
}

#[tokio::test]
async fn a_csv_file_is_plain_rows_also_in_a_replay_and_an_option_settles_its_numbers() {
    let (lake, folder) = (lake(), tempfile::tempdir().unwrap());
    let path = folder.path().join("rows.CSV");
    fs::write(&path, "id;n\n1.000;1\n2;0\n").unwrap();
    let with_query = async |query| {
        let columns = "(id BIGINT PRIMARY KEY, n INT)";
        open(&lake, &script(columns, ", format = 'debezium_json'", query)).await
    };
    let ingestor = with_query("SELECT id, 1 / n AS n FROM src").await;
    let unsettled = ingestor.load_file(&path, &Pull::default()).await.unwrap_err();
    assert!(unsettled.to_string().contains("--decimal-separator"), "{unsettled}");

    let mut pull = Pull::default();
    pull.csv.decimal_separator = Some("comma".parse().unwrap());
    assert_eq!(ingestor.load_file(&path, &pull).await.unwrap().dead_letters, 1);
    with_query("SELECT id, n FROM src").await.replay().await.unwrap();
    assert_eq!(ids(&lake, "out_changelog").await, [2, 1000]);
}

#[tokio::test]
async fn the_position_stops_growing_with_files_and_none_of_them_loads_twice() {
    let (clock, env) = ManualClock::at(1_800_000_000_000);
    let (lake, folder) = (Lake::in_memory(env), tempfile::tempdir().unwrap());
    let (ingestor, pull) = (open(&lake, &ids_script("")).await, Pull::default());
    let load = async |file: i64, text: String| {
        let path = folder.path().join(format!("{file}.jsonl"));
        fs::write(&path, text).unwrap();
        ingestor.load_file(&path, &pull).await.map(|summary| summary.rows)
    };
    for file in (0..104).chain([0, 99, 100, 103]) {
        load(file, id_record(file)).await.unwrap();
    }
    assert_eq!(table(&lake, "out").await.position().sources.len(), 101);
    assert!(load(101, id_record(7)).await.unwrap_err().to_string().contains("have changed"));

    clock.advance(8 * 86_400_000);
    assert_eq!(load(101, id_record(101) + "\n" + &id_record(104)).await.unwrap(), 1);
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..=104));
    let stored = lake.storage().list(&format!("{}/", lake.root())).await.unwrap();
    assert!((2..4).contains(&stored.iter().filter(|it| it.uri.contains("/backfills/")).count()));
}

#[tokio::test]
async fn runs_that_disagree_on_whether_a_file_gets_a_name_load_it_once() {
    let (lake, folder) = (lake(), tempfile::tempdir().unwrap());
    let (ingestor, pull) = (open(&lake, &ids_script("")).await, Pull::default());
    let path = |file: i64| folder.path().join(format!("{file}.jsonl"));
    let (route, mut slow) = (ingestor.only_route().unwrap(), None);
    for file in 0..=100 {
        if file == 99 {
            slow = Some(ingestor.driver(&route).await.unwrap());
        }
        fs::write(path(file), id_record(file)).unwrap();
        ingestor.load_file(&path(file), &pull).await.unwrap();
    }
    let mut source = FileSource::open(&route, &path(100), pull.csv).await.unwrap();
    assert_eq!(slow.unwrap().run(&mut source, &pull).await.unwrap().rows, 0);
    assert_eq!(ids(&lake, "out").await, Vec::from_iter(0..=100));
}
