//! Chooses the files to rewrite, from metadata alone.
//!
//! A partition that still gets files is packed by tiers: a file joins a pack only if the others
//! together are as large. So a row is rewritten a few times in all, not at every run.

use std::cmp::Ordering;
use std::collections::HashMap;

use arrow::compute::SortOptions;
use frazil_base::Result;
use frazil_keyed::merged_cursor;
use frazil_lake::{Removal, ScanFile, Table};
use iceberg::spec::{NestedFieldRef, NullOrder, SortDirection, SortField, Transform};

use crate::retention::ingested_ms;

/// Fewer small files than this are left in a partition that still gets files.
const WORTH_PACKING: usize = 8;
/// A partition with no ingest for this long is packed in full.
pub(crate) const QUIET_MS: i64 = 3_600_000;
/// A file is rewritten once this many hundredths of its rows are deleted.
const DELETED_PERCENT: u64 = 30;
/// Several files are sorted as one, so that their bounds do not overlap.
const FILES_SORTED_TOGETHER: u64 = 8;
/// Files that cannot be told apart by size are still too many for one job.
const MAX_INPUTS: usize = 4_000;

#[derive(Clone)]
pub(crate) enum Job {
    /// Writes the live rows of these files anew. They are of one partition, and a log's oldest first.
    Rewrite(Vec<ScanFile>),
    /// Puts the deletes of this file into one delete file.
    JoinDeletes(ScanFile),
}

impl Job {
    pub fn inputs(&self) -> &[ScanFile] {
        match self {
            Self::Rewrite(files) => files,
            Self::JoinDeletes(file) => std::slice::from_ref(file),
        }
    }

    /// Known only where rows carry their time of ingest.
    pub fn due_since_ms(&self, table: &Table) -> Option<i64> {
        let times = self.inputs().iter().filter_map(|file| ingested_ms(table, file));
        let mut times: Vec<_> = times.map(|(_, last)| last).collect();
        times.sort_unstable();
        let when_quiet = || Some((times.last()? + QUIET_MS).min(table.env().now_ms()));
        times.get(WORTH_PACKING - 1).copied().or_else(when_quiet)
    }
}

/// `keyed` is the table that `table` is merged into.
pub(crate) async fn plan(table: &Table, keyed: Option<&Table>, force: bool) -> Result<Vec<Job>> {
    let files = table.files().await?;
    let deleted = deleted_rows(&files);
    let (mut partitions, mut places) = (Vec::<Vec<Candidate>>::new(), HashMap::new());
    for (file, deleted) in files.iter().zip(deleted) {
        let partition = (file.spec_id(), file.file().partition());
        let place = *places.entry(partition).or_insert(partitions.len());
        if place == partitions.len() {
            partitions.push(Vec::new());
        }
        partitions[place].push(Candidate { file, deleted });
    }
    let rules = Rules {
        table,
        force,
        is_sorted: declared_order(table).is_some(),
        target_bytes: table.target_file_bytes() as u64,
        // A file with both merged and unmerged changes would be read again in full by the merge.
        last_sequence: keyed.map_or(i64::MAX, |keyed| merged_cursor(keyed).sequence),
    };
    Ok(partitions.into_iter().flat_map(|files| rules.jobs_for(files)).collect())
}

/// A delete file that covers several data files counts for each in equal parts.
fn deleted_rows(files: &[ScanFile]) -> Vec<u64> {
    let mut sharers = HashMap::<&str, u64>::new();
    for delete in files.iter().flat_map(|file| &file.deletes) {
        *sharers.entry(delete.file().file_path()).or_default() += 1;
    }
    let of_file = |file: &ScanFile| {
        let deletes = file.deletes.iter().map(|delete| delete.file());
        let shares = deletes.map(|delete| delete.record_count() / sharers[delete.file_path()]);
        shares.sum::<u64>().min(file.rows())
    };
    files.iter().map(of_file).collect()
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    file: &'a ScanFile,
    deleted: u64,
}

impl Candidate<'_> {
    fn live_bytes(&self) -> u64 {
        let live_share = 1.0 - self.deleted as f64 / self.file.rows().max(1) as f64;
        (self.file.bytes() as f64 * live_share) as u64
    }

    fn is_deleted_enough(&self) -> bool {
        self.deleted > 0 && self.deleted * 100 >= self.file.rows() * DELETED_PERCENT
    }
}

struct Rules<'a> {
    table: &'a Table,
    force: bool,
    is_sorted: bool,
    target_bytes: u64,
    last_sequence: i64,
}

