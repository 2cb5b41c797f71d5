//! Finds what the table and the changelog hold for given keys, reading only key columns and
//! bookkeeping, and only where bounds allow a match.

use std::sync::Arc;

use arrow::array::{Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use frazil_base::{Result, Version};
use frazil_lake::batches::typed;
use frazil_lake::columns::{DELETED_AT, EVENT_TIME, LOG_POSITION, VERSION};
use frazil_lake::{KeyId, KeyIndex, Locator, OpenFile, Read, ScanFile, SortedKeys, Table};
use futures::TryStreamExt;

use crate::changes::{Changes, EventMaker, row_in_file, span};
use crate::fold::{Event, Op, Origin, Rank};
use crate::rows::Input;
use crate::window::{Pruning, Window};

/// A search for some of the keys of an index.
#[derive(Clone)]
pub(crate) struct Search {
    pub window: Arc<Window>,
    pub index: Arc<KeyIndex>,
    pub columns: Arc<[String]>,
    pub sorted: Arc<SortedKeys>,
    locator: Arc<Locator>,
    /// The keys whose rows matter even where the window's pruning rules them out. `None` is all.
    dependent: Option<Arc<Locator>>,
}

impl Search {
    pub fn new(
        window: Arc<Window>,
        index: Arc<KeyIndex>,
        columns: Arc<[String]>,
        wanted: &[bool],
    ) -> Result<Self> {
        let sorted = Arc::new(index.sorted(|key| wanted[key as usize])?);
        let locator = Arc::new(Locator::new(&window.key, index.clone(), sorted.clone()));
        Ok(Self { window, index, columns, sorted, locator, dependent: None })
    }

    pub fn for_keys(&self, wanted: &[bool]) -> Result<Self> {
        Self::new(self.window.clone(), self.index.clone(), self.columns.clone(), wanted)
    }

    /// Lets the window's pruning spare reads, but not for the keys whose outcome may depend on an
    /// older row: it has a value, or shows a change to be late.
    pub fn prune_unless_needed_by(&mut self, events: &[Event]) -> Result<()> {
        let mut depends = vec![false; self.index.count()];
        for event in events {
            depends[event.key as usize] |=
                event.origin == Origin::Merged || !event.unchanged().is_empty();
        }
        self.dependent = Some(self.for_keys(&depends)?.locator);
        Ok(())
    }

    /// The rows in `files`, whose inputs start at `first_input`.
    ///
    /// A file with no version from `versions_from` on spares the read of that column, and its rows
    /// count as older than everything.
    pub async fn rows(
        &self,
        (table, files): (&Table, &[ScanFile]),
        first_input: usize,
        origin: Origin,
        versions_from: i64,
    ) -> Result<Vec<Event>> {
        let owner = table.clone();
        let is_recent = move |file: &ScanFile| span(&owner, file, VERSION).1 >= versions_from;
        let pruning = self.window.pruning.clone().zip(self.dependent.clone());
        let is_needed = |(_, file): &(usize, ScanFile)| {
            let keeps = |it: &(Arc<dyn Pruning>, Arc<Locator>)| {
                it.0.keeps(file) || it.1.may_be_in(table, file)
            };
            is_recent(file) || pruning.as_ref().is_none_or(keeps)
        };
        let files = Vec::from_iter((first_input..).zip(files.iter().cloned()).filter(is_needed));

        let Window { key, keeping, .. } = &*self.window;
        let more = keeping
            .row_columns()
            .filter(|name| table.column(name).is_ok() && key.iter().all(|it| it != name));
        let names = Vec::from_iter(key.iter().cloned().chain(more.map(str::to_owned)));
        let choose = move |file: &ScanFile, open: &OpenFile| {
            let version = is_recent(file).then_some(VERSION);
            let row_groups =
                pruning.as_ref().filter(|_| version.is_none()).map(|(pruning, dependent)| {
                    let kept = pruning.row_groups(file, open);
                    let is_needed =
                        |it: &usize| kept.contains(it) || dependent.may_be_in_group(open, *it);
                    (0..open.row_groups().len()).filter(is_needed).collect()
                });
            Read { row_groups, ..Read::columns(names.iter().map(String::as_str).chain(version)) }
        };
        let window = self.window.clone();
        let events_of = move |input, batch: RecordBatch, found: Vec<(usize, KeyId)>| {
            let versions = typed::<Int64Array>(&batch, VERSION).ok();
            let merits = window.keeping.merits(&batch)?;
            let event = |(row, key)| {
                let version = versions.as_ref().filter(|versions| versions.is_valid(row));
                let version = Version(version.map_or(i64::MIN, |versions| versions.value(row)));
                let mut event = Event::row(key, version, origin, row_in_file(&batch, input, row)?);
                if window.keeping.is_deleted(&batch, row) {
                    event.op = Op::Delete;
                    if origin == Origin::FormerRow {
                        event.time_us =
                            typed::<TimestampMicrosecondArray>(&batch, DELETED_AT)?.value(row);
                    }
                }
                Ok(event.with_merit(merits.of(row)))
            };
            let found = found.into_iter().filter(|(row, _)| !window.is_emptied(&batch, *row));
            found.map(event).collect::<Result<Vec<_>>>()
        };
        self.locator.scan(table, files, choose, events_of).try_concat().await
    }

    /// Every change of the keys, merged or new.
    pub async fn all_changes(&self, inputs: &mut Vec<Input>) -> Result<Vec<Event>> {
        self.changes(self.window.changelog.files().await?, inputs, |_, _| true, |_| true).await
    }

    pub async fn merged_changes(&self, inputs: &mut Vec<Input>) -> Result<Vec<Event>> {
        let Some(merged) = self.window.state.merged else { return Ok(Vec::new()) };
        let (changelog, is_merged) =
            (&self.window.changelog, |it: &Event| it.origin == Origin::Merged);
        let mut files = changelog.files().await?;
        files.retain(|file| span(changelog, file, VERSION).0 <= merged.version.0);
        self.changes(files, inputs, |_, _| true, is_merged).await
    }

    /// The merged changes that bear on `new` ones: those that are newer, and those that a new one
    /// may repeat. Where changes arrive in order there are none, and nothing is read.
    pub async fn recent_changes(
        &self,
        new: &[Event],
        inputs: &mut Vec<Input>,
    ) -> Result<Vec<Event>> {
        let earliest = new.iter().fold(Earliest::NONE, Earliest::including);
        let Some(merged) =
            self.window.state.merged.filter(|merged| earliest.is_reached_by(*merged))
        else {
            return Ok(Vec::new());
        };
        let changelog = self.window.changelog.clone();
        let may_bear = move |span_of: &dyn Fn(&str) -> (i64, i64)| {
            let (versions, log_position) = (span_of(VERSION), Some(span_of(LOG_POSITION).1));
            let highest = Rank {
                version: Version(versions.1),
                log: 0,
                log_position,
                time_us: span_of(EVENT_TIME).1,
            };
            versions.0 <= merged.version.0 && earliest.is_reached_by(highest)
        };
        let mut files = changelog.files().await?;
        files.retain(|file| may_bear(&|column| span(&changelog, file, column)));
        let group_may_bear = move |open: &OpenFile, group: usize| {
            may_bear(&|name| {
                let bounds = changelog.column(name).ok().map(|it| open.group_bounds(group, it));
                bounds.and_then(|bounds| bounds.integers()).unwrap_or((i64::MIN, i64::MAX))
            })
        };

        let mut by_key = vec![Earliest::NONE; self.index.count()];
        for event in new {
            by_key[event.key as usize] = by_key[event.key as usize].including(event);
        }
        let bears = move |event: &Event| {
            event.origin == Origin::Merged && by_key[event.key as usize].is_reached_by(event.rank())
        };
        self.changes(files, inputs, group_may_bear, bears).await
    }

    async fn changes(
        &self,
        mut files: Vec<ScanFile>,
        inputs: &mut Vec<Input>,
        keep_group: impl Fn(&OpenFile, usize) -> bool + Send + Sync + 'static,
        keep: impl Fn(&Event) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Event>> {
        let changelog = &self.window.changelog;
        files.retain(|file| self.locator.may_be_in(changelog, file));
        let first_input = inputs.len();
        inputs.extend(Input::files(changelog, &files));

        let read = Changes::read(changelog, &self.window.key);
        let choose = move |_: &ScanFile, open: &OpenFile| {
            let groups = (0..open.row_groups().len()).filter(|group| keep_group(open, *group));
            Read { row_groups: Some(groups.collect()), ..read.clone() }
        };
        let Self { window, index, columns, .. } = self.clone();
        let events_of = move |input, batch, found: Vec<(usize, KeyId)>| {
            let changes = Changes::new(batch)?;
            let standings = window.standings(&changes);
            let mut maker =
                EventMaker::new(&changes, &columns, &window.key, &index, &window.keeping)?;
            let mut events = Vec::new();
            for (row, key) in found {
                if let Some(origin) = standings[row] {
                    let id = row_in_file(&changes.batch, input, row)?;
                    events.extend(maker.event(row, key, origin, id).filter(&keep));
                }
            }
            Ok(events)
        };
        self.locator
            .scan(changelog, (first_input..).zip(files), choose, events_of)
            .try_concat()
            .await
    }
}

/// The lowest version, log position and time among some changes.
#[derive(Clone, Copy)]
struct Earliest {
    version: Version,
    log_position: i64,
    time_us: i64,
}

impl Earliest {
    const NONE: Self =
        Self { version: Version(i64::MAX), log_position: i64::MAX, time_us: i64::MAX };

    fn including(mut self, event: &Event) -> Self {
        self.version = self.version.min(event.version);
        if let Some(position) = event.log_position.filter(|_| event.op != Op::Read) {
            self.log_position = self.log_position.min(position);
            self.time_us = self.time_us.min(event.time_us);
        }
        self
    }

    fn is_reached_by(self, rank: Rank) -> bool {
        rank.version >= self.version
            || (rank.log_position >= Some(self.log_position) && rank.time_us >= self.time_us)
    }
}
