//! The commits of the tables that a field routes to. Each lands before the trunk's.

use std::collections::{BTreeMap, BTreeSet};

use frazil_base::{Error, Result};
use frazil_definitions::quote_identifier;
use frazil_formats::Record;
use frazil_lake::{Table, each_offset, offset_of};
use futures::{StreamExt, stream};

use super::pending::PendingCommit;
use super::{Pull, TABLES_AT_ONCE};
use crate::chunk::{Origin, size_of_record};
use crate::route::Route;
use crate::summary::Summary;

/// Each table has a writer of its own, so their memory adds up.
const MOST_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Branches {
    pending: BTreeMap<String, PendingCommit>,
    /// Also those that `exclude_tables` leaves out.
    pub records: u64,
    bytes: usize,
}

impl Branches {
    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    /// Takes the records that have a table of their own. Gives back the others, and the newest trunk.
    pub async fn take(
        &mut self,
        (route, trunk): (&Route, &Table),
        origin: &Origin,
        records: Vec<Record>,
        pull: &Pull,
        room: &mut Option<u64>,
    ) -> Result<(Vec<Record>, Table)> {
        let (mut all, count) = (route.values_of(records).await?, &mut self.records);
        let is_left_out = |value: &String| route.leaves_out(value);
        *count +=
            all.extract_if(.., |(value, _)| value.as_ref().is_some_and(is_left_out)).count() as u64;
        let seen = BTreeSet::from_iter(all.iter().filter_map(|(value, _)| value.as_deref()));
        let (trunk, values) = route.admit_values(trunk, seen).await?;
        let (mut unrouted, mut by_value) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (value, record) in all {
            match value.filter(|it| values.routed.contains(it)) {
                Some(value) => by_value.entry(value).or_default().push(record),
                None => unrouted.push(record),
            }
        }
        for (value, records) in by_value {
            self.records += records.len() as u64;
            self.bytes += records.iter().map(size_of_record).sum::<usize>();
            let branch = route.branch(&value);
            let mut pending = match self.pending.remove(&value) {
                Some(pending) => pending,
                None => PendingCommit::new(&branch, ready_table(&branch, pull).await?)?,
            };
            let origin = Origin { decoder: branch.decoder().await?, ..origin.clone() };
            let taken = Box::pin(pending.take_routed(origin, records, room)).await;
            taken.map_err(|error| error.during(format_args!("table {}", branch.spec.table())))?;
            self.pending.insert(value, pending);
        }
        Ok((unrouted, trunk))
    }

    /// `None` if one was stale.
    pub async fn commit(self) -> Result<Option<Summary>> {
        let commits = Vec::from_iter(self.pending.into_values().map(PendingCommit::commit_own));
        let outcomes: Vec<_> = stream::iter(commits).buffered(TABLES_AT_ONCE).collect().await;
        let mut total = Some(Summary::default());
        for outcome in outcomes {
            total = total.zip(outcome?.0).map(|(mut total, own)| {
                total += &own;
                total
            });
        }
        Ok(total.map(|total| Summary { records: self.records, ..total }))
    }
}

/// The trunk has moved on, so what a rollback took from a branch would never come again.
async fn ready_table(branch: &Route, pull: &Pull) -> Result<Option<Table>> {
    let Some(mut table) = branch.table().await? else { return Ok(None) };
    if branch.is_displaced_by(&table) {
        return Err(Error::needs_repair(format_args!(
            "another table has taken the name {}. Rename that, or name the value in exclude_tables.",
            branch.spec.table()
        )));
    }
    branch.give_way(&mut table, pull).await?;
    let (own, position) = (branch.topic_id().to_string(), table.position());
    let reached = position.offsets();
    let was_rolled_back =
        each_offset(&position.rolled_back_from).any(|(source, partition, next)| {
            source == own && offset_of(&reached, source, partition) < next
        });
    if was_rolled_back {
        return Err(Error::needs_repair(format_args!(
            "table {} was rolled back. To read its records again, run ALTER PIPELINE {} REBUILD TABLE {}.",
            branch.spec.table(),
            quote_identifier(branch.name()),
            branch.spec.table().to_sql()
        )));
    }
    Ok(Some(table))
}