impl Rules<'_> {
    fn jobs_for(&self, mut files: Vec<Candidate>) -> Vec<Job> {
        let times = files.iter().map(|candidate| ingested_ms(self.table, candidate.file));
        let newest_ms = times.map(|times| times.map_or(i64::MAX, |(_, last)| last)).max();
        let is_quiet =
            newest_ms.is_some_and(|newest| newest < self.table.env().now_ms() - QUIET_MS);
        files.retain(|candidate| candidate.file.sequence() <= self.last_sequence);

        let keeps_deletes = !self.force && !self.table.is_copy_on_write();
        let must_go = |c: &Candidate| {
            c.is_deleted_enough()
                || !keeps_deletes && !c.file.deletes.is_empty()
                || self.is_misplaced(c.file, is_quiet)
        };
        let (mut chosen, mut others): (Vec<_>, Vec<_>) = files.into_iter().partition(must_go);
        others.sort_by_key(|candidate| candidate.file.bytes());
        let small =
            others.partition_point(|candidate| candidate.file.bytes() < self.target_bytes / 2);
        let packed = if self.force || is_quiet { small } else { lowest_tier(&others[..small]) };
        chosen.extend(others.drain(..packed));
        chosen.sort_by_key(|candidate| (candidate.file.sequence(), candidate.file.path()));
        // Files of neighbouring keys go together, so that what is made of them has tight bounds.
        if let Some(key) = first_of_key(self.table).filter(|_| !self.is_sorted) {
            let lower = |candidate: &Candidate| candidate.file.bounds(key).lower;
            chosen.sort_by(|a, b| lower(a).partial_cmp(&lower(b)).unwrap_or(Ordering::Equal));
        }

        let (bins, alone): (Vec<_>, Vec<_>) =
            self.bins(chosen).into_iter().partition(|bin| bin.len() > 1 || bin.iter().any(must_go));
        let rewrite =
            |bin: Vec<Candidate>| Job::Rewrite(bin.iter().map(|c| c.file.clone()).collect());
        let staying = others.into_iter().chain(alone.into_iter().flatten());
        let joins = staying
            .filter(|candidate| candidate.file.own_deletes().count() >= Removal::WORTH_JOINING);
        let joins = joins.map(|candidate| Job::JoinDeletes(candidate.file.clone()));
        bins.into_iter().map(rewrite).chain(joins).collect()
    }

    /// Whether it has another partitioning or order than its table. A small file that ingest or a
    /// merge left unsorted waits for others to be packed with.
    fn is_misplaced(&self, file: &ScanFile, is_quiet: bool) -> bool {
        let (metadata, order) =
            (self.table.metadata(), file.file().sort_order_id().filter(|id| *id > 0));
        let may_wait =
            order.is_none() && file.bytes() < self.target_bytes / 2 && !self.force && !is_quiet;
        file.spec_id() != metadata.default_partition_spec_id()
            || self.is_sorted
                && order.map(i64::from) != Some(metadata.default_sort_order_id())
                && !may_wait
    }

    fn bins<'a>(&self, files: Vec<Candidate<'a>>) -> Vec<Vec<Candidate<'a>>> {
        let limit = self.target_bytes.saturating_mul(if self.is_sorted {
            FILES_SORTED_TOGETHER
        } else {
            1
        });
        let (mut bins, mut bytes) = (Vec::<Vec<Candidate>>::new(), 0);
        for candidate in files {
            bytes += candidate.live_bytes();
            match bins.last_mut() {
                Some(bin) if bytes <= limit && bin.len() < MAX_INPUTS => bin.push(candidate),
                _ => {
                    bins.push(vec![candidate]);
                    bytes = candidate.live_bytes();
                }
            }
        }
        bins
    }
}

/// How many of `small`, which rise in size, are worth packing now.
fn lowest_tier(small: &[Candidate]) -> usize {
    let (mut count, mut smaller_bytes) = (0, 0);
    for (index, candidate) in small.iter().enumerate() {
        if index + 1 >= WORTH_PACKING && candidate.file.bytes() <= smaller_bytes {
            count = index + 1;
        }
        smaller_bytes += candidate.file.bytes();
    }
    count
}

/// The column by whose bounds a merge finds a table's rows.
pub(super) fn first_of_key(table: &Table) -> Option<&NestedFieldRef> {
    table.column(table.key().first()?).ok().filter(|_| !table.kind().is_log())
}

/// `None` too for an order that another engine declared by transforms or nested fields.
pub(super) fn declared_order(table: &Table) -> Option<Vec<(usize, SortOptions)>> {
    let column = |field: &SortField| {
        let mut columns = table.schema().as_struct().fields().iter();
        let index = columns.position(|column| column.id == field.source_id)?;
        let descending = field.direction == SortDirection::Descending;
        let nulls_first = field.null_order == NullOrder::First;
        (field.transform == Transform::Identity)
            .then_some((index, SortOptions { descending, nulls_first }))
    };
    let order: Vec<_> =
        table.metadata().default_sort_order().fields.iter().map(column).collect::<Option<_>>()?;
    (!order.is_empty()).then_some(order)
}
