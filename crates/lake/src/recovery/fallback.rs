//! Makes a table's newest metadata file again, from the last whole one and the receipts since.

use frazil_base::Result;

use iceberg::TableUpdate;
use uuid::Uuid;

use super::versions::no_version_in;
use crate::ancestry::POSITION_KEY;
use crate::catalog::metadata::{file_name, new_file_uri, next_version, version_of, write};
use crate::catalog::{TableName, main_branch};
use crate::commit::Receipt;
use crate::{Lake, Table};

impl Lake {
    /// Writes a version to follow the damaged one at `lost`. Gives it, and what it lacks.
    pub(super) async fn remake_version(
        &self,
        name: &TableName,
        folder: &str,
        uuid: Option<Uuid>,
        lost: &str,
    ) -> Result<(Table, String)> {
        let whole = self.whole_before(name, folder, uuid, lost).await?;
        let whole = self.rewritten_for(whole.ok_or_else(|| no_version_in(folder))?, folder).await?;
        let (metadata, receipts) = (whole.metadata(), self.receipts(whole.uuid()).await?);
        let later = receipts.iter().filter(|it| it.sequence > whole.last_commit());
        let (mut updates, mut landed, mut kept) = (Vec::new(), None, None);
        for Receipt { sequence, snapshot, .. } in later {
            landed = Some(*sequence);
            // One from before a move, or in columns that only the lost file had, is of no use.
            if let Some(TableUpdate::AddSnapshot { snapshot }) = snapshot.as_deref()
                && snapshot.manifest_list().starts_with(&whole.uri(""))
                && *sequence > metadata.last_sequence_number()
                && snapshot.schema_id() == Some(metadata.current_schema_id())
                && let Some(position) = snapshot.summary().additional_properties.get(POSITION_KEY)
            {
                let mirror = [(POSITION_KEY.to_owned(), position.clone())].into();
                updates.extend([
                    TableUpdate::AddSnapshot { snapshot: snapshot.clone() },
                    main_branch(snapshot.snapshot_id()),
                    TableUpdate::SetProperties { updates: mirror },
                ]);
                kept = landed;
            }
        }
        let uri = new_file_uri(folder, Some(lost), self.env());
        let next = next_version(whole.loaded(), updates, self.env().now_ms())?;
        write(&**self.table_storage(), &uri, &next).await?;
        let table = self.version_in(name, &uri).await?.ok_or_else(|| no_version_in(folder))?;
        for receipt in receipts.iter().filter(|it| it.sequence > table.last_commit()) {
            self.set_aside(&self.receipt_uri(table.uuid(), receipt.sequence)).await?;
        }
        let is_commit =
            kept.is_some() && receipts.last().is_some_and(|it| it.metadata_file == file_name(lost));
        let before = file_name(&whole.loaded().metadata_location);
        let outcome = if is_commit && kept == landed {
            format!("made again from {before} and its receipt. No row is lost.")
        } else if kept == landed && !receipts.is_empty() {
            format!(
                "replaced by {before}. Frazil's commits are all there. What else it held is gone: \
                 a change of columns or settings, or another engine's commit. Apply your \
                 definitions again."
            )
        } else {
            let ends = table.position().partitions().map(|(source, partition, at)| {
                format!("offset {} of {source} partition {partition}", at.next)
            });
            let ends = Some(Vec::from_iter(ends).join(", ")).filter(|ends| !ends.is_empty());
            format!(
                "replaced by {before}. The commits after number {} are gone, so the table goes on \
                 from {}. A pipeline that pulls reads those records again while its source has \
                 them. Deliver files and pushed records again.",
                table.last_commit(),
                ends.as_deref().unwrap_or("where it was then")
            )
        };
        Ok((table, format!("{lost} is {outcome}")))
    }

    async fn whole_before(
        &self,
        name: &TableName,
        folder: &str,
        uuid: Option<Uuid>,
        lost: &str,
    ) -> Result<Option<Table>> {
        for uris in self.versions_in(folder).await?.into_values().rev() {
            if version_of(&uris[0]) >= version_of(lost) {
                continue;
            }
            let mut rivals = self.whole_among(name, &uris, uuid).await?;
            let Some(first) = rivals.first() else { continue };
            let receipts = self.receipts(first.uuid()).await?;
            // Of writers that raced, the one that won has a receipt.
            rivals.sort_by_key(|rival| {
                let file = file_name(&rival.loaded().metadata_location);
                receipts.iter().any(|receipt| receipt.metadata_file == file)
            });
            return Ok(rivals.pop());
        }
        Ok(None)
    }
}
