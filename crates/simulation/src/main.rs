//! Runs the real ingest, compaction, refresh and consumers over a storage and a catalog in memory,
//! under faults that one seed fixes, and checks every commit against a model.
//!
//! docs/guarantees.md says what is injected and what is checked.

mod amending;
mod audit;
mod branches;
mod cloud;
mod consumers;
mod database;
mod dice;
mod entry;
mod history;
mod jobs;
mod model;
mod other_engine;
mod plan;
mod rows;
mod seeds;
mod spread;
mod stored_lake;
mod supervisor;
#[cfg(test)]
mod tests;
mod topic;
mod world;
mod writers;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::seeds::on_virtual_clock;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Plays seeds. Fails on a violation, or if a rare branch never ran.
    Seeds {
        count: u64,
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// Takes only every Nth. From 3 on, every 6th amends rows; from 0 on, it reads PostgreSQL.
        #[arg(long, default_value_t = NonZero::<usize>::MIN)]
        every: NonZero<usize>,
        /// Stops after this many violations.
        #[arg(long, default_value_t = 1)]
        max_violations: usize,
        /// The default is one for each core.
        #[arg(long)]
        threads: Option<usize>,
    },
    /// Plays one seed, and prints every request.
    Replay { seed: u64 },
    /// Measures writers that share a table, and prints a line of JSON for each number of them.
    Writers {
        #[arg(default_values_t = [1, 16, 64], value_parser = clap::value_parser!(i32).range(1..))]
        counts: Vec<i32>,
        /// On the virtual clock.
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
        seconds: u64,
    },
    /// Writes a small lake to a new folder, for later releases to be tested against.
    StoreLake { folder: PathBuf },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Seeds { count, first, every, max_violations, threads } => {
            let threads = threads.unwrap_or(std::thread::available_parallelism()?.get());
            play_seeds((first..).step_by(every.get()).take(count as usize), threads, max_violations)
        }
        Command::Replay { seed } => {
            println!("no violation; fingerprint {:016x}", seeds::play(seed, true).outcome?);
            Ok(())
        }
        Command::Writers { counts, seconds } => counts.into_iter().try_for_each(|writers| {
            let duration = Duration::from_secs(seconds);
            let figures = on_virtual_clock(async || writers::measure(writers, duration).await)?;
            println!("{}", serde_json::to_string(&figures)?);
            Ok(())
        }),
        Command::StoreLake { folder } => {
            on_virtual_clock(async || stored_lake::write(&folder).await)
        }
    }
}

fn play_seeds(
    seeds: impl Iterator<Item = u64> + Send,
    threads: usize,
    max_violations: usize,
) -> Result<()> {
    let started = Instant::now();
    let tally = seeds::play_many(seeds, threads, |tally| {
        if tally.seeds % 500 == 0 {
            eprintln!("{} seeds in {:.0?}", tally.seeds, started.elapsed());
        }
        tally.violations.len() >= max_violations
    });
    for (branch, count) in tally.branches.required() {
        println!("{count:>9}  {branch}");
    }
    for (seed, violation) in &tally.violations {
        println!("violation in seed {seed}: {violation:#}");
    }
    let (violations, never_ran) = (tally.violations.len(), tally.branches.never_ran());
    println!("{} seeds, {violations} violations, {:.0?}", tally.seeds, started.elapsed());
    ensure!(violations == 0, "to see a history, run: scripts/simulate replay SEED");
    ensure!(never_ran.is_empty(), "too few seeds: these never ran: {never_ran:?}");
    Ok(())
}
