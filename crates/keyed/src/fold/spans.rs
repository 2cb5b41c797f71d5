//! Every version of a row, with the span of time in which it was the row.
//!
//! The row at a time is the key's highest version whose own time is not after it. So the spans of
//! one key never overlap, even where clocks stepped back.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::Version;
use frazil_lake::KeyId;

use super::decide::{Patches, Traced, trace};
use super::history::{Event, Gaps, History, Op, Origin};

pub(crate) struct Span<'a> {
    pub key: KeyId,
    pub base: &'a Event,
    pub patches: Patches<'a>,
    /// It begins at the time of `base`.
    pub until_us: Option<i64>,
}

/// Histories of keys, cut at each TRUNCATE. A merge never sees across one, so each part is folded
/// as a key of its own.
pub(crate) struct Lives {
    history: History,
    /// For each part: its key, and the time of the TRUNCATE that ended it.
    parts: Vec<(KeyId, Option<i64>)>,
}

impl Lives {
    /// Each event comes with the time of the first TRUNCATE that removed it.
    pub fn new(keys: usize, events: Vec<(Event, Option<i64>)>) -> Self {
        let mut parts = Vec::from_iter((0..keys as KeyId).map(|key| (key, None)));
        let mut numbers = BTreeMap::new();
        let renumbered = events.into_iter().map(|(mut event, end)| {
            let mut part_of = |key: KeyId| {
                *numbers.entry((key, end)).or_insert_with(|| {
                    parts.push((key, end));
                    parts.len() as KeyId - 1
                })
            };
            if end.is_some() {
                event.key = part_of(event.key);
                if let Some(other) = event.other_key() {
                    let (unchanged, other_key) = (event.unchanged().to_vec(), Some(part_of(other)));
                    event.gaps = Some(Arc::new(Gaps { unchanged, other_key }));
                }
            }
            event
        });
        let events = renumbered.collect();
        Self { history: History::new(parts.len(), events), parts }
    }

    /// Of the keys that `wanted` accepts. Retention has dropped some changes at or below `horizon`.
    pub fn spans(&self, wanted: impl Fn(KeyId) -> bool, horizon: Version) -> Vec<Span<'_>> {
        let (mut spans, mut events, mut traced) = (Vec::<Span>::new(), Vec::new(), Traced::new());
        for (part, &(key, truncated)) in (0..).zip(&self.parts).filter(|(_, it)| wanted(it.0)) {
            self.history.of(part, &mut events);
            if truncated.is_none() && !events.iter().any(|event| event.origin == Origin::Row) {
                // These were merged and left no row, so they lost to a delete that is forgotten.
                while events
                    .pop_if(|it| it.origin == Origin::Merged && it.op != Op::Delete)
                    .is_some()
                {}
            }
            let (first, mut end) = (spans.len(), 0);
            for copies in events.chunk_by(|a, b| a.version == b.version) {
                end += copies.len();
                let row = copies.last().copied().filter(|last| last.is_row());
                let change = copies.iter().copied().rfind(|event| !event.is_row());
                let Some(base) = change.or(row.filter(|row| row.origin == Origin::Row)) else {
                    continue;
                };
                let found_before = copies.iter().copied().find(|it| it.origin == Origin::FormerRow);
                let patch = |&column: &usize| {
                    let from = trace(&self.history, &events[..end], column, horizon, &traced)
                        .or(found_before);
                    traced.insert((base.id, column), from);
                    (column, from)
                };
                let patches = base.unchanged().iter().map(patch).collect();
                spans.push(Span { key, base, patches, until_us: None });
            }
            (first + 1..spans.len()).rev().for_each(|next| pass_values_back(&mut spans[..=next]));
            let mut until_us = truncated;
            for span in spans[first..].iter_mut().rev() {
                span.until_us = until_us;
                until_us = Some(span.base.time_us.min(until_us.unwrap_or(i64::MAX)));
            }
        }
        spans
    }
}

/// A value whose change has expired is still in the row, if every change since has left it as it was.
fn pass_values_back(spans: &mut [Span]) {
    let [.., span, next] = spans else { return };
    if next.base.other_key().is_some() {
        return;
    }
    for (column, from) in span.patches.iter_mut().filter(|(_, from)| from.is_none()) {
        *from = next.patches.iter().find(|patch| patch.0 == *column).and_then(|patch| patch.1);
    }
}
