//! What a table remembers of its erasures, so that no replay, rewind, rebuild or repair brings a row
//! back: the offsets of the records, and salted hashes of the values that the rows were known by.
//!
//! Hashes count only for records that had been read when they were made. What comes later is new.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use arrow::array::{Array, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Offset, Result};

use frazil_lake::columns::OP;
use frazil_lake::storage::unless_damaged;
use frazil_lake::{Input, Kind, Mended, Offsets, SourceId, Table, offset_of, raise_offset};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::chunk::Chunk;
use crate::convert::Converted;
use crate::provenance::log_of;

const MOST_ENTRIES: usize = 1_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Erasures {
    salt: String,
    /// By the name of a source, and then by partition.
    records: BTreeMap<String, BTreeMap<i32, BTreeSet<Offset>>>,
    values: Vec<Values>,
    /// How far the table had read at each erasure.
    reached: Vec<Offsets>,
}

#[derive(Serialize, Deserialize)]
struct Values {
    columns: Vec<String>,
    /// Each with the index of its last erasure.
    hashes: BTreeMap<u64, usize>,
}

impl Stored for Erasures {
    const NAME: &'static str = "list of erased records";
    const FORMAT: u32 = Kind::Erasures.format();
}

fn folder(table: &Table) -> String {
    table.lake().path(Kind::Erasures, format_args!("{}/", table.uuid()))
}

fn uri(table: &Table, id: &str) -> String {
    format!("{}{id}.json", folder(table))
}

impl Erasures {
    pub async fn load(table: &Table) -> Result<Self> {
        match &table.position().erasures {
            Some(id) => table.lake().load_existing(&uri(table, id)).await,
            None => Ok(Self::default()),
        }
    }

    pub async fn repair(table: &Table) -> Result<Option<Mended>> {
        let Some(uri) = table.position().erasures.as_ref().map(|id| uri(table, id)) else {
            return Ok(None);
        };
        if unless_damaged(Self::load(table).await)?.is_some() {
            return Ok(None);
        }
        table.lake().store(&uri, &Self::default()).await?;
        let how = format!(
            "it is no longer known what was erased from {}. After a replay, a rewind or a rebuild, erase \
             it again.",
            table.name()
        );
        Ok(Some(Mended::new(uri, how)))
    }

    /// By their text, which outlasts a change of type. `None` for a row that has only NULL there.
    fn hashes<'a>(
        &self,
        rows: &RecordBatch,
        names: impl Iterator<Item = &'a String>,
    ) -> Result<Vec<Option<u64>>> {
        const FAILED: &str = "cannot hash erased values";
        let Some(columns) = names.map(|name| rows.column_by_name(name)).collect::<Option<Vec<_>>>()
        else {
            return Ok(Vec::new());
        };
        let (options, mut text) = (FormatOptions::new().with_null("\u{1}"), String::new());
        let formatters = columns.iter().map(|column| ArrayFormatter::try_new(column, &options));
        let formatters = formatters.collect::<Result<Vec<_>, _>>().or_internal(FAILED)?;
        let hash = |row: usize| {
            text.clone_from(&self.salt);
            formatters
                .iter()
                .try_for_each(|it| write!(text, "\0{}", it.value(row)))
                .or_internal(FAILED)?;
            let hash = Sha256::digest(&text)[..8]
                .iter()
                .fold(0, |hash, byte| hash << 8 | u64::from(*byte));
            Ok(columns.iter().any(|column| column.is_valid(row)).then_some(hash))
        };
        (0..rows.num_rows()).map(hash).collect()
    }

    /// Takes the erased records out of what a chunk gave. `renamed` has the present names of columns.
    pub fn sift(
        &self,
        chunk: &Chunk,
        converted: &mut Converted,
        renamed: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (log, partition) = (log_of(&chunk.origin.source), chunk.origin.partition);
        let reached =
            |erasure: usize| self.reached.get(erasure).map(|it| offset_of(it, &log, partition));
        let offset = |record: u32| chunk.records[record as usize].offset;
        let furthest = (0..self.reached.len()).filter_map(reached).max();
        if chunk.records.iter().all(|record| Some(record.offset) >= furthest) {
            return Ok(());
        }
        let listed = self.records.get(&log).and_then(|it| it.get(&partition));
        let is_listed = |record: &u32| listed.is_some_and(|it| it.contains(&offset(*record)));
        let mut erased = BTreeSet::from_iter((0..chunk.records.len() as u32).filter(is_listed));
        let mut matches = vec![false; converted.record_of_row.len()];
        for Values { columns, hashes } in &self.values {
            let Some(rows) = &converted.rows else { break };
            let names = columns.iter().map(|name| renamed.get(name).unwrap_or(name));
            let hashed = self.hashes(rows, names)?.into_iter();
            for ((hash, record), matches) in hashed.zip(&converted.record_of_row).zip(&mut matches)
            {
                let is_erased =
                    hash.and_then(|hash| reached(*hashes.get(&hash)?)) > Some(offset(*record));
                *matches |= is_erased;
            }
        }
        // Where a record gives several plain rows and it is known which match, the others stay.
        let is_plain = converted.rows.as_ref().is_some_and(|it| it.column_by_name(OP).is_none());
        for (record, _) in converted.record_of_row.iter().zip(&matches).filter(|(_, it)| **it) {
            let _ = if is_plain { erased.remove(record) } else { erased.insert(*record) };
        }
        converted.without_rows(&matches)?;
        converted.leave_out(&erased)
    }
}

