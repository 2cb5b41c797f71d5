//! What a pipeline has in its database, for `status`, `doctor` and DROP.

use std::sync::Arc;

use frazil_base::{Context, Error, Result};
use frazil_definitions::{Definitions, IngestSpec, Override, TableRef, quote_identifier};
use frazil_lake::{Lake, Table};
use frazil_postgres::{Checkup, Ledger, Settings, SlotRecord, SlotState, is_copying};

use super::ledger::SlotLedger;
use crate::digest::digest;
use crate::ingestor::{Ingestor, Reads};
use crate::route::Route;

/// More would cost memory for each row, and gain no speed.
const CHUNK_ROWS: usize = 1 << 16;
const COPIERS: usize = 2;
const MOST_COPIERS: usize = 8;

async fn settings_of(lake: &Lake, spec: &IngestSpec) -> Result<Settings> {
    let pipeline = &spec.pipeline;
    let source = spec.postgres().ok_or_else(|| {
        Error::invalid(format_args!("pipeline {} reads no PostgreSQL database.", pipeline.name))
    })?;
    let query = pipeline.query.replace(&pipeline.source, "");
    let recipe = (query, &pipeline.insert_columns, &spec.source.columns, &spec.sink.columns);
    let own_recipe = |own: &Override| {
        let recipe = serde_json::to_string(&(&own.query, &own.columns))
            .or_internal("an override's query")?;
        Ok((own.table.clone(), digest(&recipe)))
    };
    let reshaped =
        spec.overrides.iter().filter(|own| own.query.is_some() || !own.columns.is_empty());
    Ok(Settings {
        own_recipes: reshaped.map(own_recipe).collect::<Result<_>>()?,
        recipe: digest(&serde_json::to_string(&recipe).or_internal("a pipeline's query")?),
        pipeline: quote_identifier(&pipeline.name).to_string(),
        generation: pipeline.generation(),
        address: source.resolved_address().await?,
        tables: source.selection()?,
        excluded: source.excluded_columns.clone(),
        slot: source.slot.clone(),
        publication: source.publication.clone(),
        owner: format!("{} {}", lake.root(), pipeline.position_name()),
        copies_first: source.copies_first,
        copiers: pipeline
            .settings
            .parallelism
            .map_or(COPIERS, |most| MOST_COPIERS.min(most as usize)),
        chunk_rows: source.chunk_rows.map_or(CHUNK_ROWS, |rows| rows.min(CHUNK_ROWS)),
    })
}

impl Ingestor {
    pub(super) async fn database_settings(&self) -> Result<Settings> {
        let settings = settings_of(self.lake(), self.spec()).await?;
        let Reads::Database(database) = &self.reads else { return Ok(settings) };
        Ok(Settings { address: settings.address.through(database.network.clone()), ..settings })
    }

    pub(super) fn ledger(&self) -> SlotLedger {
        SlotLedger::new(self.lake(), &self.spec().pipeline)
    }

    /// `None` before the first run, and after a reset.
    async fn current_record(&self) -> Result<Option<SlotRecord>> {
        Ok(self
            .ledger()
            .load()
            .await?
            .filter(|it| it.generation == self.spec().pipeline.generation()))
    }

    /// Those of the last run, found without the database.
    pub(crate) async fn database_routes(&self) -> Result<Vec<Arc<Route>>> {
        let record = self.ledger().load().await?;
        Ok(record.iter().flat_map(|it| it.shown.keys()).map(|table| self.route(table)).collect())
    }

    /// Which settings and grants the database lacks. It changes nothing there.
    pub async fn check_database(&self) -> Result<Checkup> {
        let record = self.ledger().load().await?;
        let known = record.as_ref().map(|record| (&record.names, &record.excluded[..]));
        frazil_postgres::check(&self.database_settings().await?, known).await
    }

    /// `None` until a run has made it. One that lacks changes is an error.
    pub async fn slot(&self) -> Result<Option<SlotState>> {
        let Some(record) = self.ledger().load().await? else { return Ok(None) };
        let settings = self.database_settings().await?;
        let state = frazil_postgres::slot_state(&settings, &record.names).await?;
        // Read again, since a run may have confirmed more meanwhile.
        if let Some(newer) = self.current_record().await?.filter(|_| record.confirmed.is_some()) {
            SlotState::check(state.as_ref(), &newer, &settings)?;
        }
        Ok(state)
    }

    /// The tables whose copy is not whole yet.
    pub async fn copying(&self) -> Result<Vec<TableRef>> {
        let mut copying = Vec::new();
        for route in self.database_routes().await? {
            let is_copying = route.is_copying(route.table().await?.as_ref());
            copying.extend(is_copying.then(|| route.spec.table().clone()));
        }
        Ok(copying)
    }
}

impl Route {
    /// Whether it mirrors a database's table, and has yet to copy all of it.
    pub(crate) fn is_copying(&self, table: Option<&Table>) -> bool {
        let at = table.and_then(|it| it.position().partition(&self.topic_id().to_string(), 0));
        self.spec.postgres().is_some()
            && at.and_then(|at| at.mark.as_deref()).is_none_or(is_copying)
    }
}

/// Drops the slots and publications of the pipelines that only `before` has. For each that it
/// cannot, gives the pipeline and what to do about it.
pub async fn release_slots(
    lake: &Lake,
    before: &Definitions,
    after: &Definitions,
) -> Result<Vec<(String, String)>> {
    let reading = |all: &Definitions| {
        let specs = all.pipelines.keys().filter_map(|name| all.ingest_spec(name).ok());
        Vec::from_iter(specs.filter(|spec| spec.postgres().is_some()))
    };
    let (kept, mut warnings) = (reading(after), Vec::new());
    for spec in reading(before) {
        let pipeline = &spec.pipeline;
        if kept.iter().any(|it| it.pipeline.position_name() == pipeline.position_name()) {
            continue;
        }
        let ledger = SlotLedger::new(lake, pipeline);
        let Some(record) = ledger.load().await? else { continue };
        let released =
            async { frazil_postgres::release(&settings_of(lake, &spec).await?, &record).await };
        match released.await {
            Ok(()) => ledger.forget(u64::MAX).await?,
            Err(error) => warnings.push((
                pipeline.name.clone(),
                format!(
                    "its replication slot still holds the database's log: {error}. In the database, \
                     run SELECT pg_drop_replication_slot('{}'), and drop publication {} unless it \
                     is your own.",
                    record.names.slot, record.names.publication
                ),
            )),
        }
    }
    Ok(warnings)
}
