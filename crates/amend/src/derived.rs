//! The tables that hold copies of a table's rows, or values made from them.

use std::collections::BTreeSet;

use frazil_base::Result;
use frazil_definitions::{Connector, Definitions, MaterializedView};
use frazil_ingest::Ingestor;
use frazil_keyed::history_of;
use frazil_lake::columns::{OP, VALID_FROM};
use frazil_lake::{Lake, Table, TableKind};
use frazil_refresh::Refresher;
use uuid::Uuid;

use crate::target::Target;

/// A materialized view's table, and its helper tables.
pub(crate) struct StoredView {
    pub view: MaterializedView,
    pub tables: Vec<Table>,
}

impl StoredView {
    /// Each after those that it reads.
    pub async fn all(lake: &Lake, all: &Definitions) -> Result<Vec<Self>> {
        let (refresher, mut stored) =
            (Refresher::new(lake.clone(), all.clone().into()), Vec::new());
        for view in refresher.in_dependency_order() {
            stored.push(Self {
                view: view.clone(),
                tables: refresher.stored_tables(&view.table).await?,
            });
        }
        Ok(stored)
    }

    /// Those that have read any of the tables, or any view that has.
    pub fn reading(all: Vec<Self>, tables: &[Table]) -> Vec<Self> {
        let mut read = BTreeSet::from_iter(tables.iter().map(Table::uuid));
        let reads_them = |it: &Self| {
            let does = it.tables.iter().flat_map(inputs_of).any(|input| read.contains(&input));
            read.extend(it.tables.iter().filter(|_| does).map(Table::uuid));
            does
        };
        all.into_iter().filter(reads_them).collect()
    }
}

fn inputs_of(table: &Table) -> impl Iterator<Item = Uuid> {
    table.position().inputs.values().filter_map(|cursor| cursor.table)
}

impl Target {
    /// Its own, and those that temporal joins keep. They cannot be computed again.
    pub(crate) async fn histories(&self, views: &[StoredView]) -> Result<Vec<Table>> {
        let Some(keyed) = &self.keyed else { return Ok(Vec::new()) };
        let is_history = |table: &&Table| {
            table.kind() == TableKind::ViewState
                && inputs_of(table).eq([self.log.uuid()])
                && [VALID_FROM, OP].iter().all(|name| table.column(name).is_ok())
        };
        let of_views = views.iter().flat_map(|it| &it.tables).filter(is_history).cloned();
        Ok(history_of(keyed).await?.into_iter().chain(of_views).collect())
    }

    /// Its log, its keyed table and its history.
    pub(crate) async fn parts(&self) -> Result<Vec<Table>> {
        Ok([self.log.clone()]
            .into_iter()
            .chain(self.keyed.clone())
            .chain(self.histories(&[]).await?)
            .collect())
    }

    /// The pipelines that have written to it.
    pub(crate) async fn writers(&self, lake: &Lake, all: &Definitions) -> Result<Vec<Ingestor>> {
        let (names, mut writers) = (
            BTreeSet::from_iter(self.log.position().source_ids().map(|id| id.pipeline)),
            Vec::new(),
        );
        for pipeline in all.pipelines.values().filter(|it| names.contains(it.position_name())) {
            writers.push(Ingestor::open(lake, all, &pipeline.name).await?);
        }
        Ok(writers)
    }

    /// The pipelines that have read it, each with the table that it writes.
    pub(crate) async fn readers(
        &self,
        lake: &Lake,
        all: &Definitions,
    ) -> Result<Vec<(Ingestor, Target)>> {
        let mut readers = Vec::new();
        for name in all.pipelines.keys() {
            let spec = all.ingest_spec(name)?;
            let (Connector::Iceberg(_), written) = (&spec.source.connector, spec.table()) else {
                continue;
            };
            let table =
                all.lake_for(lake, written.catalog.as_deref()).await?.table(&written.name).await?;
            if table.is_some_and(|table| inputs_of(&table).any(|input| input == self.log.uuid())) {
                readers.push((
                    Ingestor::open(lake, all, name).await?,
                    Target::open(lake, all, written).await?,
                ));
            }
        }
        Ok(readers)
    }
}
