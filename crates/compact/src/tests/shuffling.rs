//! Rounds whose changes are dealt out by ranges of keys.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Deadline, Error, ErrorKind, Offset, Result};
use frazil_keyed::{Cut, Merge, MergeOutput, MergeTask, Rounds};
use frazil_lake::Kind;
use frazil_lake::catalog::NewTable;

use super::fixture::{Change, Shop, TOPIC};
use super::races::Elsewhere;
use crate::{Options, Task, TaskOutput, TaskRunner, merge_with, purge, unpurged};

/// About fifty changes fit in it.
const MEMORY_BYTES: usize = 60_000;
const KEYS: i64 = 600;

/// With so many workers.
struct Throttled(usize);

#[async_trait]
impl TaskRunner for Throttled {
    fn workers(&self) -> usize {
        self.0
    }

    async fn run(&self, _: &Task) -> Result<TaskOutput> {
        Err(Error::unavailable("too many invocations at once"))
    }
}

/// Each batch has keys from all over.
async fn scattered() -> Shop {
    let (shop, all) = (Shop::keyed(0).await, Change::creates(0..KEYS));
    for batch in 0..6 {
        shop.ingest(0, &Vec::from_iter(all.iter().skip(batch).step_by(6).cloned())).await;
    }
    shop
}

async fn merge(shop: &Shop, runner: Option<Elsewhere>) {
    let runner = runner.map(|runner| Arc::new(runner) as _);
    let options = Options { memory_bytes: MEMORY_BYTES, runner, ..Options::default() };
    merge_with(shop.table().await, &options).await.unwrap();
}

async fn plan(shop: &Shop) -> Merge {
    Merge::plan(shop.table().await, MEMORY_BYTES, 4, Rounds::default()).await.unwrap().unwrap()
}

async fn run(merge: &Merge, tasks: Vec<MergeTask>) -> Vec<MergeOutput> {
    let mut outputs = Vec::new();
    for task in tasks {
        outputs.push(merge.run(&task).await.unwrap());
    }
    outputs
}

