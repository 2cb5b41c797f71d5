mod pulls;
mod stored_lakes;

use std::time::Duration;

use crate::seeds::{on_virtual_clock, play, play_many};
use crate::writers;

/// Any change to the product changes every history. So past the fixed seeds it goes on until each
/// rare branch has run, where a fixed list would fail by chance.
#[test]
fn no_seed_breaks_a_guarantee_and_every_rare_branch_runs() {
    const FIXED: u64 = 12;
    let tally = play_many(0..400, 2, |tally| {
        let is_enough = tally.seeds >= FIXED && tally.branches.never_ran().is_empty();
        is_enough || !tally.violations.is_empty()
    });
    if let Some((seed, violation)) = tally.violations.first() {
        panic!("{violation:#}\nTo see the history, run: scripts/simulate replay {seed}");
    }
    assert_eq!(tally.branches.never_ran(), [""; 0]);
}

#[test]
fn a_seed_replays_the_same_requests_at_the_same_times() {
    let [first, second] = [1, 6].map(|seed| [0; 2].map(|_| play(seed, false).outcome.unwrap()));
    assert_eq!((first[0], second[0]), (first[1], second[1]));
    assert_ne!(first, second);
}

#[test]
fn writers_that_share_a_table_commit_faster_than_its_catalog_swaps() {
    let figures = on_virtual_clock(async || writers::measure(16, Duration::from_secs(3)).await);
    let figures = figures.unwrap();
    assert!(figures.batches_per_second > 10.0 && figures.p99_seconds < 2.0, "{figures:?}");
}
