//! `ERASE`: the rows leave a table, the tables that pipelines and views have made of it, and then all
//! the old files of those.

use frazil_base::{Error, Result};
use frazil_compact::{count, purge, purged_by_ms};
use frazil_definitions::{Definitions, Job, RunReport};
use frazil_ingest::{Amending, Ingestor, blank_letters, drop_shadow};
use frazil_lake::{DroppedTable, Lake, Table};
use frazil_refresh::Refresher;

use crate::derived::StoredView;
use crate::erase_rows::{Erased, RowEraser};
use crate::steps::{Step, Way, remedy, steps};
use crate::target::{Target, done};

pub async fn erase(
    lake: &Lake,
    all: &Definitions,
    target: &Target,
    condition: &str,
    waives_grace: bool,
    options: Amending,
) -> Result<Vec<String>> {
    let (steps, views) =
        (steps(lake, all, target, condition).await?, StoredView::all(lake, all).await?);
    let (mut lines, mut touched, mut failure) = (Vec::new(), Vec::new(), None::<Error>);
    for Step { target, way } in &steps {
        let (writers, histories) =
            (&target.writers(lake, all).await?, &target.histories(&views).await?);
        lines.push(match way {
            Way::Matching { copied_key } => {
                let eraser =
                    RowEraser { target, writers, histories, condition, copied_key, options };
                describe(target, &eraser.run().await?, options)
            }
            Way::Rebuilt(reader) => {
                rebuild(reader, target, options).await?;
                format!("{}: {} without them", target.name, done(options, "rebuilt", "rebuild"))
            }
            Way::Unknown(why) if options.dry_run => {
                lines.push(remedy(target, why));
                continue;
            }
            Way::Unknown(why) => {
                failure = Some(Error::invalid(remedy(target, why)).during("the rest is erased"));
                continue;
            }
        });
        touched.extend(target.parts().await?);
        if !options.dry_run {
            drop_shadow(target.log.lake(), &target.name.name).await?;
            forget_errors(lake, writers).await?;
        }
    }
    let refresher = Refresher::new(lake.clone(), all.clone().into());
    for StoredView { view, .. } in StoredView::reading(views, &touched) {
        let anew = frazil_refresh::Options {
            full: true,
            passes_assertions: true,
            memory_bytes: Some(options.memory_bytes),
            ..Default::default()
        };
        if !options.dry_run
            && let Err(error) = refresher.refresh(&view.table, &anew).await
        {
            failure = Some(
                error
                    .during("the erasure is not complete. Mend or drop this view, and erase again"),
            );
            continue;
        }
        lines.push(format!(
            "{}: {} without them",
            view.table,
            done(options, "computed anew", "compute anew")
        ));
        touched.extend(refresher.stored_tables(&view.table).await?);
    }
    if !options.dry_run {
        lines.extend(purge_all(lake, all, &touched, waives_grace).await?);
    }
    failure.map_or(Ok(lines), Err)
}

/// The files of its old dead letters would outlast the rebuild.
async fn rebuild(reader: &Ingestor, target: &Target, options: Amending) -> Result<()> {
    if options.dry_run {
        return Ok(());
    }
    // What a killed rebuild has read may hold the rows.
    drop_shadow(target.log.lake(), &target.name.name).await?;
    let began_ms = target.log.env().now_ms();
    reader.rebuild(None, options).await?;
    blank_letters(&target.log, reader.spec().pipeline.position_name(), began_ms).await
}

fn describe(
    target: &Target,
    Erased { rows, earlier, letters, unread }: &Erased,
    options: Amending,
) -> String {
    let mut parts = vec![count(*rows, "row")];
    parts
        .extend(target.keyed.is_some().then(|| format!("{earlier} of their changes and versions")));
    parts.extend((*letters > 0).then(|| count(*letters, "dead letter")));
    let line =
        format!("{}: {} {}", target.name, done(options, "erased", "erase"), parts.join(", "));
    match unread {
        0 => line,
        _ => format!(
            "{line}. {} could not be judged: look at `frazil dlq list`",
            count(*unread, "dead letter")
        ),
    }
}

/// An error may quote a record.
async fn forget_errors(lake: &Lake, writers: &[Ingestor]) -> Result<()> {
    for name in writers.iter().map(|writer| &writer.spec().pipeline.name) {
        RunReport::forget_error(lake, &Job::Ingest(name.clone())).await?;
        for topic in RunReport::topics(lake, name).await? {
            RunReport::forget_error(lake, &Job::IngestTopic { pipeline: name.clone(), topic })
                .await?;
        }
    }
    Ok(())
}

/// Earlier tables of these names, their shadows and their helper tables.
pub(crate) async fn dropped_copies(lake: &Lake, tables: &[Table]) -> Result<Vec<DroppedTable>> {
    let mut dropped = lake.dropped_tables().await?;
    dropped.retain(|it| {
        tables.iter().any(|table| {
            let (own, other) = (table.name(), &it.name);
            (it.catalog.as_deref(), other.user_namespace())
                == (table.lake().catalog_name(), own.user_namespace())
                && (other.name == own.name || other.name.starts_with(&format!("{}__", own.name)))
        })
    });
    Ok(dropped)
}

async fn purge_all(
    lake: &Lake,
    all: &Definitions,
    tables: &[Table],
    waives_grace: bool,
) -> Result<Vec<String>> {
    let (dropped, mut lines) = (dropped_copies(lake, tables).await?, Vec::new());
    let mut last_ms = dropped.iter().map(|it| it.kept_until_ms).max().unwrap_or(0);
    for table in tables {
        match purge(&table.reload().await?, waives_grace).await? {
            Some(spared) => lines.push(format!("{}: {spared}", table.name())),
            None => last_ms = last_ms.max(purged_by_ms(&table.reload().await?)),
        }
    }
    if waives_grace && !dropped.is_empty() {
        lake.delete_dropped(&all.each_catalog(lake).await?, dropped).await?;
    }
    let last = time(last_ms);
    lines.push(match (lines.is_empty(), waives_grace) {
        (true, true) => "The old files are deleted.".to_owned(),
        (true, false) => format!(
            "Old files still hold copies. The last goes with the first compaction after {last}."
        ),
        (false, _) if last_ms == 0 => "Those files still hold copies.".to_owned(),
        (false, true) => "Those files still hold copies. The other tables' are deleted.".to_owned(),
        (false, false) => format!(
            "Those files still hold copies. The other tables' go with the first compaction after {last}."
        ),
    });
    Ok(lines)
}

pub(crate) fn time(time_ms: i64) -> impl std::fmt::Display {
    chrono::DateTime::from_timestamp_millis(time_ms + 999)
        .unwrap_or_default()
        .format("%Y-%m-%d %H:%M:%S UTC")
}
