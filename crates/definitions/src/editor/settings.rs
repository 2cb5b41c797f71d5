//! `SET` statements. One that Frazil does not act on passes only if it could not change a row.

use super::options::fold;
use crate::ScriptResult;
use crate::syntax::WrittenOption;

pub(super) const CHECKPOINT_INTERVAL: &str = "checkpoint_interval";
pub(super) const PARALLELISM: &str = "parallelism";

/// How the names start of Flink's settings for its cluster, its state and its optimizer.
const ABOUT_THE_ENGINE: &[&str] = &[
    "akka.",
    "classloader.",
    "client.",
    "cluster.",
    "env.",
    "execution.attached",
    "execution.buffer-timeout",
    "execution.checkpointing.",
    "execution.target",
    "fs.",
    "heartbeat.",
    "high-availability",
    "jobmanager.",
    "kubernetes.",
    "metrics.",
    "pekko.",
    "pipeline.",
    "python.",
    "rest.",
    "restart-strategy",
    "s3.",
    "security.",
    "slot",
    "sql-client.",
    "state.",
    "table.display.",
    "table.dml-sync",
    "table.dynamic-table-options.",
    "table.exec.async",
    "table.exec.iceberg.",
    "table.exec.mini-batch.",
    "table.exec.resource.",
    "table.exec.sink.keyed-shuffle",
    "table.exec.sink.upsert-materialize",
    "table.exec.source.cdc-events-duplicate",
    "table.exec.source.idle-timeout",
    "table.exec.state.ttl",
    "table.exec.uid.",
    "table.generated-code.",
    "table.optimizer.",
    "table.plan.",
    "taskmanager.",
    "web.",
    "yarn.",
];

/// Settings that show in the rows: their names, the values that say what Frazil does, and the
/// remedy for any other.
const FIXED: &[(&[&str], &[&str], &str)] = &[
    (
        &["table.local-time-zone", "timezone", "time_zone"],
        &["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "UTC+00:00", "GMT+00:00", "default"],
        "times are read and shown in UTC. For another zone's clock, write `t AT TIME ZONE '…'`.",
    ),
    (
        &["table.exec.legacy-cast-behaviour"],
        &["disabled"],
        "a CAST that fails is an error. For NULL instead, write TRY_CAST.",
    ),
    (
        &["table.exec.sink.not-null-enforcer"],
        &["error", "drop"],
        "a NULL in a NOT NULL column is a bad record, which `bad_data` deals with.",
    ),
    (
        &["table.exec.sink.type-length-enforcer"],
        &["ignore"],
        "lengths are not enforced. Cut or pad values in the query, with left() or rpad().",
    ),
    (&["table.sql-dialect"], &["default"], "there is one dialect."),
    (
        &["execution.runtime-mode"],
        &["streaming", "automatic"],
        "a pipeline goes on as its source grows. `frazil ingest` runs it once.",
    ),
];

/// Gives the warning for a setting that may stand.
pub(super) fn pass_over(setting: &WrittenOption) -> ScriptResult<String> {
    let name = fold(&setting.name);
    let is_this = |other: &&str| fold(other) == name;
    let remedy = match FIXED.iter().find(|(names, ..)| names.iter().any(is_this)) {
        Some((_, values, remedy)) => {
            let is_ours = values.iter().any(|it| it.eq_ignore_ascii_case(setting.value.trim()));
            (!is_ours).then_some(*remedy)
        }
        None if ABOUT_THE_ENGINE.iter().any(|stem| name.starts_with(&fold(stem))) => None,
        None if name.starts_with("execution.savepoint") || name.contains("state.recovery") => Some(
            "a savepoint cannot be read. To go on where that job stopped, give the source its \
             group_id and 'source.offset' = 'group'.",
        ),
        None => Some("there is no such setting here, and rows might differ without it. Remove it."),
    };
    match remedy {
        Some(remedy) => Err(setting.refuse(remedy)),
        None => Ok(format!("'{}' has no effect.", setting.name)),
    }
}

/// What Flink's `SET` statements have said.
#[derive(Clone, Default)]
pub(super) struct Presets {
    options: Vec<WrittenOption>,
    pub next_name: Option<String>,
}

impl Presets {
    /// Returns whether the setting means anything here.
    pub fn set(&mut self, setting: &WrittenOption) -> bool {
        let name = match fold(&setting.name).as_str() {
            "execution.checkpointing.interval" => CHECKPOINT_INTERVAL,
            "parallelism.default" => PARALLELISM,
            "pipeline.name" => {
                self.next_name = Some(setting.value.clone());
                return true;
            }
            _ => return false,
        };
        self.options.retain(|option| option.name != name);
        self.options.push(WrittenOption { name: name.into(), ..setting.clone() });
        true
    }

    pub fn beneath(&self, own: &[WrittenOption]) -> Vec<WrittenOption> {
        let is_unset =
            |preset: &&WrittenOption| own.iter().all(|o| fold(&o.name) != fold(&preset.name));
        self.options.iter().filter(is_unset).chain(own).cloned().collect()
    }
}
