//! From the history of a key to what becomes of its row. No I/O.
//!
//! The newest event of a key decides whether it has a row. Each column comes from the newest
//! event that gives it a value. So the result does not depend on the order of arrival, nor on
//! where merges fell.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use frazil_base::Version;
use frazil_lake::KeyId;

use super::history::{Event, History, Op, Origin, RowId};

/// For some columns, the event that has the value. `None` is a value that nobody knows.
pub(crate) type Patches<'a> = Vec<(usize, Option<&'a Event>)>;
/// What [`trace`] found for a change and a column, so that a later walk can stop there.
pub(super) type Traced<'a> = BTreeMap<(RowId, usize), Option<&'a Event>>;

/// How much of the past a [`History`] holds.
#[derive(Clone, Copy)]
pub(crate) enum Depth {
    /// New changes, the rows, and the merged changes that are not older than the new ones.
    Recent,
    /// Every change in the changelog. Retention has dropped some at or below `horizon`.
    Whole { horizon: Version },
}

pub(crate) enum Verdict<'a> {
    Keep,
    Remove,
    /// The new row is `base`, but for the columns in `patches`.
    Write {
        base: &'a Event,
        patches: Patches<'a>,
    },
    /// Only given at [`Depth::Recent`].
    NeedsWholeHistory,
}

/// `events` are those of one key, as [`History::of`] gives them.
pub(crate) fn decide<'a>(history: &'a History, events: &[&'a Event], depth: Depth) -> Verdict<'a> {
    let Some(&newest) = events.last() else { return Verdict::Keep };
    if matches!(depth, Depth::Recent) && late_change_may_fill_a_gap(events) {
        return Verdict::NeedsWholeHistory;
    }
    let open_columns = match (newest.origin, newest.op) {
        (Origin::New, Op::Delete) => return Verdict::Remove,
        (Origin::New, _) => newest.unchanged(),
        (Origin::Row, _) if matches!(depth, Depth::Whole { .. }) => {
            let made_the_row = |event: &&&Event| event.version == newest.version && !event.is_row();
            match events.iter().rfind(made_the_row) {
                Some(change) if !change.unchanged().is_empty() => change.unchanged(),
                _ => return Verdict::Keep,
            }
        }
        _ => return Verdict::Keep,
    };
    let mut patches = Vec::with_capacity(open_columns.len());
    for &column in open_columns {
        let source = match depth {
            Depth::Whole { horizon } => value_of(history, events, column, horizon),
            Depth::Recent => match recent_value(events, column) {
                None => return Verdict::NeedsWholeHistory,
                found => found,
            },
        };
        patches.push((column, source));
    }
    Verdict::Write { base: newest, patches }
}

/// A change that arrives after a newer one was merged may hold a value that the newer one lacked.
fn late_change_may_fill_a_gap(events: &[&Event]) -> bool {
    let mut from_first_new = events.iter().skip_while(|event| event.origin != Origin::New);
    from_first_new.any(|event| event.origin == Origin::Merged && !event.unchanged().is_empty())
}

/// The usual case: a new change of the same key, or its row, has the value.
fn recent_value<'a>(events: &[&'a Event], column: usize) -> Option<&'a Event> {
    let lacks = |event: &Event| event.unchanged().contains(&column);
    let stop = events.iter().rfind(|event| !lacks(event) || event.other_key().is_some())?;
    (!lacks(stop) && stop.op != Op::Delete && stop.origin != Origin::Merged).then_some(stop)
}

/// The event that gave `column` the value that it has after `events`.
pub(crate) fn value_of<'a>(
    history: &'a History,
    events: &[&'a Event],
    column: usize,
    horizon: Version,
) -> Option<&'a Event> {
    trace(history, events, column, horizon, &Traced::new())
}

/// Walks back from the last of `events`, through key changes, to the one that gave `column` its value.
pub(super) fn trace<'a>(
    history: &'a History,
    events: &[&'a Event],
    column: usize,
    horizon: Version,
    traced: &Traced<'a>,
) -> Option<&'a Event> {
    let (mut all, mut end) = (Cow::from(events), events.len());
    let mut followed = BTreeSet::new();
    // A row holds what an earlier walk found. It stands unless this walk gets further.
    let mut stored = None;
    while let Some((&event, older)) = all[..end].split_last() {
        end -= 1;
        if event.is_row() {
            if older.last().is_none_or(|change| change.version != event.version) {
                // Nothing tells how this row came about, so its value is the answer.
                return Some(event);
            }
            stored = stored.or(Some(event));
        } else if stored.is_some() && event.version <= horizon && event.origin != Origin::Versioned
        {
            break;
        } else if event.op == Op::Delete && event.amendment.is_some() {
            // The source knows nothing of it, and so may still leave values out.
        } else if !event.unchanged().contains(&column) {
            return (event.op != Op::Delete).then_some(event);
        } else if let Some(found) = traced.get(&(event.id, column))
            && (found.is_some() || stored.is_none())
        {
            return *found;
        } else if let Some(old_key) = event.other_key() {
            if is_same_key_change_again(older, event) {
                continue;
            }
            if !followed.insert(event.id) {
                break;
            }
            let mut of_old_key = Vec::new();
            history.of(old_key, &mut of_old_key);
            (end, all) = (events_before_move(&of_old_key, event), of_old_key.into());
        }
    }
    stored
}

/// A key cannot be taken while it has a row. But a row from earlier in the log proves nothing: the
/// TRUNCATE that removed it may still be on its way.
fn is_same_key_change_again(older: &[&Event], arrival: &Event) -> bool {
    let Some(before) = older.last().filter(|before| before.op != Op::Delete) else { return false };
    let mut copies = older.iter().rev().take_while(|event| event.version == before.version);
    !copies.any(|event| {
        event.log == arrival.log
            && event.log_position.is_some_and(|at| Some(at) < arrival.log_position)
    })
}

/// How many events of the old key came before the key change whose second half is `arrival`.
fn events_before_move(of_old_key: &[&Event], arrival: &Event) -> usize {
    let changes = || of_old_key.iter().enumerate().filter(|(_, event)| !event.is_row());
    let mut deletes =
        changes().filter(|(_, event)| event.op == Op::Delete && event.unchanged().is_empty());
    let end = match arrival.log_position {
        // While the first half is missing, the best answer is all that the log has before it.
        Some(position) => deletes
            .find(|(_, event)| event.log_position == Some(position))
            .or_else(|| changes().find(|(_, event)| event.log_position > Some(position))),
        None => deletes
            .filter(|(_, event)| event.other_key() == Some(arrival.key))
            .min_by_key(|(_, event)| event.version.0.abs_diff(arrival.version.0)),
    };
    let before = &of_old_key[..end.map_or(of_old_key.len(), |(index, _)| index)];
    // The first half may be there twice: as a delete, and as its tombstone.
    let is_first_half = |event: &&&Event| {
        event.op == Op::Delete
            && event.unchanged().is_empty()
            && event.other_key() == Some(arrival.key)
    };
    before.len() - before.iter().rev().take_while(is_first_half).count()
}

/// The keys reached from `keys` along `links`, which are sorted pairs (from, to), and `keys` too.
pub(crate) fn reach(mut keys: Vec<KeyId>, links: &[(KeyId, KeyId)], count: usize) -> Vec<bool> {
    let mut reached = vec![false; count];
    while let Some(key) = keys.pop() {
        if !std::mem::replace(&mut reached[key as usize], true) {
            let from_key = &links[links.partition_point(|link| link.0 < key)..];
            keys.extend(from_key.iter().take_while(|link| link.0 == key).map(|link| link.1));
        }
    }
    reached
}
