//! Runs the fold over a window, a shard of the keys at a time, within a memory budget.
//!
//! Most keys are decided from their new changes and their row. The few that need more (a key
//! change or a late change, together with unchanged values) get a second pass over all history.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::Result;
use frazil_lake::batches::bytes_held;
use frazil_lake::columns::{DELETED_AT, ROW_HASH, VERSION};
use frazil_lake::{KeyId, Read, ScanFile, Table};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::changes::BYTES_PER_CHANGE;
use crate::count::count;
use crate::fold::{Depth, Event, History, Marks, Origin, Verdict, decide, decide_softly, reach};
use crate::folded::Folded;
use crate::gather::Search;
use crate::load::{Carries, Loaded, Pass, load};
use crate::rows::{Input, NewRows, Projection};
use crate::shard::Shard;
use crate::window::{Window, former_table};

/// The part of a memory limit that loaded changes may take. Readers and writers need the rest.
pub(crate) fn budget_for(memory_bytes: usize) -> usize {
    memory_bytes / 5 * 2
}

/// Runs `passes` one after another. One that turns out too large gives way to smaller ones.
pub(crate) fn fold(
    window: Arc<Window>,
    projection: Projection,
    mut passes: Vec<Pass>,
    budget: usize,
) -> BoxStream<'static, Result<Folded>> {
    passes.reverse();
    let next = move |mut passes: Vec<Pass>| {
        let (window, projection) = (window.clone(), projection.clone());
        async move {
            while let Some(pass) = passes.pop() {
                match load(&window, &projection, &pass, budget).await? {
                    Ok(loaded) => {
                        let mut folded =
                            fold_loaded(window, projection, pass.shard, loaded).await?;
                        if !pass.holds_values {
                            folded.rows.put_in_order_of_files();
                        }
                        return Ok(Some((folded, passes)));
                    }
                    Err(smaller) => passes.extend(smaller),
                }
            }
            Ok(None)
        }
    };
    stream::try_unfold(passes, next).boxed()
}

/// About how many changes fit in `budget`. It reads a sample only if the files may not fit.
pub(crate) async fn changes_that_fit(
    changelog: &Table,
    files: &[ScanFile],
    projection: &Projection,
    budget: usize,
) -> Result<u64> {
    const HIGH_COMPRESSION: u64 = 20;
    let at_most =
        |file: &ScanFile| file.rows() * BYTES_PER_CHANGE as u64 + file.bytes() * HIGH_COMPRESSION;
    let wide_bytes = files.iter().map(ScanFile::bytes_if_wide).fold(0, usize::saturating_add);
    if files.iter().map(at_most).sum::<u64>() <= budget.saturating_sub(wide_bytes) as u64 {
        return Ok(u64::MAX);
    }
    let mut values = wide_bytes / files.iter().map(ScanFile::rows).sum::<u64>().max(1) as usize;
    let narrow = files.iter().filter(|file| !file.has_wide_rows());
    if let Some(largest) = narrow.max_by_key(|file| file.bytes()) {
        let read = Read::columns(projection.names_in(changelog));
        let sample = changelog.read(largest, read).try_next().await?;
        values += sample.map_or(0, |batch| bytes_held(&batch) / batch.num_rows().max(1));
    }
    // A cut falls between batches, so it may come somewhat late.
    Ok((budget / (BYTES_PER_CHANGE + values) / 5 * 4).max(1) as u64)
}

