//! `status` and `doctor`.

use std::time::Duration;

use clap::Args;
use frazil_base::{Error, Result};
use frazil_definitions::Definitions;
use frazil_lake::{Depth, DroppedTable, Kind, Lake};
use frazil_query::output::Format;
use frazil_statements::{
    Failure, PipelineStatus, PipelineTable, StatusOptions, TableStatus, ViewStatus, kind_in_words,
};
use serde_json::{Value, json};

use crate::arguments::duration;
use crate::lookup::existing_definitions;
use crate::terminal;

const BROKER_TIMEOUT: Duration = Duration::from_secs(3);
const SHOWN_OFFSETS: usize = 4;

/// Show the position, lag, freshness and last error of each pipeline, table and view
#[derive(Args)]
#[command(after_help = "Examples:
  frazil status
  frazil status --check --max-lag 5m
  frazil status --check marts.revenue")]
pub struct Status {
    /// Only these pipelines, tables and views, with what they are made from
    names: Vec<String>,
    /// One JSON object, as GET /v1/status gives it
    #[arg(long)]
    json: bool,
    /// Exit with 1 if anything fails, is damaged or stuck, has nothing to run it, or has old dead letters
    #[arg(long)]
    check: bool,
    /// With --check, also if a record has waited longer than this, as in 5m
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "check")]
    max_lag: Option<Duration>,
    /// With --check, how long a dead letter may wait
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "7d")]
    max_dead_letter_age: Duration,
    /// Ask no broker for the lag
    #[arg(long, conflicts_with = "max_lag")]
    offline: bool,
    /// Also count what the lake stores beside its tables, by kind
    #[arg(long, conflicts_with = "json")]
    storage: bool,
}

impl Status {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let definitions = match self.json && !self.check {
            true => Definitions::load(lake).await?,
            false => existing_definitions(lake).await?,
        };
        let options = StatusOptions {
            broker_timeout: (!self.offline).then_some(BROKER_TIMEOUT),
            is_served: false,
        };
        let mut status = frazil_statements::status(lake, &definitions, &options).await?;
        if !self.names.is_empty() {
            status.narrow(&self.names)?;
        }
        match self.json {
            true => terminal::say_exactly(terminal::to_json(&status)?)?,
            false => print(&status, &lake.dropped_tables().await?)?,
        }
        if self.storage {
            print_storage(lake).await?;
        }
        if !self.check {
            return Ok(());
        }
        let mut problems = status.problems(self.max_lag, self.max_dead_letter_age);
        let faults = frazil_statements::faults(lake, &definitions, Depth::Current).await;
        let mut faults = Vec::from_iter(faults.iter().map(Error::to_string));
        faults.retain(|fault| !problems.iter().any(|problem| problem.contains(fault)));
        let is_theirs = |fault: &String| status.tables.iter().any(|it| fault.contains(&it.name));
        faults.retain(|fault| self.names.is_empty() || is_theirs(fault));
        problems.extend(faults);
        if problems.is_empty() { Ok(()) } else { Err(Error::unavailable(problems.join("\n"))) }
    }
}

async fn print_storage(lake: &Lake) -> Result<()> {
    let objects = lake.all_objects().await?;
    let row = |kind: Kind| {
        let sizes = objects.iter().filter(|it| it.kind == kind).map(|it| it.info.size);
        let (count, spec) = (sizes.clone().count(), kind.spec());
        (count > 0).then(|| json!({ "stored": spec.name, "objects": count, "size": size(sizes.sum()), "goes": spec.end.to_string() }))
    };
    print_section(Kind::internal().filter_map(row).collect())
}