/// One more erasure, on its way into the list.
pub struct Erasing {
    table: Table,
    list: Erasures,
    entries: usize,
    is_empty: bool,
}

impl Erasing {
    /// `table` is an append table or a changelog.
    pub async fn begin(table: &Table) -> Result<Self> {
        let (mut list, mut reached) = (Erasures::load(table).await?, Offsets::new());
        if list.salt.is_empty() {
            list.salt = table.env().uuid().simple().to_string();
        }
        for (source, partition, at) in table.position().partitions() {
            if let Some(id) = source.parse::<SourceId>().ok().filter(|id| !id.is_replay) {
                let rewound_from = offset_of(&table.position().rolled_back_from, source, partition);
                raise_offset(&mut reached, &log_of(&id), partition, at.next.max(rewound_from));
            }
        }
        list.reached.push(reached);
        let records = list.records.values().flat_map(BTreeMap::values).map(BTreeSet::len);
        let entries = records.chain(list.values.iter().map(|it| it.hashes.len())).sum();
        Ok(Self { table: table.clone(), list, entries, is_empty: true })
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn add_record(&mut self, log: &str, partition: i32, offset: Offset) -> Result<()> {
        self.is_empty = false;
        // Only these give the same record at the same offset again.
        if !log
            .parse()
            .is_ok_and(|id: SourceId| matches!(id.input, Input::Topic(_) | Input::File(_)))
        {
            return Ok(());
        }
        let offsets =
            self.list.records.entry(log.to_owned()).or_default().entry(partition).or_default();
        self.entries += usize::from(offsets.insert(offset));
        self.check_room_for(0)
    }

    pub fn add_values(&mut self, rows: &RecordBatch, columns: &[String]) -> Result<()> {
        let (hashes, all) = (self.list.hashes(rows, columns.iter())?, &mut self.list.values);
        let index = all.iter().position(|it| it.columns == columns).unwrap_or_else(|| {
            all.push(Values { columns: columns.to_vec(), hashes: BTreeMap::new() });
            all.len() - 1
        });
        for hash in hashes.into_iter().flatten() {
            self.entries +=
                usize::from(all[index].hashes.insert(hash, self.list.reached.len() - 1).is_none());
        }
        self.is_empty &= rows.num_rows() == 0;
        self.check_room_for(0)
    }

    pub fn check_room_for(&self, more: usize) -> Result<()> {
        if self.entries + more <= MOST_ENTRIES {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "table {} would have to remember over {MOST_ENTRIES} erased records and values. Nothing was \
             erased. Narrow the condition, or use DELETE, which remembers none.",
            self.table.name()
        )))
    }

    /// Gives the id for the position, and deletes the lists that were replaced long ago.
    pub async fn store(self) -> Result<String> {
        let (table, storage) = (&self.table, self.table.lake().storage());
        let current = table.position().erasures.as_ref().map(|id| uri(table, id));
        let mut old = storage.list(&folder(table)).await?;

        let replaced_ms =
            old.iter().find(|it| Some(&it.uri) == current.as_ref()).map(|it| it.modified_ms);
        let is_settled =
            replaced_ms.is_some_and(|then_ms| table.env().now_ms() - then_ms > table.grace_ms());
        old.retain(|it| is_settled && Some(it.modified_ms) < replaced_ms);
        storage.delete(&Vec::from_iter(old.into_iter().map(|it| it.uri))).await?;
        let id = table.env().uuid().simple().to_string();
        table.lake().store(&uri(table, &id), &self.list).await.map(|()| id)
    }
}
