//! Brings the new changes of one shard into memory, and finds the key changes that carry values.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::Result;
use frazil_lake::batches::{bytes_held, bytes_of, columns_of};
use frazil_lake::{KeyId, KeyIndex, Read};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::changes::{BYTES_PER_CHANGE, Changes, EventMaker, key_index, row_in_file};
use crate::fold::{Event, Op, Origin, RowId};
use crate::folded::Findings;
use crate::rows::{Input, Projection};
use crate::shard::Shard;
use crate::shuffle::{self, Pieces};
use crate::window::Window;

/// A shard is not split further than this, whatever it takes.
const MAX_SHARDS: u64 = 1 << 16;

/// One reading of the changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub shard: Shard,
    /// Else they stay in their files until rows are made of them.
    pub holds_values: bool,
    /// What it reads in place of the changelog, if the changes were shuffled.
    pub pieces: Option<Pieces>,
}

pub(crate) struct Loaded {
    pub index: KeyIndex,
    pub events: Vec<Event>,
    /// Starts with the table's files, so that a row's input is the index of its file.
    pub inputs: Vec<Input>,
    pub carries: Carries,
    pub findings: Findings,
    /// Keys with a tombstone whose delete the last merge took, or passed over as a repeat.
    pub parted_tombstones: Vec<KeyId>,
    event_bytes: usize,
    value_bytes: usize,
    /// Deletes less creates, among the key changes at each log position.
    open_key_changes: BTreeMap<Option<i64>, i64>,
}

/// The key changes, of every shard, whose new row lacks values that the old key has.
#[derive(Default)]
pub(crate) struct Carries {
    /// The old key and the new one.
    pub links: Vec<(KeyId, KeyId)>,
    /// For each old key of a merged one, its last log position.
    merged: BTreeMap<KeyId, i64>,
    /// Those old keys that now got a change from before the key change.
    pub disturbed: Vec<KeyId>,
}

/// If the pass takes more than `budget` bytes, gives the smaller ones to run in its place.
pub(crate) async fn load(
    window: &Arc<Window>,
    projection: &Projection,
    pass: &Pass,
    budget: usize,
) -> Result<Result<Loaded, Vec<Pass>>> {
    let changelog = &window.changelog;
    let mut loaded = Loaded {
        index: key_index(changelog, &window.key)?,
        events: Vec::new(),
        inputs: Input::files(&window.table, &window.rows),
        carries: Carries::default(),
        findings: Findings::default(),
        parted_tombstones: Vec::new(),
        event_bytes: 0,
        value_bytes: 0,
        open_key_changes: BTreeMap::new(),
    };
    if !pass.holds_values {
        loaded.inputs.extend(Input::files(changelog, &window.changes));
    }
    loaded.add_merged_carries(window).await?;
    if let Some(pieces) = &pass.pieces {
        let mut shared = shuffle::read(changelog.lake(), &pieces.shared);
        while let Some(changes) = shared.try_next().await? {
            loaded.note_across_shards(&window.key, &changes)?;
        }
    }

    let mut batches = new_changes(window, projection, pass, budget);
    let mut first_key = None;
    let mut has_several_keys = false;
    while let Some((file, changes)) = batches.try_next().await? {
        if pass.pieces.is_none() {
            loaded.note_across_shards(&window.key, &changes)?;
        }
        let known = loaded.events.len();
        loaded.add_new(window, projection, pass, file, changes)?;
        let mut keys = loaded.events[known..].iter().map(|event| event.key);
        has_several_keys = has_several_keys || keys.any(|key| *first_key.get_or_insert(key) != key);
        let may_split = has_several_keys && pass.shard.count < MAX_SHARDS;
        if loaded.event_bytes + loaded.value_bytes <= budget {
            continue;
        } else if loaded.value_bytes > loaded.event_bytes && !(may_split && pass.pieces.is_some()) {
            return Ok(Err(vec![Pass { shard: pass.shard, holds_values: false, pieces: None }]));
        } else if may_split {
            return Ok(Err(pass.shard.halves().map(|shard| Pass { shard, ..pass.clone() }).into()));
        }
    }
    loaded.findings.awaits_other_half = loaded.open_key_changes.values().any(|open| *open > 0);
    Ok(Ok(loaded))
}