fn print(status: &frazil_statements::Status, dropped: &[DroppedTable]) -> Result<()> {
    let ago = |then_ms: Option<i64>| {
        then_ms.map_or("never".into(), |then_ms| age(status.now_ms - then_ms))
    };
    let or_dash = |count: Option<u64>| count.map_or(json!("-"), Value::from);
    let pipeline = |it: &PipelineStatus| {
        json!({
            "pipeline": it.name, "health": it.health, "source": it.source, "table": it.table,
            "position": position(it), "lag": or_dash(it.lag_records),
            "last commit": ago(it.last_commit_ms), "dead letters": it.dead_letters,
        })
    };
    let table = |it: &TableStatus| {
        json!({
            "table": it.name, "kind": kind_in_words(it.kind), "rows": it.rows, "files": it.files, "size": size(it.bytes),
            "unmerged": or_dash(it.unmerged_changes), "last commit": ago(it.last_commit_ms),
        })
    };
    let view = |it: &ViewStatus| json!({ "materialized view": it.name, "schedule": it.schedule, "last refresh": ago(it.last_refresh_ms) });
    print_section(status.pipelines.iter().map(pipeline).collect())?;
    print_section(status.tables.iter().map(table).collect())?;
    let stored = || status.views.iter().filter(|it| it.materialized);
    print_section(stored().filter(|it| it.assertion.is_none()).map(view).collect())?;
    let assertion = |it: &ViewStatus| {
        let result = match (&it.last_error, it.last_refresh_ms) {
            (Some(_), _) => "fails",
            (None, Some(_)) => "holds",
            (None, None) => "not checked yet",
        };
        json!({ "assertion": it.name, "result": result, "on failure": it.assertion, "last held": ago(it.last_refresh_ms) })
    };
    print_section(stored().filter(|it| it.assertion.is_some()).map(assertion).collect())?;
    let failing = |(table, failure): (&PipelineTable, &Failure)| json!({ "failing table": table.table, "source": table.source, "lag": or_dash(table.lag_records), "error": failure.message });
    print_section(
        status.pipelines.iter().flat_map(PipelineStatus::failing_tables).map(failing).collect(),
    )?;

    let kept = |it: &DroppedTable| {
        let minutes = (it.kept_until_ms - status.now_ms).max(0) / 60_000;
        json!({ "dropped table": it.full_name(), "kept for": format!("{minutes} min") })
    };
    print_section(dropped.iter().filter(|it| it.can_return()).map(kept).collect())?;

    let remarks = (status.pipelines.iter().map(|it| (&it.name, &it.last_error, &it.notes)))
        .chain(status.tables.iter().map(|it| (&it.name, &it.last_error, &it.notes)))
        .chain(status.views.iter().map(|it| (&it.name, &it.last_error, &it.notes)));
    for (name, failure, notes) in remarks {
        if let Some(Failure { at_ms, message }) = failure {
            terminal::say(format_args!("{name} failed {}: {message}", ago(Some(*at_ms))))?;
        }
        notes.iter().try_for_each(|note| terminal::say(format_args!("{name}: {note}")))?;
    }
    Ok(())
}

fn print_section(rows: Vec<Value>) -> Result<()> {
    let Some(first) = rows.first().and_then(Value::as_object) else { return Ok(()) };
    let columns: Vec<_> = first.keys().map(String::as_str).collect();
    terminal::print_objects(Format::Table, &columns, &rows)
}

fn position(pipeline: &PipelineStatus) -> String {
    let offsets = pipeline.partitions.iter().map(|at| format!("{}:{}", at.partition, at.next));
    let is_one_source = pipeline.partitions.windows(2).all(|pair| pair[0].source == pair[1].source);
    match pipeline.partitions.len() {
        0 => "-".into(),
        1..=SHOWN_OFFSETS if is_one_source => offsets.collect::<Vec<_>>().join(" "),
        _ => format!("{} records", pipeline.records),
    }
}

fn age(milliseconds: i64) -> String {
    match milliseconds.max(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ 120..7_200 => format!("{} min ago", seconds / 60),
        seconds @ 7_200..172_800 => format!("{} h ago", seconds / 3_600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog10() / 3).clamp(1, 4);
    let unit = ["kB", "MB", "GB", "TB"][power as usize - 1];
    format!("{:.1} {unit}", bytes as f64 / 1000_u64.pow(power) as f64)
}

pub async fn doctor(lake: &Lake, purges_secrets: bool) -> Result<()> {
    if purges_secrets {
        let purged = Definitions::load(lake).await?.purge_secrets(lake).await?;
        terminal::say(format_args!("Earlier versions of the definitions emptied: {purged}."))?;
    }
    let checks = frazil_statements::doctor(lake).await;
    for check in &checks {
        match &check.outcome {
            Ok(found) => terminal::say(format_args!("ok      {}: {found}", check.subject))?,
            Err(error) => terminal::say(format_args!("FAILED  {}: {error}", check.subject))?,
        }
    }
    match checks.iter().filter(|check| check.outcome.is_err()).count() {
        0 => Ok(()),
        failed => {
            Err(Error::unavailable(format_args!("{failed} of {} checks failed.", checks.len())))
        }
    }
}
