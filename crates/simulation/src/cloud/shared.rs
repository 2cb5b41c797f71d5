//! What all processes share: the objects, the catalog, the topic and the clock.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use frazil_base::{Clock, Env};
use frazil_formats::Record;
use frazil_ingest::PartitionOffsets;
use frazil_lake::Lake;
use frazil_lake::catalog::{MemoryPointers, PointerCatalog};
use frazil_lake::storage::MemoryStorage;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::faults::Weather;
use super::postgres::Postgres;
use crate::dice::Dice;

pub const ROOT: &str = "memory://lake";
pub const TOPIC: &str = "t";
/// 2027-01-15T08:00:00Z.
const START_MS: i64 = 1_800_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct VirtualClock {
    pub began: Instant,
    pub skew_ms: i64,
}

impl Clock for VirtualClock {
    fn now_ms(&self) -> i64 {
        START_MS + self.began.elapsed().as_millis() as i64 + self.skew_ms
    }
}

#[derive(Default)]
pub struct KafkaLog {
    /// How often the topic was recreated.
    pub generation: u32,
    pub partitions: Vec<Vec<Record>>,
    pub group_offsets: PartitionOffsets,
}

pub struct Cloud {
    pub dice: Arc<Dice>,
    /// Reaches the lake in no time, with no faults and a true clock.
    pub direct: Lake,
    pub storage: Arc<MemoryStorage>,
    pub pointers: MemoryPointers,
    pub kafka: Mutex<KafkaLog>,
    pub postgres: Mutex<Postgres>,
    pub weather: Mutex<Weather>,
    /// Told of each commit, deletion and move of the group's offsets.
    pub changed: Notify,
    /// The objects deleted since this was last emptied.
    pub deleted: Mutex<Vec<String>>,
    pub(super) clock: VirtualClock,
    /// Suspended processes wait for this.
    pub(super) alarm: Mutex<CancellationToken>,
    history: Mutex<DefaultHasher>,
}

impl Cloud {
    /// Needs a runtime whose clock is paused.
    pub fn new(seed: u64) -> Arc<Self> {
        let clock = VirtualClock { began: Instant::now(), skew_ms: 0 };
        let dice = Arc::new(Dice::new(seed));
        let env = Env::deterministic(Arc::new(clock), dice.clone());
        let storage = Arc::new(MemoryStorage::new(env.clone()));
        let pointers = MemoryPointers::default();
        let catalog = PointerCatalog::over(pointers.clone(), ROOT, storage.clone(), env.clone());
        Arc::new(Self {
            dice,
            direct: Lake::from_parts(ROOT, storage.clone(), Arc::new(catalog), env),
            storage,
            kafka: Mutex::default(),
            postgres: Mutex::default(),
            pointers,
            weather: Mutex::default(),
            changed: Notify::new(),
            deleted: Mutex::default(),
            clock,
            alarm: Mutex::default(),
            history: Mutex::default(),
        })
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    pub fn wake_suspended(&self) {
        std::mem::take(&mut *self.alarm.lock()).cancel();
    }

    /// Also ends the stall of a process that has yet to reach its commit.
    pub fn end_faults(&self) {
        *self.weather.lock() = Weather::default();
        self.alarm.lock().cancel();
    }

    /// A digest of every request so far, with its time and its target.
    pub fn fingerprint(&self) -> u64 {
        self.history.lock().finish()
    }

    pub(super) fn record(&self, request: impl Hash) {
        (self.now_ms(), request).hash(&mut *self.history.lock());
    }
}
