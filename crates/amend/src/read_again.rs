//! `REWIND`, and `REBUILD` with the merge that switches a keyed table.

use frazil_base::Result;
use frazil_compact::count;
use frazil_definitions::Definitions;
use frazil_ingest::{Amending, Ingestor, Rebuilt, Rewound, prepare_tables};
use frazil_keyed::Live;
use frazil_lake::Lake;

use crate::target::{Target, done};

pub async fn rewind(
    ingestor: &Ingestor,
    time_ms: i64,
    only: Option<&str>,
    options: Amending,
) -> Result<Vec<String>> {
    let noun = if ingestor.spec().is_keyed() { "change" } else { "row" };
    let line = |Rewound { table, rows, files, records }| match records {
        0 => format!("{table}: nothing was ingested since then"),
        _ => format!(
            "{table}: {} {} in {}; the next runs read {} again",
            done(options, "took back", "take back"),
            count(rows, noun),
            count(files as u64, "file"),
            count(records, "record")
        ),
    };
    let rewound = ingestor.rewind(time_ms, only, options).await?;
    Ok(or_no_table(ingestor, rewound.into_iter().map(line).collect()))
}

pub async fn rebuild(
    lake: &Lake,
    all: &Definitions,
    ingestor: &Ingestor,
    only: Option<&str>,
    options: Amending,
) -> Result<Vec<String>> {
    let (mut lines, mut keyed) = (Vec::new(), Vec::new());
    for Rebuilt { table, records, kept } in ingestor.rebuild(only, options).await? {
        if !options.dry_run {
            keyed.extend(Target::open(lake, all, &table).await?.merged(options).await?.keyed);
        }
        let from = records.map_or("its source".to_owned(), |records| count(records, "record"));
        let kept = (kept > 0)
            .then(|| format!("; kept {} that may be older than those", count(kept, "row")));
        lines.push(format!(
            "{table}: {} from {from}{}",
            done(options, "rebuilt", "rebuild"),
            kept.unwrap_or_default()
        ));
    }
    if !options.dry_run {
        prepare_tables(lake, all, all, &ingestor.spec().pipeline.name).await?;
    }
    for table in keyed {
        Live::open(table.reload().await?).await?.publish().await?;
    }
    Ok(or_no_table(ingestor, lines))
}

fn or_no_table(ingestor: &Ingestor, mut lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() {
        lines.push(format!(
            "pipeline {}: it has written no table yet",
            ingestor.spec().pipeline.name
        ));
    }
    lines
}
