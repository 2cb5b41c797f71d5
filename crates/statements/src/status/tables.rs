//! The sizes of tables, from their metadata alone.

use std::collections::BTreeSet;

use frazil_base::Result;
use frazil_definitions::{Connector, Definitions, Job, RunReport, TableRef};
use frazil_keyed::{Live, unknown_values, unmatched_deletes};
use frazil_lake::{Lake, Table, TableKind};
use futures::FutureExt;
use iceberg::spec::PrimitiveType;
use serde::Serialize;

use super::{Failure, in_order};
use crate::deployment::Deployment;
use crate::view_inputs::{all_views, inputs};

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableStatus {
    pub name: String,
    pub kind: &'static str,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
    pub last_commit_ms: Option<i64>,
    /// Keyed tables only.
    pub unmerged_changes: Option<u64>,
    pub last_error: Option<Failure>,
    pub notes: Vec<String>,
    /// The one of `notes` that says the table is not whole.
    #[serde(skip)]
    pub(super) fault: Option<String>,
}

/// The tables of the namespaces that the definitions use. A shared catalog may have many others.
pub(super) async fn all(lake: &Lake, all: &Definitions) -> Result<Vec<TableStatus>> {
    let (mut work, is_deployed) = (Vec::new(), Deployment::load(lake).await?.is_some());
    for (catalog, namespace) in used_namespaces(all) {
        let listed = async {
            let lake = all.lake_for(lake, catalog.as_deref()).await?;
            Result::<_>::Ok((lake.catalog().list_tables(&namespace).await?, lake))
        };
        match (listed.await, &catalog) {
            (Ok((names, lake)), _) => work.extend(names.into_iter().map(|name| {
                let name = TableRef { catalog: catalog.clone(), name };
                table_status(lake.clone(), name, is_deployed && catalog.is_none()).boxed()
            })),
            (Err(error), None) => return Err(error),
            (Err(error), Some(catalog)) => {
                let status = unreadable(lake, format!("{catalog}.{namespace}.*"), &error);
                work.push(std::future::ready(Some(status)).boxed());
            }
        }
    }
    Ok(in_order(work).await.into_iter().flatten().collect())
}

fn used_namespaces(all: &Definitions) -> BTreeSet<(Option<String>, String)> {
    let sources = all.sources.values().filter_map(|source| match &source.connector {
        Connector::Iceberg(iceberg) => Some(iceberg.table.clone()),
        Connector::Kafka(_) | Connector::Postgres(_) => None,
    });
    let read =
        all_views(all).flat_map(|view| inputs(all, view.query, view.scope).unwrap_or_default());
    let used = all.defined_tables().cloned().chain(sources).chain(read);
    used.map(|table| (table.catalog, table.name.namespace)).collect()
}

fn unreadable(lake: &Lake, name: String, error: &frazil_base::Error) -> TableStatus {
    let last_error = Some(Failure::now(lake, error));
    TableStatus { name, kind: TableKind::Foreign.as_str(), last_error, ..TableStatus::default() }
}

async fn table_status(lake: Lake, name: TableRef, is_in_athena: bool) -> Option<TableStatus> {
    let measured = match lake.table(&name.name).await.transpose()? {
        Ok(table) if table.kind() == TableKind::ViewState => return None,
        Ok(table) => measure(table, &name, is_in_athena).await,
        Err(error) => Err(error),
    };
    Some(measured.unwrap_or_else(|error| unreadable(&lake, name.to_string(), &error)))
}

async fn measure(table: Table, name: &TableRef, is_in_athena: bool) -> Result<TableStatus> {
    let total = |name| table.total(name).unwrap_or(0);
    if table.kind() != TableKind::Foreign {
        table.check_is_newest(&[]).await?;
    }
    let report = RunReport::load(table.lake(), &Job::Compact(name.clone())).await?;
    let mut status = TableStatus {
        name: name.to_string(),
        kind: table.kind().as_str(),
        rows: total("total-records").saturating_sub(total("total-position-deletes")),
        files: total("total-data-files") + total("total-delete-files"),
        bytes: total("total-files-size"),
        last_commit_ms: table.snapshot().map(|snapshot| snapshot.timestamp_ms()),
        unmerged_changes: None,
        last_error: report.last_error.map(Failure::from),
        notes: report.notes.into_values().collect(),
        fault: None,
    };
    status.notes.extend(unreadable_in_athena(&table).filter(|_| is_in_athena));
    if table.kind() == TableKind::Keyed {
        status.notes.extend(unknown_values(&table)?.filter(|note| !status.notes.contains(note)));
        let live = Live::open(table.clone()).await?;
        status.unmerged_changes = Some(live.unmerged_rows());
        status.fault =
            unmatched_deletes(&table)?.map(|why| format!("table {name} is not whole: {why}"));
        status.notes.extend(status.fault.clone());
    }
    Ok(status)
}

fn unreadable_in_athena(table: &Table) -> Option<String> {
    use PrimitiveType::{Fixed, Time, Uuid};
    let schema = table.metadata().current_schema();
    let unlisted = (schema.field_id_to_fields().values())
        .filter(|it| matches!(it.field_type.as_primitive_type(), Some(Uuid | Time | Fixed(_))));
    let names: BTreeSet<_> = unlisted.filter_map(|it| schema.name_by_field_id(it.id)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "Athena does not support the type of {}. For Athena, cast such columns to TEXT or BYTES \
             in the pipeline, or in a materialized view.",
            Vec::from_iter(names).join(", ")
        )
    })
}
