//! Takes a table as its catalog has it, where writers have stopped because it may lack rows.

use frazil_base::Result;

use super::Mended;
use crate::Lake;
use crate::catalog::TableName;
use crate::storage::unless_damaged;

impl Lake {
    /// `None` if nothing was in doubt.
    pub async fn accept(&self, name: &TableName) -> Result<Option<Mended>> {
        self.check_is_home().await?;
        let Some(loaded) = unless_damaged(self.unguarded().load_table(name).await)? else {
            return match unless_damaged(self.repair(Some(name)).await?.pop().transpose())? {
                Some(mended) => Ok(mended),
                None => self.abandon(name).await.map(Some),
            };
        };
        if loaded.is_none() {
            let is_expected = self.records().get(name).await?.is_some();
            return Ok(Some(self.forget(name).await?).filter(|_| is_expected));
        }
        let went_back = self.give_up_later_versions(name).await?;
        let how = match self.existing_table(name).await?.accept_last_position().await? {
            true => "goes on from the position that Frazil last committed",
            false if went_back => "goes on from the version that the catalog has",
            false => return Ok(None),
        };
        Ok(Some(Mended::new(name, how)))
    }

    /// For a table of which no version can be read.
    pub(super) async fn abandon(&self, name: &TableName) -> Result<Mended> {
        let pointer = self.unguarded().pointer(name).await?.unwrap_or_default();
        self.records().forget(name, None).await?;
        self.unguarded().drop_table(name).await?;
        let how = format!(
            "neither {pointer} nor an earlier version is whole, so the table is gone from the \
             catalog, with any rows. Its files stay. Apply your definitions to make it anew."
        );
        Ok(Mended::new(name, how))
    }

    pub(super) async fn forget(&self, name: &TableName) -> Result<Mended> {
        self.records().forget(name, None).await?;
        Ok(Mended::new(name, "no longer expected in the catalog"))
    }

    /// Returns whether there were any. Cleanup then deletes what they wrote.
    async fn give_up_later_versions(&self, name: &TableName) -> Result<bool> {
        let first = self.existing_table(name).await?;
        let files = first.storage().list(&first.uri("metadata/")).await?;
        let board = self.storage().list(&self.board_folder(first.uuid())).await?;
        let (receipt, was_dropped) =
            (self.newest_receipt(first.uuid()).await?, first.was_dropped().await?);
        // Loaded after the listings, so that no commit of a live writer looks later.
        let table = first.reload().await?;
        let mut later = Vec::new();
        for file in files.into_iter().filter(|file| table.is_earlier_than(&file.uri)) {
            if !table.is_another_tables(&file.uri).await? {
                later.push(file.uri);
            }
        }
        let is_behind = receipt.is_some_and(|receipt| receipt.sequence > table.last_commit());
        if table.uuid() != first.uuid() || !(was_dropped || is_behind || !later.is_empty()) {
            return Ok(false);
        }
        table.storage().delete(&later).await?;
        self.storage().delete(&Vec::from_iter(board.into_iter().map(|it| it.uri))).await?;
        table.leave_receipt(true).await;
        Ok(true)
    }
}
