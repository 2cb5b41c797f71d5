//! `compact` and `refresh`. A table or view that fails does not stop the others.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use frazil_base::{Deadline, Error, Result};
use frazil_compact::{Options, compact_and_record};
use frazil_definitions::{Definitions, TableRef};
use frazil_lake::Lake;
use frazil_refresh::Refresher;
use frazil_schedule::Compactions;
use serde::Serialize;
use serde_json::Value;

use crate::arguments::{deadline, size};
use crate::lookup::{existing_definitions, find_table};
use crate::terminal;

/// A run that is over sooner prints its report alone.
const QUIET_START: Duration = Duration::from_secs(1);

/// Merge changes into keyed tables, pack small files, expire and clean up
#[derive(Args)]
#[command(after_help = "Examples:
  frazil compact
  frazil compact shop.orders --force")]
pub struct Compact {
    /// By default, every table that Frazil writes
    table: Option<String>,
    /// Ignore the thresholds that say when work is worth doing. Grace periods still hold
    #[arg(long)]
    force: bool,
    /// Show the work that is due, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Start no work after this long. What is finished is committed, and the next run goes on
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
    /// The memory to plan for, as in 512MB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// Print one JSON object, with the results and the errors
    #[arg(long)]
    json: bool,
}

impl Compact {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let definitions = Definitions::load(lake).await?;
        let mut options = Options {
            force: self.force,
            dry_run: self.dry_run,
            deadline: deadline(self.seconds),
            ..Options::default()
        };
        let quiet = Deadline::after(QUIET_START);
        options.progress = Some(Arc::new(move |news: &str| {
            if quiet.has_passed() {
                terminal::progress(news);
            }
        }));
        options.memory_bytes = self.memory.unwrap_or(options.memory_bytes);
        let tables = match &self.table {
            Some(table) => vec![find_table(lake, &definitions, table).await?.1],
            None => tables_to_compact(lake, &existing_definitions(lake).await?).await?,
        };
        let mut tally = Tally::new(self.json);
        for table in &tables {
            tally.add(compact_and_record(lake, &definitions, table, &options).await)?;
        }
        if self.table.is_none() {
            let swept = frazil_compact::sweep(lake, &options).await;
            if !swept.as_ref().is_ok_and(|swept| swept.0.is_empty()) {
                match &mut tally.json {
                    Some(all) if swept.is_ok() => all.swept.extend(swept.map(|it| it.to_string())),
                    _ => tally.add(swept.map(|it| it.to_string()))?,
                }
            }
        }
        tally.finish()
    }
}

pub async fn tables_to_compact(lake: &Lake, definitions: &Definitions) -> Result<Vec<TableRef>> {
    // The scheduler's list passes over a catalog that is down. A command must fail for that.
    let catalogs = definitions.defined_tables().map(|table| table.catalog.as_deref());
    for catalog in catalogs.collect::<std::collections::BTreeSet<_>>() {
        definitions.lake_for(lake, catalog).await?.catalog().list_namespaces().await?;
    }
    let scheduled = Compactions::default().list(lake, definitions).await;
    Ok(scheduled.into_iter().map(|job| job.table).collect())
}

/// Bring materialized views up to date
#[derive(Args)]
#[command(after_help = "Examples:
  frazil refresh
  frazil refresh shop.revenue --full")]
pub struct Refresh {
    /// By default, every one. The views that it reads are refreshed first
    view: Option<String>,
    /// Recompute it from all of its input
    #[arg(long)]
    full: bool,
    /// The memory for sorts, groups and joins, as in 512MB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// Print one JSON object, with the results and the errors
    #[arg(long)]
    json: bool,
}

impl Refresh {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let definitions = existing_definitions(lake).await?;
        let options = frazil_refresh::Options {
            full: self.full,
            memory_bytes: self.memory,
            ..Default::default()
        };
        let refresher = Refresher::new(lake.clone(), definitions.clone().into());
        let mut tally = Tally::new(self.json);
        if let Some(view) = &self.view {
            tally.add(
                refresher.refresh(&definitions.find_materialized_view(view)?.table, &options).await,
            )?;
            return tally.finish();
        }
        for (_, outcome) in refresher.refresh_all(&options).await {
            tally.add(outcome)?;
        }
        tally.finish()
    }
}

/// Prints each outcome as it comes, but keeps the last failure for the exit.
#[derive(Default)]
pub(super) struct Tally {
    has_tried: bool,
    failure: Option<Error>,
    /// If it is to print them together, at its end.
    json: Option<Outcomes>,
}

#[derive(Default, Serialize)]
struct Outcomes {
    results: Vec<Value>,
    errors: Vec<String>,
    /// What belonged to no table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    swept: Vec<String>,
}

impl Tally {
    fn new(is_json: bool) -> Self {
        Self { json: is_json.then(Outcomes::default), ..Self::default() }
    }

    pub fn add(&mut self, outcome: Result<impl Display + Serialize>) -> Result<()> {
        self.has_tried = true;
        match (outcome, &mut self.json) {
            (Ok(report), None) => terminal::say(report)?,
            (Ok(report), Some(all)) => all.results.push(terminal::to_json(report)?),
            (Err(error), all) => {
                all.iter_mut().for_each(|all| all.errors.push(error.to_string()));
                self.failure.replace(error).into_iter().for_each(terminal::error);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if let Some(all) = self.json {
            terminal::say_exactly(terminal::to_json(all)?)?;
        } else if !self.has_tried {
            terminal::progress("There is nothing to do: the lake has no such tables yet.");
        }
        self.failure.map_or(Ok(()), Err)
    }
}
