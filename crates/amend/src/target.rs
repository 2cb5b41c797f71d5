//! The table that a statement changes rows of.

use frazil_base::{Error, Result};
use frazil_compact::{Options, merge_with};
use frazil_definitions::{Definitions, TableRef};
use frazil_ingest::{Amending, Condition};
use frazil_keyed::{Live, Rounds, changelog_of, keyed_table_of};
use frazil_lake::{Lake, Table, TableKind};

#[derive(Clone)]
pub struct Target {
    pub(crate) name: TableRef,
    /// The one that rows are appended to. It was loaded second.
    pub(crate) log: Table,
    pub(crate) keyed: Option<Table>,
}

impl Target {
    pub async fn open(lake: &Lake, all: &Definitions, name: &TableRef) -> Result<Self> {
        let table =
            all.lake_for(lake, name.catalog.as_deref()).await?.existing_table(&name.name).await?;
        Self::of(name.clone(), table).await
    }

    pub fn name(&self) -> &TableRef {
        &self.name
    }

    async fn of(name: TableRef, table: Table) -> Result<Self> {
        let why = match table.kind() {
            TableKind::Keyed => {
                return Ok(Self { name, log: changelog_of(&table).await?, keyed: Some(table) });
            }
            TableKind::Changelog if keyed_table_of(&table).await?.is_some() => {
                "is a part of a keyed table. Name that"
            }
            TableKind::Append | TableKind::Changelog => {
                return Ok(Self { name, log: table, keyed: None });
            }
            TableKind::History => "follows its keyed table. Name that",
            TableKind::View | TableKind::ViewState => {
                "always equals its view's query. Name a table that it reads"
            }
            TableKind::Static => {
                "is filled by its CREATE TABLE. Change that, and run it with OR REPLACE"
            }
            TableKind::Foreign => "is written by no pipeline. Use the engine that writes it",
        };
        Err(Error::invalid(format_args!("{name} {why}.")))
    }

    pub(crate) async fn reload(&self) -> Result<Self> {
        Self::of(self.name.clone(), self.keyed.as_ref().unwrap_or(&self.log).reload().await?).await
    }

    /// With every change merged, in one commit. A dry run only reloads.
    pub(crate) async fn merged(&self, options: Amending) -> Result<Self> {
        if let Some(keyed) = self.keyed.as_ref().filter(|_| !options.dry_run) {
            let options = Options {
                memory_bytes: options.memory_bytes,
                rounds: Rounds::One,
                ..Options::default()
            };
            merge_with(keyed.reload().await?, &options).await?;
        }
        self.reload().await
    }

    /// Fails unless the text is a condition on the table's rows.
    pub async fn condition(&self, text: &str) -> Result<Condition> {
        match &self.keyed {
            Some(keyed) => Condition::plan(Live::open(keyed.clone()).await?.table(), text).await,
            None => Condition::plan(&self.log, text).await,
        }
    }
}

const ATTEMPTS: u32 = 10;

/// Repeats work that gives `None` because another run committed first.
pub(crate) async fn until_committed<T, F: Future<Output = Result<Option<T>>>>(
    table: &Table,
    attempt: impl Fn() -> F,
) -> Result<T> {
    for number in 0..ATTEMPTS {
        if let Some(outcome) = Box::pin(attempt()).await? {
            return Ok(outcome);
        }
        table.env().back_off(number).await;
    }
    Err(Error::unavailable(format_args!(
        "other runs keep committing to {} first, or the work outlasts half of `cleanup.grace`. Run it again.",
        table.name()
    )))
}

/// As in "deleted 3 rows", or in a dry run "would delete 3 rows".
pub(crate) fn done(options: Amending, did: &str, would: &str) -> String {
    if options.dry_run { format!("would {would}") } else { did.to_owned() }
}
