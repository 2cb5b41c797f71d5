//! Notices a catalog that went back in time, as one does that is restored from a backup.
//!
//! Invariant: no snapshot is committed on, and no file is deleted from, a version of a table that is
//! older than one of its receipts. A receipt is written to the board only after its commit has landed.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use iceberg::TableUpdate;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::board::{Board, hint};
use crate::catalog::metadata::{file_name, version_of};
use crate::custody::TableRecord;
use crate::storage::ObjectInfo;
use crate::{Kind, Lake, Table, TableKind};

/// A folder that another table shares may have any number of that one's versions.
const LATER_VERSIONS_READ: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub sequence: i64,
    /// The name alone, which a move of the lake leaves true.
    pub metadata_file: String,
    /// Adds the commit's snapshot, should that file be lost.
    pub snapshot: Option<Box<TableUpdate>>,
}

impl Stored for Receipt {
    const NAME: &'static str = "commit receipt";
    const FORMAT: u32 = Kind::CommitReceipt.format();
}

impl Lake {
    pub(crate) fn receipt_uri(&self, table: Uuid, sequence: i64) -> String {
        format!("{}landed-{sequence}", self.board_folder(table))
    }

    pub(crate) async fn newest_receipt(&self, table: Uuid) -> Result<Option<Receipt>> {
        let Some(sequence) = self.list_board(table, 0).await?.landed else { return Ok(None) };
        self.load(&self.receipt_uri(table, sequence)).await
    }

    /// Oldest first.
    pub(crate) async fn receipts(&self, table: Uuid) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::<Receipt>::new();
        for object in self.storage().list(&self.board_folder(table)).await? {
            if file_name(&object.uri).starts_with("landed-") {
                receipts.extend(self.load::<Receipt>(&object.uri).await?);
            }
        }
        receipts.sort_by_key(|receipt| receipt.sequence);
        Ok(receipts)
    }
}

impl Table {
    /// Fails if this table must not be maintained: its lake was moved, or its catalog went back.
    /// It then stores what protects a table that Frazil has not committed to for long.
    pub async fn confirmed(&self) -> Result<Table> {
        self.lake().check_is_home().await?;
        let board = self.board().await?;
        self.is_passed(&board).await?;
        if self.awaits_rename() || self.has_traced_position() {
            return Box::pin(self.fence()).await;
        }
        if board.landed.is_none() && self.last_commit() > 0 {
            self.leave_receipt(true).await;
        }
        Ok(self.clone())
    }

    /// Whether a later commit has landed. It fails if the catalog does not have that one.
    pub(super) async fn is_passed(&self, board: &Board) -> Result<bool> {
        let landed = board.landed.unwrap_or(0);
        // With no receipt yet, only the table's folder can tell.
        let mut files = Vec::new();
        if board.landed.is_none() && self.last_commit() > 0 {
            files = hint(self.storage().list(&self.uri("metadata/")).await).unwrap_or_default();
        }
        let looks_passed = board.is_dropped
            || landed > self.last_commit()
            || self.later_version_among(&files).await?.is_some();
        if !looks_passed {
            return Ok(false);
        }
        let newest = self.reload().await?;
        if newest.uuid() != self.uuid() {
            return Ok(true);
        }
        if board.is_dropped {
            return Err(newest.went_back(format_args!("it was dropped")));
        }
        if newest.last_commit() < landed {
            return Err(newest.went_back(format_args!(
                "it is at commit {}, and commit {landed} has landed",
                newest.last_commit()
            )));
        }
        newest.check_none_is_later(&files).await.map(|()| true)
    }

    pub(crate) async fn was_dropped(&self) -> Result<bool> {
        Ok(self.board().await?.is_dropped)
    }

    /// Fails if the catalog went back. `files` were listed before this version was loaded.
    pub async fn check_is_newest(&self, files: &[ObjectInfo]) -> Result<()> {
        self.is_passed(&self.board().await?).await?;
        self.check_none_is_later(files).await
    }

    async fn check_none_is_later(&self, files: &[ObjectInfo]) -> Result<()> {
        match self.later_version_among(files).await? {
            Some(later) => Err(self.went_back(format_args!("{later} is a later version"))),
            None => Ok(()),
        }
    }

    /// Another engine leaves no receipt. But a commit that failed is at most one version ahead.
    pub(crate) async fn later_version_among(&self, files: &[ObjectInfo]) -> Result<Option<String>> {
        let later = Vec::from_iter(files.iter().filter(|file| self.is_earlier_than(&file.uri)));
        for file in later.into_iter().take(LATER_VERSIONS_READ) {
            if !self.is_another_tables(&file.uri).await? {
                return Ok(Some(file.uri.clone()));
            }
        }
        Ok(None)
    }

    /// Whether a metadata file says that it is of another table.
    pub async fn is_another_tables(&self, uri: &str) -> Result<bool> {
        self.storage().is_metadata_of_another(uri, self.uuid()).await
    }

    pub(crate) fn is_earlier_than(&self, uri: &str) -> bool {
        let versions = version_of(&self.loaded().metadata_location).zip(version_of(uri));
        versions.is_some_and(|(own, other)| other > own.saturating_add(1))
    }

    fn went_back(&self, sign: std::fmt::Arguments) -> Error {
        Error::needs_repair(format_args!(
            "the catalog has an old version of table {}: {sign}. It may have been restored from a \
             backup. Nothing is lost: run `frazil repair`.",
            self.name()
        ))
    }

    /// A table's first receipt follows its record, so that a record that fails is tried again.
    pub(crate) async fn leave_receipt(&self, is_first: bool) {
        let (lake, sequence) = (self.lake(), self.last_commit());
        let leave = async {
            if is_first {
                lake.records().put(&self.record()).await?;
                // A drop that came first has not seen the record, and `repair` would undo it.
                if lake.home().has_dropped(self.uuid()).await? {
                    lake.records().forget(self.name(), None).await?;
                    // A table that has taken the name since has just lost its record.
                    if let Some(successor) = lake.table(self.name()).await?
                        && successor.uuid() != self.uuid()
                        && successor.kind() != TableKind::Foreign
                    {
                        Box::pin(successor.leave_receipt(true)).await;
                    }
                    return Ok(());
                }
            }
            let metadata_file = file_name(&self.loaded().metadata_location).to_owned();
            let own = self.snapshot().filter(|it| it.sequence_number() == sequence);
            let snapshot =
                own.map(|it| TableUpdate::AddSnapshot { snapshot: (**it).clone() }.into());
            let receipt = Receipt { sequence, metadata_file, snapshot };
            lake.store(&lake.receipt_uri(self.uuid(), sequence), &receipt).await
        };
        hint(leave.await);
    }

    pub(crate) fn record(&self) -> TableRecord {
        let location = self.metadata().location().trim_end_matches('/').to_owned();
        TableRecord { name: self.name().clone(), uuid: self.uuid(), location }
    }
}
