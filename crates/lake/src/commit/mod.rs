//! The only code that changes Iceberg metadata.
//!
//! Every attempt is validated against one version of the table, and asserts exactly that version:
//! its UUID, snapshot, schema and partitioning. Nothing is rebased behind a check. After any answer
//! but success the table is loaded again and the attempt is judged by what it holds. No file is
//! deleted here.

mod alter;
mod append;
mod batch;
mod board;
mod expiry;
mod fill;
mod layout;
mod migrate;
mod receipts;
mod restart;
mod restructure;
mod rewrite;
mod snapshot;
mod summary;

use frazil_base::{Error, Result};
use iceberg::spec::{DataContentType, MAIN_BRANCH};
use iceberg::{TableRequirement, TableUpdate};

pub use self::append::Appending;
pub use self::batch::{Advance, Batch, InputAdvance};
pub(crate) use self::receipts::Receipt;
pub use self::restart::Restart;
pub use self::rewrite::{Operation, Rewrite, Rewriting};
use crate::catalog::CommitOutcome;
use crate::{NewFile, Table};

impl Table {
    fn requirements(&self) -> Vec<TableRequirement> {
        let metadata = self.metadata();
        vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.to_owned(),
                snapshot_id: metadata.current_snapshot_id(),
            },
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: metadata.current_schema_id(),
            },
            TableRequirement::DefaultSpecIdMatch {
                default_spec_id: metadata.default_partition_spec_id(),
            },
        ]
    }

    async fn send(
        &self,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Sent> {
        Ok(match self.lake().catalog().commit(self.loaded(), requirements, updates).await {
            CommitOutcome::Committed(loaded) => {
                Sent::Landed(Table::current(self.lake(), loaded).await?)
            }
            CommitOutcome::Conflict => Sent::Unsure(Doubt::Conflict),
            CommitOutcome::Unknown(error) => Sent::Unsure(Doubt::Unknown(error)),
            CommitOutcome::Rejected(error) => Sent::Unsure(Doubt::Rejected(error)),
        })
    }

    /// Cleanup may delete an unreachable file after the grace period. Committing only within half
    /// of it leaves the other half for clocks that disagree.
    fn is_young(&self, file: &NewFile) -> bool {
        let is_young = self.env().now_ms() - file.written_ms < self.grace_ms() / 2;
        if !is_young {
            tracing::debug!(file = file.file.file_path(), "a file is too old to commit");
        }
        is_young
    }

    /// Whether a file is readable as this version's columns, has all its required ones, and was
    /// begun after the last barrier.
    fn accepts(&self, file: &NewFile) -> bool {
        let metadata = self.metadata();
        let Some(written) = metadata.schema_by_id(file.schema_id) else { return false };
        let mut required = self.schema().as_struct().fields().iter().filter(|field| field.required);
        let stored = metadata.schema_by_id(self.schema().schema_id()).unwrap_or(self.schema());
        let Ok(shown) = crate::schema::without_replaced(written) else { return false };
        let is_parquet_delete = file.file.content_type() != DataContentType::Data
            && file.file.content_offset().is_none();
        metadata.partition_spec_by_id(file.spec_id).is_some()
            && file.resumed_at == self.position().resumed_at
            && !(is_parquet_delete && self.is_format_3())
            && required.all(|field| written.field_by_id(field.id).is_some_and(|was| was.required))
            && (shown.as_ref().unwrap_or(written).field_id_to_fields().keys())
                .all(|id| stored.field_by_id(*id).is_some())
    }
}

enum Sent {
    Landed(Table),
    Unsure(Doubt),
}

/// None of these proves that the commit did not land.
enum Doubt {
    Conflict,
    Unknown(Error),
    Rejected(Error),
}

/// Bounds the attempts at one commit.
#[derive(Default)]
struct Attempts {
    conflicts: u32,
    failures: u32,
    last: Option<Doubt>,
}

impl Attempts {
    const MAX_CONFLICTS: u32 = 40;
    const MAX_FAILURES: u32 = 5;

    /// Records the doubt, and gives the table by which to judge it.
    async fn reload_after(&mut self, doubt: Doubt, table: &Table) -> Result<Table> {
        match doubt {
            Doubt::Conflict => self.conflicts += 1,
            _ => self.failures += 1,
        }
        if self.conflicts > 1 || self.failures > 0 {
            table.env().back_off(self.conflicts / 2 + 2 * self.failures).await;
        }
        self.last = Some(doubt);
        table.reload().await
    }

    /// To be asked only once the table has shown that the last attempt did not land.
    fn allow_another(&mut self, table: &Table) -> Result<()> {
        let error = match self.last.take() {
            Some(Doubt::Rejected(error)) => error,
            Some(Doubt::Unknown(error)) if self.failures >= Self::MAX_FAILURES => error,
            Some(Doubt::Conflict) if self.conflicts >= Self::MAX_CONFLICTS => Error::unavailable(
                "other writers keep committing first. Nothing is lost: the next run tries again.",
            ),
            _ => return Ok(()),
        };
        Err(error.during(format_args!("cannot commit to table {}", table.name())))
    }
}