#[tokio::test(start_paused = true)]
async fn scattered_changes_go_in_one_round_into_files_whose_keys_do_not_overlap() {
    for (workers, losses) in [(1, 0), (4, 0), (4, 1), (4, 7), (4, usize::MAX)] {
        let shop = scattered().await;
        let expected = shop.live().await;
        merge(&shop, Some(Elsewhere::new(&shop, workers, losses))).await;

        let table = shop.table().await;
        assert_eq!((shop.stored().await, table.metadata().snapshots().len()), (expected, 1));
        let (files, id) = (table.files().await.unwrap(), table.column("id").unwrap());
        let mut spans = Vec::from_iter(files.iter().map(|it| it.bounds(id).integers().unwrap()));
        spans.sort_unstable();
        assert_eq!(spans.len(), workers);
        assert!(spans.windows(2).all(|pair| pair[0].1 < pair[1].0), "{spans:?}");
        assert!(shop.lake.objects(Kind::Shuffle).await.unwrap().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_planner_with_no_time_for_its_lost_tasks_commits_a_smaller_round() {
    for (workers, rows, seconds, takes_all) in
        [(64, 3000, 3600, true), (64, 3000, 4, false), (8, 900, 1, true)]
    {
        let (shop, all) = (Shop::keyed(0).await, Change::creates(0..rows));
        for batch in 0..30 {
            shop.ingest(0, &Vec::from_iter(all.iter().skip(batch).step_by(30).cloned())).await;
        }
        let options = Options {
            memory_bytes: MEMORY_BYTES,
            runner: Some(Arc::new(Throttled(workers))),
            deadline: Deadline::after(Duration::from_secs(seconds)),
            ..Options::default()
        };
        let table = merge_with(shop.table().await, &options).await.unwrap();
        assert_eq!(table.metadata().snapshots().len(), 1);
        assert_eq!(shop.stored().await.len() == all.len(), takes_all);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_in_order_of_key_are_taken_as_they_come() {
    let shop = Shop::keyed(0).await;
    for first in (0..KEYS).step_by(50) {
        shop.ingest(0, &Change::creates(first..first + 50)).await;
    }
    let merge = Merge::plan(shop.table().await, MEMORY_BYTES, 1, Rounds::default()).await;
    assert!(merge.unwrap().unwrap().shuffles().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_changelog_is_read_once() {
    let shop = scattered().await;
    let (expected, merge) = (shop.live().await, plan(&shop).await);
    let shuffled = run(&merge, merge.shuffles()).await;
    let files = shop.log().await.files().await.unwrap();
    let paths = Vec::from_iter(files.iter().map(|file| file.path().to_owned()));
    shop.lake.storage().delete(&paths).await.unwrap();

    let outputs = run(&merge, merge.folds(shuffled).unwrap()).await;
    merge.commit(outputs, |_| Ok(())).await.unwrap().unwrap();
    assert_eq!(shop.stored().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_round_that_lacks_the_output_of_a_shuffle_is_refused() {
    let merge = plan(&scattered().await).await;
    let mut shuffled = run(&merge, merge.shuffles()).await;
    shuffled[1] = MergeOutput::default();
    assert_eq!(merge.folds(shuffled).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn values_follow_a_key_change_into_another_range_and_so_does_a_late_one() {
    let shop = scattered().await;
    shop.ingest(0, &Change::move_key(2000, 1, KEYS + 1, "moved")).await;
    merge(&shop, None).await;
    assert_eq!(shop.stored().await[&(KEYS + 1)], ("moved".into(), Some("body 1".into())));

    let late = Change { body: Some("late".into()), ..Change::update(1000, 1, "paid") };
    let others = (2..KEYS).map(|id| Change::update(3000 + id, id, "paid"));
    shop.ingest(1, &Vec::from_iter(others.chain([late]))).await;
    assert!(!plan(&shop).await.shuffles().is_empty());
    merge(&shop, Some(Elsewhere::new(&shop, 4, 0))).await;
    let stored = shop.stored().await;
    assert_eq!(stored[&(KEYS + 1)], ("moved".into(), Some("late".into())));
    assert_eq!((stored.len(), &stored[&7]), (600, &("paid".into(), Some("body 7".into()))));
}

#[tokio::test(start_paused = true)]
async fn a_key_with_more_changes_than_fit_is_merged_among_the_others() {
    let shop = scattered().await;
    let updates = (0..400).map(|number| Change::update(1000 + number, 300, &number.to_string()));
    shop.ingest(0, &Vec::from_iter(updates)).await;
    let expected = shop.live().await;
    merge(&shop, None).await;
    assert_eq!(expected[&300], ("399".into(), Some("body 300".into())));
    assert_eq!(shop.stored().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_round_that_lacks_a_task_or_has_a_damaged_piece_commits_nothing() {
    let shop = scattered().await;
    let merge = plan(&shop).await;
    let folds = merge.folds(run(&merge, merge.shuffles()).await).unwrap();
    assert!(merge.commit(run(&merge, folds[1..].to_vec()).await, |_| Ok(())).await.is_err());

    let uri = shop.lake.objects(Kind::Shuffle).await.unwrap().remove(0).info.uri;
    let mut content = shop.lake.storage().get_existing(&uri).await.unwrap().to_vec();
    *content.last_mut().unwrap() ^= 1;
    shop.lake.storage().put(&uri, content.into()).await.unwrap();
    assert!(merge.run(&folds[3]).await.is_err());
    assert!(shop.table().await.snapshot().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_erasure_leaves_no_shuffled_change() {
    let shop = scattered().await;
    let merge = plan(&shop).await;
    let folds = merge.folds(run(&merge, merge.shuffles()).await).unwrap();
    assert!(!shop.lake.objects(Kind::Shuffle).await.unwrap().is_empty());

    purge(&shop.table().await, false).await.unwrap();
    assert!(shop.lake.objects(Kind::Shuffle).await.unwrap().is_empty());
    assert_eq!(merge.run(&folds[0]).await.unwrap_err().kind(), ErrorKind::Unavailable);

    // A task that was slow writes after the erasure.
    let known = unpurged(&shop.table().await).await.unwrap().len();
    merge.run(&merge.shuffles()[0]).await.unwrap();
    assert!(unpurged(&shop.table().await).await.unwrap().len() > known);
    shop.force().await;
    assert!(shop.lake.objects(Kind::Shuffle).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn tasks_elsewhere_merge_up_to_a_cut_that_is_behind_the_changelog() {
    for (changes, cuts) in [(150, [100, 140]), (KEYS, [300, 590])] {
        let with_cuts =
            |it: &mut NewTable| drop(it.properties.insert(Cut::PROPERTY.into(), "db".into()));
        let shop = Shop::keyed_with(0, with_cuts).await;
        for first in (0..changes).step_by(50) {
            shop.ingest(0, &Change::creates(first..first + 50)).await;
        }
        for next in cuts {
            let cut = Cut { offsets: [(TOPIC.to_owned(), Offset(next))].into() };
            shop.lake
                .store(&format!("{}{next}", Cut::folder(&shop.lake, "db")), &cut)
                .await
                .unwrap();
            merge(&shop, Some(Elsewhere::new(&shop, 3, 0))).await;
            assert_eq!(Vec::from_iter(shop.stored().await.into_keys()), Vec::from_iter(0..next));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_every_key_is_not_copied_for_each_shard() {
    let shuffled_bytes = async |changes: Vec<Change>| {
        let shop = scattered().await;
        merge(&shop, None).await;
        for batch in changes.chunks(200) {
            shop.ingest(0, batch).await;
        }
        let (expected, round) = (shop.live().await, plan(&shop).await);
        let folds = round.folds(run(&round, round.shuffles()).await).unwrap();
        let objects = shop.lake.objects(Kind::Shuffle).await.unwrap();
        round.commit(run(&round, folds).await, |_| Ok(())).await.unwrap().unwrap();
        assert_eq!(shop.stored().await, expected);
        objects.iter().map(|object| object.info.size).sum::<u64>()
    };
    let moves = (0..KEYS).flat_map(|id| Change::move_key(1000 + 2 * id, id, id + KEYS, "moved"));
    let moves = Vec::from_iter(moves);
    let plain = moves.iter().map(|it| Change { other_key: None, ..it.clone() }).collect();
    assert!(shuffled_bytes(moves).await < 3 * shuffled_bytes(plain).await);
}
