use frazil_base::{Clock, ManualClock};

use super::*;
use crate::dead_letters::Queue;
use crate::source::Source;
use crate::sources::Replay;
use crate::{Preview, Shown};

const MIXED: [&str; 6] = [
    r#"{"id":1,"d":1}"#,
    r#"{"id":2,"#,
    r#"{"id":"three","d":1}"#,
    r#"{"d":1}"#,
    r#"{"id":5,"d":0}"#,
    r#"{"id":6,"d":2}"#,
];

fn dividing(options: &str, divisor: &str) -> String {
    script(
        "(id BIGINT NOT NULL, d BIGINT)",
        options,
        &format!("SELECT id, 10 / {divisor} AS share FROM src"),
    )
}

async fn waiting(ingestor: &Ingestor) -> Vec<i64> {
    let mut offsets: Vec<_> =
        ingestor.dead_letters(100).await.unwrap().iter().map(|letter| letter.offset.0).collect();
    assert_eq!(ingestor.progress().await.unwrap()[0].dead_letters, offsets.len() as u64);
    offsets.sort();
    offsets
}

#[tokio::test]
async fn each_bad_record_is_listed_once_and_the_rest_lands() {
    let lake = lake();
    let ingestor = open(&lake, &dividing("", "d")).await;
    for records in [&MIXED[..3], &MIXED, &MIXED] {
        ingestor.push(run_of(0, records.iter().copied())).await.unwrap();
    }
    assert_eq!(rows(&lake, "out", &["id", "share"]).await, ["1|10", "6|5"]);
    assert_eq!(waiting(&ingestor).await, [1, 2, 3, 4]);
    let newest = ingestor.dead_letters(1).await.unwrap().remove(0);
    assert_eq!(newest.value.unwrap(), MIXED[4]);
    assert!(newest.reason.to_lowercase().contains("by zero"), "{}", newest.reason);
}

