//! What a run must mind in a table that was rewound, rebuilt or erased from.

use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Error, Result};
use frazil_definitions::Definitions;
use frazil_lake::Table;

use super::base::{Amended, Route};
use crate::chunk::Chunk;
use crate::convert::Converted;
use crate::driver::Pull;
use crate::erasures::Erasures;

const PAUSE_POLL: Duration = Duration::from_millis(250);

impl Route {
    /// A run that began before its query was mended would read the records again through the old one.
    async fn check_is_newest(&self, table: &Table) -> Result<()> {
        let barrier = Some(table.position().last_rollback());
        let is_checked = |it: &Amended| it.is_exempt || it.checked_at == barrier;
        if barrier == Some((0, 0)) || is_checked(&self.amended.lock()) {
            return Ok(());
        }
        self.check_definition().await?;
        self.amended.lock().checked_at = barrier;
        Ok(())
    }

    pub(super) async fn check_definition(&self) -> Result<()> {
        let Ok(stored) = Definitions::load(&self.lake).await?.ingest_spec(self.name()) else {
            return Ok(());
        };
        let stored =
            self.value().map_or_else(|| stored.for_topic(self.topic()), |it| stored.for_value(it));
        match stored.recipe()? == self.spec.recipe()? {
            true => Ok(()),
            false => Err(Error::unavailable(format_args!(
                "pipeline {} was changed while it ran. The next run uses its new definition.",
                self.name()
            ))),
        }
    }

    /// Waits while a rewind or a rebuild asks for that, and returns whether the position may have moved.
    /// After one, only the newest definition may read on.
    pub(crate) async fn give_way(&self, table: &mut Table, pull: &Pull) -> Result<bool> {
        let mut has_waited = false;
        while table.position().paused_until_ms > self.env().now_ms() && !pull.must_end() {
            tokio::time::sleep(PAUSE_POLL).await;
            (*table, has_waited) = (table.reload().await?, true);
        }
        self.check_is_newest(table).await.map(|()| has_waited)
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
