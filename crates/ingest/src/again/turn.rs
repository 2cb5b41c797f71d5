//! What rewinds and rebuilds share: their tables, and a turn to commit while records keep coming.

use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::did_you_mean;
use frazil_lake::Table;

use crate::Ingestor;
use crate::route::Route;

const ATTEMPTS: u32 = 8;
const SHORTEST_PAUSE_MS: i64 = 15_000;

#[derive(Clone, Copy, Debug)]
pub struct Amending {
    /// Says what would change, and writes nothing.
    pub dry_run: bool,
    pub memory_bytes: usize,
}

impl Default for Amending {
    fn default() -> Self {
        Self { dry_run: false, memory_bytes: 1 << 30 }
    }
}

impl Ingestor {
    /// Those that have a table. `only` names one, as the lake or as the source does.
    pub(super) async fn routes_named(&self, only: Option<&str>) -> Result<Vec<Arc<Route>>> {
        let mut routes = Vec::new();
        for route in self.known_routes().await? {
            routes.extend(route.table().await?.map(|_| route));
        }
        let Some(only) = only else { return Ok(routes) };
        let names = |route: &Route| {
            let table = route.spec.table();
            [table.to_string(), table.name.name.clone(), route.topic().to_owned()]
        };
        let hint = did_you_mean(only, routes.iter().flat_map(|route| names(route)));
        routes.retain(|route| names(route).iter().any(|name| name == only));
        match routes.is_empty() {
            false => Ok(routes),
            true => Err(Error::not_found(format_args!(
                "pipeline {} has written no table {only}.{hint}",
                self.spec().pipeline.name
            ))),
        }
    }
}

/// Bounds the attempts at a commit that holds only if no run has committed meanwhile.
pub(super) struct Turn {
    table: Table,
    lost: u32,
    began_ms: i64,
}

impl Turn {
    pub fn new(table: &Table) -> Self {
        Self { table: table.clone(), lost: 0, began_ms: table.env().now_ms() }
    }

    /// Leaves out of the next pause the work that no attempt repeats.
    pub fn begin_attempt(&mut self) {
        self.began_ms = self.table.env().now_ms();
    }

    /// Asks runs to wait for longer than the last attempt took. The commit ends the pause.
    pub async fn lost(&mut self) -> Result<()> {
        self.lost += 1;
        if self.lost == ATTEMPTS {
            return Err(Error::unavailable(
                "other runs keep committing first, or the work outlasts half of `cleanup.grace`. Nothing \
                 was changed. Stop the pipeline or raise that setting, and try again.",
            ));
        }
        let now_ms = self.table.env().now_ms();
        let until_ms = now_ms + 2 * (now_ms - self.began_ms) + SHORTEST_PAUSE_MS;
        self.table =
            self.table.reload().await?.update_position(|it| it.paused_until_ms = until_ms).await?;
        Ok(())
    }

    /// Ends a pause that no commit has.
    pub async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        if self.lost > 0
            && let Ok(table) = self.table.reload().await
            && table.position().paused_until_ms > table.env().now_ms()
            && let Err(error) = table.update_position(|it| it.paused_until_ms = 0).await
        {
            tracing::warn!(table = %table.name(), %error, "ingest stays paused for a while");
        }
        outcome
    }
}