#[tokio::test]
async fn bad_data_can_fail_or_drop() {
    let lake = lake();
    let failing = open(&lake, &dividing(", bad_data = 'fail'", "d")).await;
    assert!(failing.push(run_of(0, MIXED)).await.unwrap_err().to_string().contains("offset 1"));
    assert_eq!(ids(&lake, "out").await, [0; 0]);
    let dropping = open(&lake, &dividing(", bad_data = 'drop'", "d")).await;
    assert_eq!(dropping.push(run_of(0, MIXED)).await.unwrap().dropped, 4);
    assert_eq!((ids(&lake, "out").await, waiting(&dropping).await), (vec![1, 6], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_replays_land_a_mended_record_once_and_keep_the_others() {
    let lake = lake();
    let broken = open(&lake, &dividing("", "d")).await;
    broken.push(run_of(0, MIXED)).await.unwrap();
    assert_eq!(broken.replay().await.unwrap().dead_letters, 4);
    broken.push(run_of(6, [r#"{"id":7,"d":0}"#])).await.unwrap();

    let mended = open(&lake, &dividing("", "nullif(d, 0)")).await;
    let (first, second) = tokio::join!(mended.replay(), mended.replay());
    assert!(first.unwrap().rows + second.unwrap().rows >= 2);
    assert_eq!(ids(&lake, "out").await, [1, 5, 6, 7]);
    assert_eq!(waiting(&mended).await, [1, 2, 3]);

    assert_eq!(mended.discard(&shown(&mended).await).await.unwrap(), 3);
    assert_eq!(waiting(&mended).await, [0; 0]);
    assert_eq!(mended.replay().await.unwrap(), Summary::default());
}

#[tokio::test]
async fn a_replay_leaves_the_letters_that_another_landed_between_its_commits() {
    let lake = lake();
    let broken = open(&lake, &dividing("", "d")).await;
    for partition in [0, 1] {
        let mut runs = run_of(0, [MIXED[4]]);
        runs[0].partition = partition;
        broken.push(runs).await.unwrap();
    }
    let mended = open(&lake, &dividing("", "nullif(d, 0)")).await;
    let (route, before) = (mended.route("t"), table(&lake, "out").await);
    let queues = Queue::all(&before, &route.spec.pipeline);
    let mut slow = Replay::new(&route, &queues, Some(route.decoder().await.unwrap()));
    slow.seek(before.position()).await.unwrap();
    assert_eq!(slow.poll().await.unwrap().0.len(), 1);

    assert_eq!(mended.replay().await.unwrap().rows, 2);
    slow.acknowledge(table(&lake, "out").await.position(), false).await.unwrap();
    assert!(slow.poll().await.unwrap().0.is_empty());
}

/// By way of its text, as it reaches a user.
async fn shown(ingestor: &Ingestor) -> Shown {
    ingestor.waiting_letters(0).await.unwrap().shown.to_string().parse().unwrap()
}

#[tokio::test]
async fn a_discard_leaves_the_letters_that_came_after_the_list() {
    let lake = lake();
    let ingestor = open(&lake, &ids_script("")).await;
    let none = shown(&ingestor).await;
    ingestor.push(run_of(0, ["{"; 3])).await.unwrap();
    let three = shown(&ingestor).await;
    ingestor.push(run_of(3, ["{"; 2])).await.unwrap();
    for (shown, discarded) in [(&none, 0), (&three, 3), (&three, 0)] {
        assert_eq!(ingestor.discard(shown).await.unwrap(), discarded);
    }
    assert_eq!(waiting(&ingestor).await, [3, 4]);
    "3".parse::<Shown>().unwrap_err();
}

fn on_day(day: i64) -> i64 {
    1_800_000_000_000 + day * 86_400_000
}

const THIRTY_DAYS: &str = ", 'dead_letter.retention' = '30 days'";

#[tokio::test]
async fn letters_wait_for_ever_and_their_files_go_a_week_after_they_do() {
    let (clock, env) = ManualClock::at(on_day(0));
    let lake = Lake::in_memory(env);
    let (ingestor, began_ms) = (open(&lake, &ids_script("")).await, clock.now_ms());
    let files_on = async |day: i64| {
        clock.set(on_day(day));
        push_ids(&ingestor, day..day + 1).await.unwrap();
        let files = lake.storage().list(&lake.path(frazil_lake::Kind::DeadLetters, "")).await;
        files.unwrap().iter().filter(|file| file.size > 0).count()
    };
    ingestor.push(run_of(0, ["{"])).await.unwrap();
    assert_eq!((files_on(400).await, waiting(&ingestor).await), (1, vec![0]));

    ingestor.replay().await.unwrap();
    let oldest_ms = ingestor.progress().await.unwrap()[0].oldest_dead_letter_ms;
    assert_eq!(oldest_ms, Some(began_ms), "a replay that fails makes no letter young");
    assert_eq!([files_on(401).await, files_on(407).await, files_on(408).await], [2, 2, 1]);
    assert_eq!(waiting(&ingestor).await, [0]);
    ingestor.discard(&shown(&ingestor).await).await.unwrap();
    assert_eq!([files_on(409).await, files_on(416).await], [1, 0]);
}

#[tokio::test]
async fn letters_and_their_files_go_after_a_declared_retention() {
    let (clock, env) = ManualClock::at(on_day(0));
    let lake = Lake::in_memory(env);
    let ingestor = open(&lake, &ids_script(THIRTY_DAYS)).await;
    for (offset, day) in [(0, 0), (1, 20), (2, 31)] {
        clock.set(on_day(day));
        ingestor.push(run_of(offset, ["{"])).await.unwrap();
    }
    assert_eq!(waiting(&ingestor).await, [1, 2]);
    let folder = lake.path(frazil_lake::Kind::DeadLetters, "");
    assert_eq!(lake.storage().list(&folder).await.unwrap().len(), 2);
}

#[tokio::test]
async fn young_letters_that_a_listing_leaves_out_do_not_expire() {
    let (clock, env) = ManualClock::at(on_day(0));
    let lake = Lake::in_memory(env);
    let (ingestor, storage) = (open(&lake, &ids_script(THIRTY_DAYS)).await, lake.storage());
    for (offset, day) in [(0, 0), (1, 20), (2, 25)] {
        clock.set(on_day(day));
        ingestor.push(run_of(offset, ["{"])).await.unwrap();
    }
    let files = storage.list(&lake.path(frazil_lake::Kind::DeadLetters, "")).await.unwrap();
    let mut hidden = Vec::new();
    for file in &files[1..] {
        hidden.push((&file.uri, storage.get_existing(&file.uri).await.unwrap()));
        storage.delete(std::slice::from_ref(&file.uri)).await.unwrap();
    }
    clock.set(on_day(31));
    push_ids(&ingestor, 3..4).await.unwrap();
    for (uri, content) in hidden {
        storage.put(uri, content).await.unwrap();
    }
    assert_eq!(waiting(&ingestor).await, [0, 1, 2]);
}

#[tokio::test]
async fn a_preview_shows_the_next_rows_and_letters_and_stores_nothing() {
    let lake = lake();
    let ingestor = open(&lake, &dividing("", "d")).await;
    ingestor.push(run_of(0, [MIXED[0], MIXED[1]])).await.unwrap();
    let everything = format!("{}/", lake.root());
    let before = lake.storage().list(&everything).await.unwrap();

    let previewed =
        ingestor.preview(Preview::Records(run_of(0, MIXED)), 100).await.unwrap().remove(0);
    assert_eq!(previewed.rows.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
    assert_eq!(
        Vec::from_iter(previewed.dead_letters.iter().map(|letter| letter.offset.0)),
        [2, 3, 4]
    );
    assert_eq!(lake.storage().list(&everything).await.unwrap(), before);
    assert_eq!(ids(&lake, "out").await, [1]);
}

#[tokio::test]
async fn a_failed_cast_names_its_columns() {
    let query = "SELECT CAST(price AS INT) AS cents FROM src WHERE CAST(size AS INT) > 0";
    let ingestor = open(&lake(), &script("(price TEXT, size TEXT)", "", query)).await;
    let records = [r#"{"price":"x","size":"1"}"#, r#"{"price":"1","size":"y"}"#];
    ingestor.push(run_of(0, records)).await.unwrap();
    let mut letters = ingestor.dead_letters(2).await.unwrap();
    letters.sort_by_key(|letter| letter.offset);
    for (index, part) in ["cents from price", "WHERE on size"].into_iter().enumerate() {
        assert!(letters[index].reason.contains(part), "{}", letters[index].reason);
    }
}

#[tokio::test]
async fn a_longer_listing_begins_with_the_shorter_one_also_after_a_replay() {
    let ingestor = open(&lake(), &dividing("", "d")).await;
    for (first, partition) in [(0, 0), (0, 1), (6, 0)] {
        let mut runs = run_of(first, MIXED);
        runs[0].partition = partition;
        ingestor.push(runs).await.unwrap();
        ingestor.replay().await.unwrap();
    }
    let listed = async |limit: usize| {
        let letters = ingestor.dead_letters(limit).await.unwrap();
        Vec::from_iter(letters.iter().map(|letter| (letter.partition, letter.offset)))
    };
    let all = listed(100).await;
    assert_eq!(all.len(), 12);
    for limit in 0..all.len() {
        assert_eq!(listed(limit).await, all[..limit]);
    }
}
