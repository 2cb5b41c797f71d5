//! What a run must mind in a table that was rewound, rebuilt or erased from.

use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::Definitions;
use frazil_lake::Table;

use super::base::{Amended, Route};
use crate::chunk::Chunk;
use crate::convert::Converted;
use crate::erasures::Erasures;

impl Route {
    /// A run that began before its query was mended would read the records again through the old one.
    pub(crate) async fn check_is_newest(&self, table: &Table) -> Result<()> {
        let barrier = Some(table.position().last_rollback());
        let is_checked = |it: &Amended| it.is_exempt || it.checked_at == barrier;
        if barrier == Some((0, 0)) || is_checked(&self.amended.lock()) {
            return Ok(());
        }
        if let Ok(stored) = Definitions::load(&self.lake).await?.ingest_spec(self.name())
            && stored.for_topic(self.topic()).recipe()? != self.spec.recipe()?
        {
            return Err(Error::unavailable(format_args!(
                "pipeline {} was changed while it ran. The next run uses its new definition.",
                self.name()
            )));
        }
        self.amended.lock().checked_at = barrier;
        Ok(())
    }

    pub(crate) async fn leave_out_erased(
        &self,
        table: &Table,
        chunk: &Chunk,
        converted: &mut Converted,
    ) -> Result<()> {
        let owner = self.stands_in.as_ref().map_or(table, |it| &it.table);
        let may_read_again = self.stands_in.is_some()
            || chunk.origin.source.is_replay
            || table.position().retractions.has_reread();
        let Some(id) = owner.position().erasures.as_ref().filter(|_| may_read_again) else {
            return Ok(());
        };
        let known = self.amended.lock().erasures.clone().filter(|(known, _)| known == id);
        let erasures = match known {
            Some((_, erasures)) => erasures,
            None => Arc::new(Erasures::load(owner).await?),
        };
        self.amended.lock().erasures = Some((id.clone(), erasures.clone()));
        erasures.sift(chunk, converted, &self.former_names(Some(table)))
    }
}
