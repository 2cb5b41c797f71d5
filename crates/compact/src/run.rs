//! One run: the steps in their order, over a table and its changelog.

use frazil_base::{Deadline, Error, Result};
use frazil_definitions::{Definitions, Job, RunReport, TableRef};
use frazil_keyed::{changelog_of, keyed_table_of, unknown_values};
use frazil_lake::catalog::TableName;
use frazil_lake::{Lake, Table, TableKind};
use futures::FutureExt;

use crate::report::{Report, Size, TableReport};
use crate::{Options, cleanup, merge, pack, retention};

/// Does what is due. A keyed table and its changelog go together, whichever is named.
pub async fn compact(lake: &Lake, name: &TableName, options: &Options) -> Result<Report> {
    let named = lake.existing_table(name).await?;
    let table = keyed_table_of(&named).await?.unwrap_or(named);
    if table.kind() == TableKind::Foreign {
        return Err(Error::invalid(format_args!(
            "table {name} was not written by Frazil. Compact it with the engine that writes it."
        )));
    }
    table.check_writable()?;
    let table = confirmed(table, options).await?;
    let tables = match table.kind() {
        TableKind::Keyed => keyed(table, options).boxed().await?,
        _ => {
            let report = TableReport::begin(&table).await?;
            vec![maintain(table, None, report, options).boxed().await?]
        }
    };
    let finished = tables.iter().all(|table| !table.is_cut_short);
    Ok(Report { dry_run: options.dry_run, finished, tables })
}

/// [`compact`] in the table's own catalog. The outcome is recorded for `status`.
pub async fn compact_and_record(
    lake: &Lake,
    definitions: &Definitions,
    table: &TableRef,
    options: &Options,
) -> Result<Report> {
    let lake_of_table = definitions.lake_for(lake, table.catalog.as_deref()).await?;
    let outcome = compact(&lake_of_table, &table.name, options).await;
    if !options.dry_run {
        let tables = outcome.iter().flat_map(|report| &report.tables);
        let notes = tables.map(|table| (table.table.clone(), table.notes.join(" "))).collect();
        let job = Job::Compact(table.clone());
        if let Err(error) = RunReport::record(lake, &job, outcome.as_ref().err(), notes).await {
            tracing::warn!(%table, %error, "cannot record the compaction's outcome");
        }
    }
    outcome
}

/// The merge of a keyed table alone, which deletes no file.
pub async fn merge_all(table: Table) -> Result<Table> {
    merge_with(table, &Options::default()).await
}

pub async fn merge_with(table: Table, options: &Options) -> Result<Table> {
    merge::run(table, options, &mut TableReport::default()).boxed().await
}

async fn confirmed(table: Table, options: &Options) -> Result<Table> {
    if options.dry_run { Ok(table) } else { table.confirmed().await }
}

async fn keyed(table: Table, options: &Options) -> Result<Vec<TableReport>> {
    confirmed(changelog_of(&table).await?, options).await?;
    let mut report = TableReport::begin(&table).await?;
    // A merge that never catches up must leave time for the other steps.
    let merge_time = options.deadline.remaining().map(|remaining| remaining / 4 * 3);
    let deadline = merge_time.map_or(Deadline::NEVER, Deadline::after);
    let table = merge::run(table, &Options { deadline, ..options.clone() }, &mut report).await?;
    report.notes.extend(unknown_values(&table)?);
    let report = maintain(table.clone(), None, report, options).boxed().await?;

    let changelog = changelog_of(&table).await?;
    let of_changelog = TableReport::begin(&changelog).await?;
    Ok(vec![report, maintain(changelog, Some(&table), of_changelog, options).boxed().await?])
}

/// `keyed` is the table that `table` is merged into.
async fn maintain(
    mut table: Table,
    keyed: Option<&Table>,
    mut report: TableReport,
    options: &Options,
) -> Result<TableReport> {
    if !options.dry_run {
        table = table.write_out_fills(options.deadline).boxed().await?;
        report.is_cut_short |= table.has_pending_fills();
    }
    table = retention::run(table, keyed, options, &mut report).await?;
    if !table.lake().catalog().capabilities().maintains_tables {
        table = pack::run(table, keyed, options, &mut report).await?;
        table = expire(table, options, &mut report).await?;
        cleanup::run(&table, options, &mut report).await?;
    }
    report.after = Size::of(&table).await?;
    Ok(report)
}

async fn expire(table: Table, options: &Options, report: &mut TableReport) -> Result<Table> {
    let (table, expired) = match options.dry_run {
        true => (table.clone(), table.expirable_snapshots().await?),
        false => table.expire_snapshots().await?,
    };
    report.expired_snapshots += expired as u64;
    Ok(table)
}
