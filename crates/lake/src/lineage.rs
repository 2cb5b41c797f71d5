//! Finds the position of a table whose ancestry another engine's expiry has cut.
//!
//! The property is wrong if a rollback came before that expiry. Earlier metadata files still have
//! the expired snapshots, and tell. Where those are gone too, the rows must bear the property out.

use std::collections::BTreeSet;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use frazil_base::{ErrorKind, Result};
use futures::TryStreamExt;
use iceberg::spec::{SnapshotRef, TableMetadata};

use crate::ancestry::{Found, POSITION_KEY, ancestors, mirror_in, position_along};
use crate::catalog::metadata::parse;
use crate::columns::{PARTITION, SOURCE};
use crate::source_id::is_replay;
use crate::{Cursor, Read, Table, TableKind, offset_of, raise_offset};

const MAX_EARLIER_VERSIONS: usize = 100;

impl Table {
    pub(crate) async fn trace_position(&self) -> Result<Found> {
        let mut line = Vec::from_iter(ancestors(self.metadata(), self.snapshot()).cloned());
        self.extend_past_expiry(&mut line).await?;
        let mirror = mirror_in(self.metadata())?;
        Ok(match position_along(self.metadata(), mirror.as_ref(), &line)? {
            Found::Unproven(position) if self.rows_bear_out_position().await? => {
                Found::Known(position)
            }
            Found::Unproven(_) => Found::Unknown,
            found => {
                tracing::debug!("earlier metadata gives the ancestry that expiry cut");
                found
            }
        })
    }

    /// Commits the property as the position, where that is unknown. Returns whether it was.
    pub(crate) async fn accept_last_position(&self) -> Result<bool> {
        let mirror =
            mirror_in(self.metadata())?.filter(|_| self.check_position_is_known().is_err());
        let Some(mut position) = mirror else { return Ok(false) };
        position.epoch = self.metadata().next_sequence_number();
        self.with_position(Found::Known(position))?.fence().await.map(|_| true)
    }

    async fn extend_past_expiry(&self, line: &mut Vec<SnapshotRef>) -> Result<()> {
        let mut log = self.metadata().metadata_log().to_vec();
        for _ in 0..MAX_EARLIER_VERSIONS {
            let (Some(entry), Some(oldest)) = (log.pop(), line.last().cloned()) else { break };
            let content = match self.storage().get(&entry.metadata_file).await {
                Err(error) if error.kind() == ErrorKind::Denied => break,
                content => content?,
            };
            let Some(content) = content else { continue };
            let Ok(earlier) = parse::<TableMetadata>(&entry.metadata_file, &content) else {
                continue;
            };
            // PyIceberg's expiry also takes the parent's id from its child.
            let as_it_was = earlier.snapshot_by_id(oldest.snapshot_id()).unwrap_or(&oldest);
            line.extend(ancestors(&earlier, Some(as_it_was)).skip(1).cloned());
            let is_own =
                |it: &SnapshotRef| it.summary().additional_properties.contains_key(POSITION_KEY);
            let is_newer = |it: &SnapshotRef| it.sequence_number() > earlier.last_sequence_number();
            if line.iter().any(is_own) || line.last().is_some_and(is_newer) {
                break;
            }
            if log.is_empty() {
                log = earlier.metadata_log().to_vec();
            }
        }
        Ok(())
    }

    /// A log must have the last record of every partition. A keyed table's rows cannot show a lost
    /// delete, and a view recomputes in any case.
    async fn rows_bear_out_position(&self) -> Result<bool> {
        if !self.kind().is_log() {
            return Ok(self.kind() != TableKind::Keyed);
        }
        let (position, mut before_last) = (self.position(), Cursor::default());
        let mut missing = BTreeSet::new();
        for (source, partition, at) in position.partitions() {
            let floor = at.first.max(offset_of(&position.floor, source, partition));
            let has_last = at.next > floor && !is_replay(source);
            raise_offset(
                &mut before_last.offsets,
                source,
                partition,
                at.next + -i64::from(has_last),
            );
            missing.extend(has_last.then(|| (source.to_owned(), partition)));
        }
        let read = Read { keep_deleted: true, ..Read::columns([SOURCE, PARTITION]) };
        let mut batches = self.appended_since(&before_last).await?.read(read);
        while let Some(batch) = batches.try_next().await? {
            let sources = batch.column(0).as_string::<i32>().iter();
            for place in sources.zip(batch.column(1).as_primitive::<Int32Type>()) {
                if let (Some(source), Some(partition)) = place {
                    missing.remove(&(source.to_owned(), partition));
                }
            }
        }
        Ok(missing.is_empty())
    }
}