/// Each batch has the index of its file, unless it comes from a piece.
fn new_changes(
    window: &Arc<Window>,
    projection: &Projection,
    pass: &Pass,
    budget: usize,
) -> BoxStream<'static, Result<(usize, Changes)>> {
    let changelog = &window.changelog;
    if let Some(pieces) = &pass.pieces {
        return shuffle::read(changelog.lake(), &pieces.own).map_ok(|changes| (0, changes)).boxed();
    }
    let values = projection.names_in(changelog).filter(|_| pass.holds_values);
    let read = Changes::read(changelog, window.key.iter().chain(values));
    let read = Read { row_positions: !pass.holds_values, ..read };
    window.scan_new(window.changes.clone(), read, budget / 2, |file, changes| Ok((file, changes)))
}

impl Loaded {
    async fn add_merged_carries(&mut self, window: &Arc<Window>) -> Result<()> {
        let mut batches = window.merged_carries().await?;
        while let Some(carries) = batches.try_next().await? {
            for (row, old_key) in self.link(&window.key, &carries)?.into_iter().enumerate() {
                let position = carries.rank(row).log_position.unwrap_or(i64::MAX);
                let last = self.carries.merged.entry(old_key).or_insert(position);
                *last = position.max(*last);
            }
        }
        Ok(())
    }

    /// Returns the old keys.
    fn link(&mut self, key: &[String], carries: &Changes) -> Result<Vec<KeyId>> {
        let old_keys = self.index.insert(&carries.other_keys(key)?)?;
        let new_keys = self.index.insert(&columns_of(&carries.batch, key)?)?;
        self.carries.links.extend(old_keys.iter().copied().zip(new_keys));
        Ok(old_keys)
    }

    fn add_new(
        &mut self,
        window: &Window,
        projection: &Projection,
        &Pass { shard, holds_values, .. }: &Pass,
        file: usize,
        mut changes: Changes,
    ) -> Result<()> {
        let keys = columns_of(&changes.batch, &window.key)?;
        let ranks = (0..changes.len()).map(|row| changes.rank(row));
        self.findings.highest = ranks.chain(self.findings.highest).reduce(|a, b| a.covering(b));
        self.findings.changes_of_all_shards += changes.len() as u64;
        if !shard.is_whole() {
            changes = changes.filter(&shard.rows(&self.index, &keys)?)?;
        }
        if let Some(pruning) = &window.pruning
            && let Some(kept) = pruning.keeps_keys(&columns_of(&changes.batch, &window.key)?)
        {
            changes = changes.filter(&kept)?;
        }
        let keys = columns_of(&changes.batch, &window.key)?;
        let numbers = self.index.insert(&keys)?;
        let mut maker = EventMaker::new(
            &changes,
            &projection.names,
            &window.key,
            &self.index,
            &window.keeping,
        )?;
        let has_log = window.state.merged.is_some_and(|merged| merged.log_position.is_some());
        for (row, key) in numbers.into_iter().enumerate() {
            let id = match holds_values {
                true => RowId { input: self.inputs.len() as u32, row: row as u32 },
                false => row_in_file(&changes.batch, window.rows.len() + file, row)?,
            };
            let Some(event) = maker.event(row, key, Origin::New, id) else { continue };
            if has_log && event.is_bare_delete() && window.is_first(changes.origin(row)) {
                self.parted_tombstones.push(key);
            }
            self.events.push(event);
        }
        self.event_bytes += changes.len() * BYTES_PER_CHANGE;
        self.findings.changes += changes.len() as u64;
        if holds_values {
            let held = projection.hold(&changes.batch)?;
            self.value_bytes += bytes_held(&held.batch);
            self.inputs.push(Input::Batch(held));
        } else {
            self.event_bytes += keys.iter().map(|column| 2 * bytes_of(column)).sum::<usize>();
        }
        Ok(())
    }

    /// A key change joins two keys that may be in different shards, so each shard notes them all.
    fn note_across_shards(&mut self, key: &[String], changes: &Changes) -> Result<()> {
        if !self.carries.merged.is_empty() {
            for (row, key) in self.index.find(&columns_of(&changes.batch, key)?)? {
                let position = changes.rank(row).log_position;
                if self.carries.merged.get(&key).is_some_and(|last| position <= Some(*last)) {
                    self.carries.disturbed.push(key);
                }
            }
        }
        if !changes.has_key_changes() {
            return Ok(());
        }
        for row in (0..changes.len()).filter(|row| changes.is_key_change(*row)) {
            let is_first_half = changes.op(row) == Some(Op::Delete) && !changes.is_carry(row);
            let open = self.open_key_changes.entry(changes.rank(row).log_position).or_default();
            *open += if is_first_half { 1 } else { -1 };
        }
        let carries = changes.carries()?;
        let versions = (0..carries.len()).map(|row| carries.rank(row).version);
        self.findings.last_carry = versions.max().max(self.findings.last_carry);
        self.link(key, &carries).map(drop)
    }
}
