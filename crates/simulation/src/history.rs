//! One history: a few episodes under faults, and then calm, in which everything must settle.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use frazil_keyed::merged_cursor;
use tokio::time::sleep;
use tracing::debug;

use crate::entry::{Entry, Kind};
use crate::jobs::{Fleet, Job, rewind_trigger};
use crate::other_engine;
use crate::plan::{GRACE_MS, MAX_SKEW_MS, Upset, chained, sink};
use crate::topic::Topic;
use crate::world::World;

const EPISODES: usize = 5;
/// Longer than any request can be on its way.
const LULL: Duration = Duration::from_secs(60);
const PAST_GRACE: Duration = Duration::from_millis((GRACE_MS + 3 * MAX_SKEW_MS) as u64);
const DAY: Duration = Duration::from_hours(24);

pub async fn play(world: &Rc<Fleet>) -> Result<()> {
    let script = async {
        rush(world).await?;
        for _ in 1..EPISODES {
            episode(world).await?;
        }
        drain(world).await.context("after the faults had stopped")?;
        clean_up(world).await.context("in the last cleanup")
    };
    match world.tasks.run(script, world.world.clone().audit_each_change()).await {
        Err(error) if format!("{error:#}").contains("so late that changelog.retention") => {
            check_truncate_came_too_late(world).await.context(error)
        }
        outcome => outcome,
    }
}

/// The remedy is a new table, so the history ends there, if the error is right about the cause.
async fn check_truncate_came_too_late(world: &World) -> Result<()> {
    let lake = &world.cloud.direct;
    let merged = merged_cursor(&lake.existing_table(&sink()).await?).offsets;
    let (log, topic) = (lake.existing_table(&world.plan.log()).await?, world.topic.borrow());
    let is_unmerged_truncate = |it: &&Entry| it.kind == Kind::Truncate && !it.is_below(&merged);
    let mut later = topic.entries.iter().skip_while(|it| !is_unmerged_truncate(it)).skip(1);
    ensure!(later.any(|it| it.is_below(&log.position().floor)), "a false alarm");
    Ok(())
}

async fn episode(world: &Rc<Fleet>) -> Result<()> {
    let dice = world.dice();
    for table in world.tables().await? {
        table.set_properties(world.plan.properties()).await?;
        drop(world.audited().await?);
    }
    sleep(dice.pick(&[Duration::ZERO, Duration::ZERO, PAST_GRACE, DAY])).await;
    match dice.index(8) {
        0 => return long_suspension(world).await,
        1 | 2 if world.plan.intake.has_topic() && !world.awaits_reset() => {
            debug!("a partition was added");
            world.change_topic(|topic| topic.add_partition(world.plan.moves_keys()));
        }
        3 | 4 if world.plan.upset == Upset::RecreatedTopic && !world.awaits_reset() => {
            launch(world, Job::Ingest { takes_all: true }, Duration::ZERO);
            sleep(LULL).await;
            world.change_topic(Topic::recreate);
        }
        _ => {}
    }
    rush(world).await
}

fn launch(world: &Rc<Fleet>, job: Job, delay: Duration) {
    let shared = world.clone();
    world.tasks.start(async move {
        sleep(delay).await;
        shared.hire().run(&shared, job).await
    });
}

async fn produce(world: &World) -> Result<()> {
    let mut times_ms = Vec::new();
    for _ in 0..world.dice().between(4..=12) {
        sleep(world.dice().millis(1..=5)).await;
        times_ms.push(world.cloud.now_ms());
    }
    world.produce(&times_ms).await?;
    sleep(Duration::from_millis(1)).await;
    Ok(())
}