async fn fold_loaded(
    window: Arc<Window>,
    projection: Projection,
    shard: Shard,
    loaded: Loaded,
) -> Result<Folded> {
    let Loaded { index, mut events, inputs, carries, findings, parted_tombstones, .. } = loaded;
    let own = shard.keys(&index);
    let mut search = Search::new(window.clone(), Arc::new(index), projection.names.clone(), &own)?;
    let (rows, unknown) = (NewRows::new(projection, inputs), window.state.unknown.by_version());
    let mut folded = Folded { shard, rows, removed: BTreeMap::new(), findings, unknown };

    if window.key == [ROW_HASH] {
        count(&search, events, &mut folded).await?;
        return Ok(folded);
    }
    let merged = search.recent_changes(&events, &mut folded.rows.inputs).await?;
    events.extend(merged);
    if window.pruning.is_some() && window.keeping.is_plain() {
        search.prune_unless_needed_by(&events)?;
    }
    let versions = events.iter().map(|event| event.version).chain(folded.unknown.keys().copied());
    let versions_from = versions.min().map_or(i64::MAX, |version| version.0);
    let rows = search.rows((&window.table, &window.rows), 0, Origin::Row, versions_from).await?;
    events.reserve_exact(rows.len());
    events.extend(rows);

    let history = History::new(search.index.count(), events);
    let mut affected = affected_by(&carries, search.index.count());
    for key in parted_tombstones {
        affected[key as usize] |= history.all_of(key).any(Event::is_row);
    }
    let (mut hard, plain): (Vec<_>, Vec<_>) =
        search.sorted.ids.iter().partition(|key| affected[**key as usize]);
    let place = |name| search.columns.iter().position(|own| own == name);
    let marks = Marks { version: place(VERSION), deleted_at: place(DELETED_AT) };
    let soft = window.keeping.is_soft.then_some(marks);
    hard.extend(decide_all(&history, &plain, Depth::Recent, soft, &mut folded));
    drop(history);

    if !hard.is_empty() {
        let history = whole_history(&search, &hard, &carries, &mut folded.rows.inputs).await?;
        decide_all(&history, &hard, Depth::Whole { horizon: window.horizon }, soft, &mut folded);
    }
    Ok(folded)
}

/// The keys whose values came, through key changes, from a key whose past has just grown.
fn affected_by(carries: &Carries, keys: usize) -> Vec<bool> {
    let mut links = carries.links.clone();
    links.sort_unstable();
    reach(carries.disturbed.clone(), &links, keys)
}

/// Returns the keys that need more history.
fn decide_all(
    history: &History,
    keys: &[KeyId],
    depth: Depth,
    soft: Option<Marks>,
    folded: &mut Folded,
) -> Vec<KeyId> {
    let (mut events, mut undecided) = (Vec::<&Event>::new(), Vec::new());
    for &key in keys.chunks(256).inspect(|keys| history.prefetch(keys)).flatten() {
        history.of(key, &mut events);
        let verdict = match soft {
            Some(marks) => decide_softly(history, &events, depth, marks),
            None => decide(history, &events, depth),
        };
        match verdict {
            Verdict::Keep => continue,
            Verdict::NeedsWholeHistory => {
                undecided.push(key);
                continue;
            }
            Verdict::Remove => {}
            Verdict::Write { base, patches } => folded.write(base, &patches),
        }
        let rows = history.all_of(key).filter(|event| event.origin == Origin::Row);
        rows.for_each(|row| folded.remove(row));
    }
    undecided
}

/// Of `keys`, and of every key that they may have taken values from.
async fn whole_history(
    search: &Search,
    keys: &[KeyId],
    carries: &Carries,
    inputs: &mut Vec<Input>,
) -> Result<History> {
    let mut links: Vec<_> = carries.links.iter().map(|&(old, new)| (new, old)).collect();
    links.sort_unstable();
    let search = search.for_keys(&reach(keys.to_vec(), &links, search.index.count()))?;
    let window = &search.window;

    let mut events = search.all_changes(inputs).await?;
    events.extend(search.rows((&window.table, &window.rows), 0, Origin::Row, i64::MIN).await?);
    if let Some(former) = former_table(&window.table, &window.changelog, &window.state.truncations)?
    {
        let files = former.files().await?;
        let first_input = inputs.len();
        events.extend(
            search.rows((&former, &files), first_input, Origin::FormerRow, i64::MIN).await?,
        );
        inputs.extend(Input::files(&former, &files));
    }
    Ok(History::new(search.index.count(), events))
}
