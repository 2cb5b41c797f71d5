//! How many changes one round of merging takes, and how they are divided among its tasks.

use std::ops::Range;

use frazil_base::Result;
use frazil_lake::{Appended, ScanFile, Table};

use crate::passes::{budget_for, changes_that_fit};
use crate::pin::Pin;
use crate::rows::Projection;

/// With fewer shards, each reads all the changes for less than it costs to shuffle them.
const WORTH_SHUFFLING: u64 = 4;
const MOST_SHARDS_A_WORKER: usize = 32;
/// A worker's shards times its memory, so that a round ends well within a function's time.
const MOST_BYTES_A_WORKER: usize = 32 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rounds {
    /// Each takes as many changes as its workers can finish soon.
    #[default]
    AsTheyFit,
    /// It takes all, in as many passes as that needs, so that readers see no part of them.
    One,
}

pub(crate) struct Division {
    pub part: Appended,
    pub shards: u64,
    pub is_shuffled: bool,
}

impl Division {
    pub async fn of(
        pin: &Pin,
        projection: &Projection,
        memory_bytes: usize,
        workers: usize,
        rounds: Rounds,
    ) -> Result<Self> {
        let (all, budget) = (&pin.unmerged, budget_for(memory_bytes));
        let fit = changes_that_fit(&pin.changelog, &all.files, projection, budget).await?;
        let takes_all = pin.is_rebuilt || rounds == Rounds::One;
        // Wide rows have so few keys that reading those again costs nothing.
        let may_shuffle = all.estimated_rows().div_ceil(fit) >= WORTH_SHUFFLING
            && !all.files.iter().any(ScanFile::has_wide_rows)
            && (workers > 1 || takes_all || is_scattered(&pin.changelog, &pin.key[0], all, fit));
        let alone = most_shards_alone(memory_bytes);
        let most_shards = workers.max(if may_shuffle { alone } else { 1 }).max(1) as u64;

        let most = if takes_all { u64::MAX } else { fit.saturating_mul(most_shards) };
        let mut part = all.first(most).await?;
        if part.end().offsets == all.end().offsets {
            // A cut after the last batch is no cut, and the position must say that it caught up.
            part = all.clone();
        }
        let shards = part.estimated_rows().div_ceil(fit).clamp(1, most_shards);
        let is_shuffled = may_shuffle && shards >= WORTH_SHUFFLING;
        // A task with several holds two at a time.
        let shards = if is_shuffled && shards > workers as u64 { 2 * shards } else { shards };
        Ok(Self { part, shards, is_shuffled })
    }
}

pub(crate) fn most_shards_alone(memory_bytes: usize) -> usize {
    (MOST_BYTES_A_WORKER / memory_bytes.max(1)).clamp(1, MOST_SHARDS_A_WORKER)
}

/// Whether most changes lie among the keys of the first `fit`. If not, they come about in order of
/// key, and rounds that take them as they come have a range of keys each.
fn is_scattered(changelog: &Table, key: &str, changes: &Appended, fit: u64) -> bool {
    let span = |file: &ScanFile| {
        let bounds = file.bounds(changelog.column(key).ok()?);
        bounds.lower.zip(bounds.upper)
    };
    let mut spans = Vec::from_iter(changes.files.iter().map(|file| (span(file), file.rows())));
    let total: u64 = spans.iter().map(|(_, rows)| rows).sum();
    let mut taken = 0;
    let is_first = |(_, rows): &&(_, u64)| {
        let before = taken;
        taken += rows;
        before < fit
    };
    let count = spans.iter().take_while(is_first).count();
    let later = spans.split_off(count);
    let is_apart = |one: &Option<_>, other: &Option<_>| {
        one.as_ref().zip(other.as_ref()).is_some_and(|((a, b), (c, d))| b < c || d < a)
    };
    let apart = later.iter().filter(|(it, _)| spans.iter().all(|(first, _)| is_apart(it, first)));
    apart.map(|(_, rows)| rows).sum::<u64>() * 2 < total
}

/// Cuts a list into at most `count` runs of about equal weight.
pub(crate) fn even_runs(weights: &[u64], count: usize) -> Vec<Range<usize>> {
    let (total, mut runs) = (weights.iter().sum::<u64>().max(1), Vec::<Range<usize>>::new());
    let (mut before, mut last_place) = (0, None);
    for (index, weight) in weights.iter().enumerate() {
        let place = (before * count as u64 / total).min(count as u64 - 1);
        match runs.last_mut().filter(|_| last_place == Some(place)) {
            Some(run) => run.end += 1,
            None => runs.push(index..index + 1),
        }
        (before, last_place) = (before + weight, Some(place));
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_a_list_in_order_and_are_never_too_many() {
        assert_eq!(even_runs(&[1; 7], 3), [0..3, 3..5, 5..7]);
        assert_eq!(even_runs(&[90, 5, 5, 0], 4), [0..1, 1..4]);
        assert_eq!(even_runs(&[1, 1], 8), [0..1, 1..2]);
        assert!(even_runs(&[], 2).is_empty());
    }
}
