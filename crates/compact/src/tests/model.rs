//! A random database against a map. Its changes arrive through partitions that lag, keys move
//! between partitions, the connector restarts, compaction runs at any point, and retention empties
//! the changelog.
//!
//! `FRAZIL_SEEDS=FIRST..END` runs other seeds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use iceberg::spec::Transform;
use rand::prelude::*;

use super::fixture::{Change, DAY_MS, Rows, Shop, partition_by};
use super::races::Elsewhere;
use crate::{Options, TaskRunner};

const KEYS: i64 = 10;
const STATEMENTS: usize = 60;
/// Holds about a dozen changes, so that merges take several rounds and shards.
const LITTLE_MEMORY: usize = 12_000;
/// Holds about one, so that merges shuffle.
const LEAST_MEMORY: usize = 2_000;

struct Source {
    random: StdRng,
    rows: Rows,
    clock: i64,
    partitions: Vec<VecDeque<Change>>,
    sent: Vec<Change>,
    arrived: Vec<Change>,
    has_tombstones: bool,
    restarts: bool,
}

impl Source {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self {
            partitions: vec![VecDeque::new(); random.random_range(1..4)],
            has_tombstones: random.random(),
            restarts: seed % 2 == 1,
            random,
            rows: Rows::new(),
            clock: 0,
            sent: Vec::new(),
            arrived: Vec::new(),
        }
    }

    fn run(&mut self) {
        for _ in 0..STATEMENTS {
            match self.random.random_range(0..100) {
                0..3 => self.partitions.push(VecDeque::new()),
                3..7 if self.restarts => self.restart(),
                7..9 => {
                    self.rows.clear();
                    self.emit(Change::truncate(self.clock + 1));
                }
                _ => self.change_a_row(),
            }
        }
    }

    fn change_a_row(&mut self) {
        let (at, id, other) = (self.clock + 1, self.any_key(), self.any_key());
        let (status, body) = (format!("status {}", at % 3), format!("body {at}"));
        let Some((_, old_body)) = self.rows.remove(&id) else {
            self.emit(Change::create(at, id, &status, &body));
            self.rows.insert(id, (status, Some(body)));
            return;
        };
        let new_body = self.random.random_bool(0.25).then_some(body);
        let id = match self.random.random_range(0..10) {
            0..2 => return self.emit(Change::delete(at, id)),
            2..6 if other != id && !self.rows.contains_key(&other) => {
                let [departure, arrival] = Change::move_key(at, id, other, &status);
                self.emit(departure);
                self.emit(Change { body: new_body.clone(), ..arrival });
                other
            }
            _ => {
                self.emit(Change { body: new_body.clone(), ..Change::update(at, id, &status) });
                id
            }
        };
        self.rows.insert(id, (status, new_body.or(old_body)));
    }

    fn any_key(&mut self) -> i64 {
        self.random.random_range(0..KEYS)
    }

    fn restart(&mut self) {
        let from = self.sent.len().saturating_sub(self.random.random_range(1..12));
        // A connector goes back to a log position, so never into the middle of a key change.
        let position = self.sent.get(from).and_then(|change| change.log_position);
        for change in self.sent.clone().into_iter().filter(|change| change.log_position >= position)
        {
            self.send(change);
        }
    }

    fn emit(&mut self, change: Change) {
        self.sent.push(change.clone());
        self.send(change);
    }

    fn send(&mut self, change: Change) {
        let partition = change.id.unwrap_or(0) as usize % self.partitions.len();
        let tombstone = Change { log_position: None, ..change.clone() };
        let tombstone = (change.op == "d" && self.has_tombstones).then_some(tombstone);
        for change in [change].into_iter().chain(tombstone) {
            self.clock += 1;
            self.partitions[partition].push_back(Change { version: self.clock, ..change });
        }
    }
}

/// Each key's status by its newest change that has arrived, unless a TRUNCATE came later.
fn statuses_after(arrived: &[Change]) -> BTreeMap<i64, String> {
    let mut in_order = arrived.to_vec();
    in_order.sort_by_key(|change| change.version);
    let mut statuses = BTreeMap::new();
    for Change { id, status, .. } in in_order {
        match (id, status) {
            (Some(id), Some(status)) => drop(statuses.insert(id, status)),
            (Some(id), None) => drop(statuses.remove(&id)),
            (None, _) => statuses.clear(),
        }
    }
    statuses
}

async fn check(seed: u64) {
    let shop = match seed % 3 {
        0 => {
            Shop::keyed_with(seed, |table| partition_by(table, "status", Transform::Identity)).await
        }
        _ => Shop::keyed(seed).await,
    };
    let mut source = Source::new(seed);
    source.run();
    deliver(&mut source, &shop, seed).await;
    if seed % 4 >= 2 {
        shop.wait(9 * DAY_MS);
        shop.compact().await;
        assert!(shop.log().await.files().await.unwrap().is_empty(), "seed {seed}");
        source.run();
        deliver(&mut source, &shop, seed).await;
    }
}

async fn deliver(source: &mut Source, shop: &Shop, seed: u64) {
    let Source { random, rows, partitions, arrived, restarts, .. } = source;
    loop {
        let unfinished = (0..partitions.len()).filter(|index| !partitions[*index].is_empty());
        let Some(partition) = unfinished.choose(random) else { break };
        let count = random.random_range(1..14).min(partitions[partition].len());
        let batch: Vec<_> = partitions[partition].drain(..count).collect();
        shop.ingest(partition as i32, &batch).await;
        arrived.extend(batch);
        if random.random_bool(0.5) {
            continue;
        }

        let memory_bytes = if random.random_bool(0.25) { LITTLE_MEMORY } else { 1 << 30 };
        let live = shop.live_within(memory_bytes).await;
        if !*restarts {
            let statuses = live.iter().map(|(id, (status, _))| (*id, status.clone()));
            assert_eq!(BTreeMap::from_iter(statuses), statuses_after(arrived), "seed {seed}");
        }
        assert_eq!(shop.current_versions(memory_bytes).await, live, "seed {seed}: the versions");
        let mut of_one_status = live.clone();
        of_one_status.retain(|_, (status, _)| status == "status 0");
        assert_eq!(shop.live_with_status("status 0").await, of_one_status, "seed {seed}: pruned");
        let mut of_even_id = live.clone();
        of_even_id.retain(|id, _| id % 2 == 0);
        assert_eq!(shop.live_with_even_id().await, of_even_id, "seed {seed}: by key");

        let runner = random
            .random_bool(0.5)
            .then(|| Arc::new(Elsewhere::new(shop, 3, 0)) as Arc<dyn TaskRunner>);
        let force = random.random_bool(0.2);
        let memory_bytes = if random.random_bool(0.3) { LEAST_MEMORY } else { memory_bytes };
        shop.compact_with(&Options { force, memory_bytes, runner, ..Options::default() }).await;
        assert_eq!(shop.stored().await, live, "seed {seed}: the merge and the live view differ");
    }
    assert_eq!(shop.live().await, *rows, "seed {seed}: the live view");
    let report = shop.compact().await;
    assert_eq!(shop.stored().await, *rows, "seed {seed}: the table");
    assert_eq!(report.tables[0].notes, [""; 0], "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn any_delivery_with_compaction_at_any_point_ends_equal_to_the_source() {
    let seeds = std::env::var("FRAZIL_SEEDS").unwrap_or_else(|_| "0..8".to_owned());
    let (first, end) = seeds.split_once("..").expect("FRAZIL_SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check(seed).await;
    }
}