/// Everything at once, within a second or two.
async fn rush(world: &Rc<Fleet>) -> Result<()> {
    let (dice, plan) = (world.dice(), &world.plan);
    produce(world).await?;
    let mut jobs = vec![Job::Ingest { takes_all: false }; 3 + dice.index(3)];
    let tables = world.tables().await?;
    for _ in 0..dice.index(3) {
        let is_any = !tables.is_empty() && dice.one_in(4);
        let table = if is_any { dice.pick(&tables).name().clone() } else { sink() };
        jobs.push(Job::Compact { table, force: dice.one_in(2) });
    }
    jobs.extend(vec![Job::Refresh; if plan.has_view { dice.pick(&[0, 1, 1, 2]) } else { 0 }]);
    jobs.extend(vec![Job::Chain; if plan.has_chain { dice.index(4) } else { 0 }]);
    jobs.extend((0..world.subscribers.len()).filter(|_| !dice.one_in(3)).map(Job::Consume));
    if dice.one_in(if plan.is_keyed { 4 } else { 2 }) {
        jobs.extend(vec![Job::Replay; 1 + dice.index(2)]);
    }
    let spread_ms = dice.pick(&[100, 800, 2_000]);
    for job in jobs {
        launch(world, job, dice.millis(0..=spread_ms));
    }
    sleep(dice.millis(0..=1_000)).await;
    if dice.one_in(2) {
        world.cloud.wake_suspended();
    }
    for _ in 0..2 {
        sleep(dice.millis(1..=1_500)).await;
        interfere(world).await?;
    }
    sleep(LULL).await;
    Ok(())
}

async fn interfere(world: &World) -> Result<()> {
    let (dice, tables) = (world.dice(), world.tables().await?);
    if tables.is_empty() {
        return Ok(());
    }
    let table = dice.pick(&tables);
    // A chained table keeps what it read of a source that was rolled back.
    let may_roll_back = world.plan.upset == Upset::Rollbacks
        && (!world.plan.has_chain || *table.name() == chained());
    match dice.index(6) {
        0 | 1 if may_roll_back => other_engine::roll_back(world, &table).await,
        2 if world.plan.has_other_engine => other_engine::rewrite(world, &table).await,
        3 if world.plan.has_other_engine => {
            if may_roll_back && dice.one_in(2) {
                other_engine::roll_back(world, &table).await?;
            }
            for _ in 0..dice.between(1..=2) {
                other_engine::rewrite(world, &table.reload().await?).await?;
            }
            other_engine::expire(world, &table.reload().await?).await
        }
        _ => Ok(()),
    }
}

/// A lone writer stands still at its commit, while cleanup has time to delete its files.
async fn long_suspension(world: &Rc<Fleet>) -> Result<()> {
    let compact = |force| Job::Compact { table: sink(), force };
    launch(world, compact(true), Duration::ZERO);
    sleep(LULL).await;
    produce(world).await?;
    let (shared, worker) = (world.clone(), world.hire().stalling_at_its_commit());
    world.tasks.start(async move { worker.run(&shared, Job::Ingest { takes_all: true }).await });
    for _ in 0..2 {
        sleep(PAST_GRACE).await;
        launch(world, compact(false), Duration::ZERO);
    }
    sleep(LULL).await;
    world.cloud.wake_suspended();
    sleep(LULL).await;
    Ok(())
}

async fn perform(world: &Fleet, job: Job) -> Result<()> {
    world.hire().run(world, job).await
}

async fn drain(world: &Fleet) -> Result<()> {
    world.cloud.end_faults();
    world.tasks.all_done().await?;
    sleep(LULL).await;
    world.is_calm.set(true);

    if world.topic.borrow().rollbacks > 0 {
        rewind_trigger(world).await?;
    }
    if world.awaits_reset() {
        // A pull finds out by reading, so it needs something to read.
        produce(world).await?;
        perform(world, Job::Ingest { takes_all: true }).await?;
    }
    perform(world, Job::Ingest { takes_all: true }).await?;
    ensure!(world.topic.borrow().is_drained(), "one run did not take the backlog");
    perform(world, Job::Compact { table: sink(), force: false }).await?;
    if world.plan.has_chain {
        perform(world, Job::Chain).await?;
    }
    if world.plan.has_view {
        perform(world, Job::Refresh).await?;
    }
    for index in 0..world.subscribers.len() {
        perform(world, Job::Consume(index)).await?;
    }
    world.audited().await?.check_drained(world)
}

/// Once every age limit has passed, compaction must leave only what the tables need.
async fn clean_up(world: &Fleet) -> Result<()> {
    const MAX_RUNS: usize = 6;
    sleep(8 * DAY).await;
    let (mut strays, mut tables) = (Vec::new(), world.tables().await?);
    tables.retain(|table| table.kind() != frazil_lake::TableKind::Changelog);
    for _ in 0..MAX_RUNS {
        for table in &tables {
            perform(world, Job::Compact { table: table.name().clone(), force: false }).await?;
        }
        strays = world.audited().await?.stray_files(world).await?;
        if strays.is_empty() {
            return Ok(());
        }
        sleep(PAST_GRACE).await;
    }
    bail!("stray files remain: {strays:?}")
}
