//! Cleanup of what belongs to no live table: dropped tables past their grace period, and the objects
//! of the registry that have outlived their age or their pipeline.

use std::collections::BTreeSet;
use std::fmt;

use frazil_base::Result;
use frazil_definitions::{Definitions, Remains};
use frazil_lake::registry::{Owner, job_segment};
use frazil_lake::storage::path_segment;
use frazil_lake::{Kind, Lake, Object};

use crate::Options;
use crate::report::{bytes, count};

/// An object this young may be of a pipeline that was defined after the definitions were read.
const SETTLED_MS: i64 = 3_600_000;

/// A line for each dropped table that went.
#[derive(Debug, Default)]
pub struct Swept(pub Vec<String>);

pub async fn sweep(lake: &Lake, options: &Options) -> Result<Swept> {
    let (dropped, now_ms) = (lake.dropped_tables().await?, lake.env().now_ms());
    let (ripe, kept): (Vec<_>, Vec<_>) =
        dropped.into_iter().partition(|table| table.kept_until_ms <= now_ms);
    let lake = &if options.dry_run { lake.rehearsal() } else { lake.clone() };
    let (all, mut swept) = (Definitions::load(lake).await?, Swept::default());
    if !ripe.is_empty() {
        for (table, files) in lake.delete_dropped(&all.each_catalog(lake).await?, ripe).await? {
            swept.0.push(format!(
                "{}: dropped; {} its records and {} ({})",
                table.full_name(),
                if options.dry_run { "would delete" } else { "deleted" },
                count(files.len() as u64, "file"),
                bytes(files.iter().map(|file| file.size).sum())
            ));
        }
    }
    lake.remove_aged().await?;
    if all.version == 0 {
        return Ok(swept);
    }

    let mut vacancies = all.vacancies.clone();
    for table in &kept {
        vacancies.extend(Remains::of(table)?.vacancies);
    }
    let positions = all.pipelines.values().map(|pipeline| pipeline.position_name());
    let positions = positions.chain(vacancies.iter().map(|it| it.position_name.as_str()));
    let positions = BTreeSet::from_iter(positions.map(path_segment));
    let is_orphan = |object: &Object, owners: &BTreeSet<String>| {
        !owners.contains(&object.owner) && now_ms - object.info.modified_ms > SETTLED_MS
    };
    lake.remove_owned(Owner::Position, |object| is_orphan(object, &positions)).await?;
    // A run that outlives the DROP of its pipeline reports once more.
    let pipelines = BTreeSet::from_iter(all.pipelines.keys().map(|name| job_segment(name)));
    let of_ingest = lake.path(Kind::Report, "ingest/");
    let is_left = |it: &Object| it.info.uri.starts_with(&of_ingest) && is_orphan(it, &pipelines);
    lake.remove_owned(Owner::Job, is_left).await?;
    Ok(swept)
}

impl fmt::Display for Swept {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("\n"))
    }
}
