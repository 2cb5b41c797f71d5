use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use frazil_base::{Error, Offset, Result};
use frazil_definitions::{Definitions, Job, RunReport, TableRef};
use frazil_keyed::Merge;
use frazil_lake::catalog::CommitOutcome;
use frazil_lake::{Advance, Alteration, Batch, Lake, PartitionPosition};
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, Transform};
use tokio::time::timeout;

use super::fixture::{Change, Rows, Shop, TOPIC, partition_by};
use crate::report::TableReport;
use crate::{
    Options, PackTask, Task, TaskOutput, TaskRunner, compact_and_record, due, merge_all, pack,
};

/// Runs tasks as another process would: from JSON, and back to JSON.
pub struct Elsewhere {
    lake: Lake,
    workers: usize,
    /// The answers to this many tasks are lost.
    losses: usize,
    calls: AtomicUsize,
}

impl Elsewhere {
    pub fn new(shop: &Shop, workers: usize, losses: usize) -> Self {
        Self { lake: shop.lake.clone(), workers, losses, calls: AtomicUsize::new(0) }
    }
}

#[async_trait]
impl TaskRunner for Elsewhere {
    fn workers(&self) -> usize {
        self.workers
    }

    async fn run(&self, task: &Task) -> Result<TaskOutput> {
        let task: Task = serde_json::from_str(&serde_json::to_string(task).unwrap()).unwrap();
        let answer = serde_json::to_string(&task.run(&self.lake).await?).unwrap();
        match self.calls.fetch_add(1, Ordering::Relaxed) < self.losses {
            true => Err(Error::unavailable("the invocation timed out")),
            false => Ok(serde_json::from_str(&answer).unwrap()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_spread_merge_commits_once_however_many_of_its_tasks_are_lost() {
    for losses in [0, 1, usize::MAX] {
        let shop = Shop::keyed(0).await;
        shop.ingest(0, &Change::creates(0..200)).await;
        let runner = Arc::new(Elsewhere::new(&shop, 4, losses));
        let options =
            Options { memory_bytes: 60_000, runner: Some(runner.clone()), ..Options::default() };
        shop.compact_with(&options).await;
        assert_eq!(shop.stored().await.len(), 200);
        assert_eq!(shop.table().await.metadata().snapshots().len(), 1);
        assert_eq!(runner.calls.load(Ordering::Relaxed), 3 + losses.min(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spread_merge_goes_on_after_a_rollback_has_undone_a_merged_replay() {
    let (shop, mut snapshots) = (Shop::keyed(0).await, Vec::new());
    shop.ingest(0, &Change::creates(0..3)).await;
    for next in [3, 7] {
        let (log, source) = (shop.log().await, format!("{TOPIC}~replay"));
        let from = log.position().partition(&source, 0).cloned();
        let to = PartitionPosition { next: Offset(next), ..Default::default() };
        let advances = vec![Advance { source, partition: 0, from, to }];
        log.append(&Batch { advances, ..Batch::default() }).await.unwrap();
        snapshots.push(shop.log().await.snapshot().unwrap().snapshot_id());
    }
    merge_all(shop.table().await).await.unwrap();

    let reference =
        SnapshotReference::new(snapshots[0], SnapshotRetention::branch(None, None, None));
    let roll_back = TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference };
    let catalog = shop.lake.catalog();
    let log = catalog.load_table(shop.log().await.name()).await.unwrap().unwrap();
    let outcome = catalog.commit(&log, Vec::new(), vec![roll_back]).await;
    assert!(matches!(outcome, CommitOutcome::Committed(_)));

    shop.ingest(0, &Change::creates(3..200)).await;
    let runner = Some(Arc::new(Elsewhere::new(&shop, 4, 0)) as _);
    shop.compact_with(&Options { memory_bytes: 60_000, runner, ..Options::default() }).await;
    assert_eq!(shop.stored().await.len(), 200);
}

#[tokio::test(start_paused = true)]
async fn spread_packing_keeps_the_rows_however_many_of_its_tasks_are_lost() {
    for losses in [0, 1, usize::MAX] {
        let shop = Shop::appended(|table| partition_by(table, "status", Transform::Identity)).await;
        for first in [0, 4] {
            let statuses = (first..).zip(["new", "paid", "sent", "lost"]);
            let changes = statuses.map(|(id, status)| Change::create(1, id, status, "a"));
            shop.ingest(0, &Vec::from_iter(changes)).await;
        }
        let (before, runner) = (shop.stored().await, Arc::new(Elsewhere::new(&shop, 4, losses)));
        let spread =
            Options { memory_bytes: 1, runner: Some(runner.clone()), ..Options::default() };
        shop.compact_with(&Options { force: true, ..spread }).await;
        let files = shop.table().await.files().await.unwrap();
        assert_eq!((files.len(), shop.stored().await), (4, before));
        assert_eq!(runner.calls.load(Ordering::Relaxed), 3 + losses.min(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_of_packing_does_not_read_a_file_that_has_lost_rows_since() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..20)).await;
    shop.compact().await;
    let planned = shop.table().await;
    let task = Task::Pack(PackTask::new(&planned, &planned.files().await.unwrap(), 1 << 26));
    assert!(matches!(task.run(&shop.lake).await.unwrap(), TaskOutput::Pack(_)));
    shop.ingest(0, &[Change::delete(50, 3)]).await;
    shop.compact().await;
    assert!(matches!(task.run(&shop.lake).await.unwrap(), TaskOutput::Superseded));
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_lacks_the_output_of_a_task_is_refused() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..100)).await;
    let merge =
        Merge::plan(shop.table().await, 60_000, 2, Default::default()).await.unwrap().unwrap();
    let first = merge.run(&merge.folds(Vec::new()).unwrap()[0]).await.unwrap();
    assert!(merge.commit(vec![first], |_| Ok(())).await.is_err());
    assert!(shop.table().await.snapshot().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_merge_does_not_commit_deletes_into_a_file_that_was_rewritten_meanwhile() {
    let shop = Shop::keyed(0).await;
    for ids in [0..5, 5..10] {
        shop.ingest(0, &Change::creates(ids)).await;
        shop.compact().await;
    }
    shop.ingest(0, &[Change::delete(20, 1)]).await;
    let merge =
        Merge::plan(shop.table().await, 1 << 30, 1, Default::default()).await.unwrap().unwrap();
    let output = merge.run(&merge.folds(Vec::new()).unwrap()[0]).await.unwrap();
    let force = Options { force: true, ..Options::default() };
    pack::run(shop.table().await, None, &force, &mut TableReport::default()).await.unwrap();

    assert!(merge.commit(vec![output], |_| Ok(())).await.unwrap().is_none());
    shop.compact().await;
    assert_eq!(shop.stored().await.len(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_does_not_bring_back_a_row_that_was_deleted_meanwhile() {
    let shop = Shop::keyed(0).await;
    for ids in [0..5, 5..10] {
        shop.ingest(0, &Change::creates(ids)).await;
        shop.compact().await;
    }
    let stale = shop.table().await;
    shop.ingest(0, &[Change::delete(20, 1)]).await;
    shop.compact().await;

    let (force, mut report) =
        (Options { force: true, ..Options::default() }, TableReport::default());
    pack::run(stale, None, &force, &mut report).await.unwrap();
    assert_eq!((report.rewritten_files, shop.stored().await.len()), (0, 9));
}

#[tokio::test(start_paused = true)]
async fn two_compactions_beside_steady_ingest_both_commit_and_leave_exact_rows() {
    const BATCHES: i64 = 30;
    let shop = Shop::keyed(1).await;
    let (mut expected, is_ingesting) = (Rows::new(), std::cell::Cell::new(true));
    let ingest = async {
        for at in 1..=BATCHES {
            let (id, body) = (at % 7, format!("body {at}"));
            shop.ingest(0, &[Change::create(at, id, "new", &body)]).await;
            expected.insert(id, ("new".to_owned(), Some(body)));
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        is_ingesting.set(false);
    };
    let compactions = async || {
        let (mut merged, mut packed) = (0, 0);
        while is_ingesting.get() {
            let report = shop.force().await;
            merged += report.merged_changes();
            packed += report.tables[1].rewritten_files;
        }
        (merged, packed)
    };
    let ((), first, second) = tokio::join!(ingest, compactions(), compactions());
    let rest = shop.compact().await.merged_changes();

    assert!(first.0 > 0 && second.0 > 0 && first.1 + second.1 > 0, "{first:?} {second:?}");
    assert_eq!(first.0 + second.0 + rest, BATCHES as u64, "a change was merged twice, or never");
    assert_eq!(shop.stored().await, expected);
    let logged: u64 = shop.log().await.files().await.unwrap().iter().map(|file| file.rows()).sum();
    assert_eq!(logged, BATCHES as u64);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_run_records_its_outcome_for_status() {
    let shop = Shop::keyed(0).await;
    shop.ingest(0, &Change::creates(0..3)).await;
    let (lake, table) = (shop.lake.clone(), TableRef { catalog: None, name: shop.name.clone() });
    let job = Job::Compact(table.clone());
    let run = tokio::spawn(async move {
        assert!(due(&lake.existing_table(&table.name).await?).await?.is_some());
        let definitions = Definitions::load(&lake).await?;
        compact_and_record(&lake, &definitions, &table, &Options::default()).await
    });
    assert_eq!(run.await.unwrap().unwrap().merged_changes(), 3);
    assert!(RunReport::load(&shop.lake, &job).await.unwrap().last_success_ms.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_slept_through_the_life_of_a_column_does_not_bring_it_back() {
    let column = Field::new("brief", DataType::Int64, true);
    let adding = Alteration { columns: vec![column].into(), ..Alteration::default() };
    let dropping = Alteration { dropped: ["brief".to_owned()].into(), ..Alteration::default() };
    for asleep_after_ms in (0..400).step_by(10) {
        let shop = Shop::keyed(0).await;
        shop.ingest(0, &Change::creates(0..3)).await;
        shop.log().await.alter(|_| Ok(adding.clone())).await.unwrap();
        let mut planning =
            Box::pin(Merge::plan(shop.table().await, 1 << 30, 1, Default::default()));
        let early = timeout(Duration::from_millis(asleep_after_ms), &mut planning).await;

        shop.table().await.alter(|_| Ok(adding.clone())).await.unwrap();
        shop.log().await.alter(|_| Ok(dropping.clone())).await.unwrap();
        shop.table().await.alter(|_| Ok(dropping.clone())).await.unwrap();
        if early.is_err() {
            planning.await.unwrap();
        }
        assert!(shop.table().await.column("brief").is_err(), "after {asleep_after_ms} ms");
    }
}
