//! Plays seeds, each on a runtime of its own whose clock moves only when every task waits.

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::LocalSet;

use crate::branches::{self, Branches};
use crate::jobs::Fleet;
use crate::world::World;
use crate::{amending, database, history};

/// The steps' futures are large in a debug build.
const STACK_BYTES: usize = 64 << 20;
/// One history in so many reads PostgreSQL, and another has its rows amended.
const DATABASE_EVERY: u64 = 6;

pub struct Played {
    /// A digest of every request, or the violation.
    pub outcome: Result<u64>,
    pub branches: Branches,
}

#[derive(Default)]
pub struct Tally {
    pub seeds: u64,
    pub branches: Branches,
    pub violations: Vec<(u64, anyhow::Error)>,
}

pub fn on_virtual_clock<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let run = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime starts");
        LocalSet::new().block_on(&runtime, work())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        let outcome = thread.expect("a thread starts").join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn play(seed: u64, prints: bool) -> Played {
    let history = async || {
        if seed.is_multiple_of(DATABASE_EVERY) {
            return database::play(seed).await;
        }
        if seed % DATABASE_EVERY == DATABASE_EVERY / 2 {
            return amending::play(seed).await;
        }
        let world = Fleet::new(World::new(seed)?);
        tracing::trace!(plan = ?world.plan);
        history::play(&world).await.map(|()| world.cloud.fingerprint())
    };
    let (outcome, branches) = on_virtual_clock(async || branches::count(prints, history()).await);
    Played { outcome, branches }
}

/// Takes no further seed once `is_enough` says so.
pub fn play_many(
    seeds: impl Iterator<Item = u64> + Send,
    threads: usize,
    is_enough: impl Fn(&Tally) -> bool + Sync,
) -> Tally {
    let (seeds, tally) = (Mutex::new(Some(seeds)), Mutex::new(Tally::default()));
    let next = || seeds.lock().as_mut()?.next();
    let work = || {
        while let Some(seed) = next() {
            let Played { outcome, branches } = play(seed, false);
            let mut tally = tally.lock();
            tally.seeds += 1;
            tally.branches.add(branches);
            tally.violations.extend(outcome.err().map(|violation| (seed, violation)));
            if is_enough(&tally) {
                *seeds.lock() = None;
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner()
}
