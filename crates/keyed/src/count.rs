//! The fold where the source has no key. A row is known by the hash of its values, and the table
//! has as many copies of it as were added and not removed.
//!
//! Records without a key go to any partition, so a delete may come before its insert. A sum does
//! not depend on order, but it needs every change, and each only once.

use frazil_base::Result;
use frazil_lake::columns::VERSION;
use futures::TryStreamExt;

use crate::changes::{Changes, span};
use crate::fold::{Event, History, Op, Origin, PARTITION_SLOTS, Rank};
use crate::folded::Folded;
use crate::gather::Search;
use crate::window::Window;

/// No connector restarts faster. In the unit of versions.
const RESTART: i64 = 3_000_000_000;
/// Further apart than any two changes of one second in one log.
const ANOTHER_NUMBERING: u64 = 1 << 30;

pub(crate) async fn count(
    search: &Search,
    mut events: Vec<Event>,
    folded: &mut Folded,
) -> Result<()> {
    let window = &search.window;
    events.extend(search.merged_changes(&mut folded.rows.inputs).await?);
    events.extend(search.rows((&window.table, &window.rows), 0, Origin::Row, i64::MAX).await?);
    let history = History::new(search.index.count(), events);
    let changes_of = |key| Vec::from_iter(history.all_of(key).filter(|event| !event.is_row()));

    let mut twins = Vec::new();
    for key in &search.sorted.ids {
        total(&changes_of(*key), &mut |first, _| {
            twins.push(first.version.0);
            false
        });
    }
    let moves = Moves::soon_after(window, twins).await?;
    let mut has_moved = |first, second| moves.lie_between(first, second);

    for key in &search.sorted.ids {
        let mut changes = changes_of(*key);
        let Some(&base) = changes.iter().rfind(|it| it.origin == Origin::New) else { continue };
        let copies = total(&changes, &mut has_moved);
        changes.retain(|event| event.origin == Origin::Merged);
        folded.findings.unmatched_deletes += total(&changes, &mut has_moved).min(0) - copies.min(0);

        let rows = Vec::from_iter(history.all_of(*key).filter(|event| event.is_row()));
        let copies = copies.max(0) as usize;
        rows.iter().skip(copies).for_each(|row| folded.remove(row));
        (rows.len()..copies).for_each(|_| folded.write(base, &Vec::new()));
    }
    Ok(())
}

/// `has_moved` says whether the source's log moved on between two changes at one place.
fn total(changes: &[&Event], has_moved: &mut impl FnMut(Rank, Rank) -> bool) -> i64 {
    let mut changes = changes[last_snapshot(changes)..].to_vec();
    changes.sort_by_key(|it| (it.op as u8, it.time_us, it.log, it.version));
    let is_alike = |a: &&Event, b: &&Event| (a.op, a.time_us, a.log) == (b.op, b.time_us, b.log);
    let mut signed = |alike: &[&Event]| match alike[0].op {
        Op::Read => alike.len() as i64,
        Op::Write => distinct(alike, has_moved),
        Op::Delete => -distinct(alike, has_moved),
    };
    changes.chunk_by(is_alike).map(&mut signed).sum()
}

/// Where the last snapshot that has the row begins. Debezium marks a snapshot's beginning, which
/// empties the table, but not for a table of one row.
fn last_snapshot(changes: &[&Event]) -> usize {
    let begins = |(index, event): &(usize, &&Event)| {
        event.op == Op::Read
            && changes[..*index].last().is_some_and(|before| {
                event.version.0 - before.version.0 >= RESTART
                    && event.log_position.is_some()
                    && !(before.op == Op::Read && before.rank().is_at(event.rank()))
            })
    };
    changes.iter().enumerate().rfind(begins).map_or(0, |(index, _)| index)
}

/// How many of these changes, of one kind and time, are no repeats.
fn distinct(alike: &[&Event], has_moved: &mut impl FnMut(Rank, Rank) -> bool) -> i64 {
    // After a failover, MySQL sends changes again under their old server's name, at new positions.
    let is_same_numbering = |a: &&Event, b: &&Event| match a.log_position.zip(b.log_position) {
        Some((before, now)) if a.log != 0 && b.version.0 - a.version.0 >= RESTART => {
            before.abs_diff(now) < ANOTHER_NUMBERING
        }
        _ => true,
    };
    let mut count = |sent: &[&Event]| {
        let mut sent = Vec::from_iter(sent.iter().map(|event| event.rank()));
        sent.sort_by_key(|rank| rank.log_position);
        let at_places = sent.chunk_by(|a, b| a.is_at(*b));
        at_places.map(|at_one_place| copies(at_one_place, has_moved)).sum::<usize>()
    };
    alike.chunk_by(is_same_numbering).map(&mut count).max().unwrap_or(0) as i64
}

/// In a named log, each row has its own position. In others the rows of a statement may share one,
/// and are then sent without a break.
fn copies(at_one_place: &[Rank], has_moved: &mut impl FnMut(Rank, Rank) -> bool) -> usize {
    let is_one_sending = |a: &Rank, b: &Rank| {
        a.log == 0 && b.version.0 - a.version.0 < RESTART && !has_moved(*a, *b)
    };
    at_one_place.chunk_by(is_one_sending).map(<[_]>::len).max().unwrap_or(0)
}

/// Changes of any row at which the log position of their partition moves, by version.
struct Moves(Vec<Rank>);

impl Moves {
    async fn soon_after(window: &Window, mut versions: Vec<i64>) -> Result<Self> {
        if versions.is_empty() {
            return Ok(Self(Vec::new()));
        }
        versions.sort_unstable();
        let is_near = move |(lowest, highest): (i64, i64)| {
            let next = versions.partition_point(|it| *it <= lowest.saturating_sub(RESTART));
            versions.get(next).is_some_and(|version| *version < highest)
        };
        let (changelog, read) = (&window.changelog, Changes::read(&window.changelog, []));
        let mut files = changelog.files().await?;
        files.retain(|file| is_near(span(changelog, file, VERSION)));
        let moves_in = move |_, batch| {
            let changes = Changes::new(batch)?;
            let mut ranks = Vec::from_iter((0..changes.len()).map(|row| changes.rank(row)));
            ranks.retain(|rank| is_near((rank.version.0, rank.version.0)));
            ranks.dedup_by_key(|it| (it.version.0 % PARTITION_SLOTS, it.log_position));
            Ok(ranks)
        };
        let mut moves = changelog
            .scan(files, usize::MAX, move |_, _| read.clone(), moves_in)
            .try_concat()
            .await?;
        moves.sort_by_key(|rank| rank.version);
        Ok(Self(moves))
    }

    fn lie_between(&self, first: Rank, second: Rank) -> bool {
        let later = &self.0[self.0.partition_point(|it| it.version <= first.version)..];
        let mut between = later.iter().take_while(|it| it.version < second.version);
        first.shares_partition(second)
            && between.any(|it| it.shares_partition(first) && it.log_position != first.log_position)
    }
}
