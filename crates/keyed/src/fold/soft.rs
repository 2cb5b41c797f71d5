//! Deletes that leave the row: it keeps its last values, and takes the delete's version and time.

use super::decide::{Depth, Verdict, decide};
use super::history::{Event, History, Op, Origin};

/// Where a projection has the columns that a delete gives.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub version: Option<usize>,
    pub deleted_at: Option<usize>,
}

/// As [`decide`].
pub(crate) fn decide_softly<'a>(
    history: &'a History,
    events: &[&'a Event],
    depth: Depth,
    marks: Marks,
) -> Verdict<'a> {
    let verdict = decide(history, events, depth);
    let last_values = events.iter().rposition(|event| event.op != Op::Delete || event.is_row());
    let (Verdict::Remove, Some(last_values)) = (&verdict, last_values) else { return verdict };
    let (base, (written, deletes)) = (events[last_values], events.split_at(last_values + 1));
    let mut patches = match (base.origin, base.op) {
        _ if is_removed_by_undo(&events[last_values..]) => return Verdict::Remove,
        (Origin::Row, Op::Delete) => return Verdict::Keep,
        (Origin::Row, _) => Vec::new(),
        (Origin::New, _) => match decide(history, written, depth) {
            Verdict::Write { patches, .. } => patches,
            other => return other,
        },
        _ => return Verdict::Remove,
    };
    patches.extend(marks.version.map(|column| (column, deletes.last().copied())));
    patches.extend(marks.deleted_at.map(|column| (column, deletes.first().copied())));
    Verdict::Write { base, patches }
}

/// Whether a rewind says that the key had no row. To put a deleted row back, it gives the values and
/// then the delete. `events` are the last values and the deletes after them.
pub(crate) fn is_removed_by_undo(events: &[&Event]) -> bool {
    let removes = |pair: &[&Event]| {
        let puts_back = pair[0].is_undo()
            && pair[0].op != Op::Delete
            && pair[0].version.0 + 1 == pair[1].version.0;
        pair[1].is_undo() && !puts_back
    };
    events.windows(2).any(removes)
}
