//! Log lines that CloudWatch turns into metrics.
//!
//! A metric is billed for each hour in which it gets a value. So what the alarms read gets one only
//! while something is wrong, and the figures for charts can be left out.

use std::collections::BTreeMap;
use std::io::Write;

use frazil_base::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Function;

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Bytes,
    Count,
    Seconds,
}

type Metric<'a> = (&'a str, Unit, u64);

/// From `FRAZIL_METRICS`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Monitoring {
    only_for_alarms: bool,
    /// By metric, the value above which a run counts as failed.
    limits: BTreeMap<String, f64>,
}

impl Function {
    pub fn emit(&self, pipeline: Option<&str>, metrics: &[Metric]) {
        let deployment = Self::setting("FRAZIL_DEPLOYMENT").unwrap_or_else(|| "frazil".into());
        let now_ms = self.lake().env().now_ms();
        self.monitoring.line(now_ms, &deployment, pipeline, metrics).iter().for_each(print);
        let subject = pipeline.map(|name| format!("pipeline {name}: ")).unwrap_or_default();
        for excess in self.monitoring.excesses(metrics) {
            Self::count_failure(&format!("{subject}{excess}"));
        }
    }

    /// The module's filter of the log counts this line, as it does Lambda's own for a run that died.
    pub fn count_failure(cause: &str) {
        print(&json!({ "FrazilFailure": cause }));
    }
}

fn print(line: &Value) {
    let _ = writeln!(std::io::stdout().lock(), "{line}");
}

impl Monitoring {
    pub(crate) fn from_environment() -> Result<Self> {
        let setting = Function::setting("FRAZIL_METRICS").unwrap_or_else(|| "{}".into());
        serde_json::from_str(&setting).or_invalid("cannot read FRAZIL_METRICS")
    }

    fn excesses(&self, metrics: &[Metric]) -> Vec<String> {
        let excess = |(name, _, value): &Metric| {
            let limit = self.limits.get(*name).filter(|limit| *value as f64 > **limit)?;
            Some(format!("{name} is {value}, above its limit of {limit}"))
        };
        metrics.iter().filter_map(excess).collect()
    }

    /// In CloudWatch's embedded metric format.
    fn line(
        &self,
        now_ms: i64,
        deployment: &str,
        pipeline: Option<&str>,
        metrics: &[Metric],
    ) -> Option<Value> {
        let mut line = json!({ "Deployment": deployment });
        let mut dimensions = vec![vec!["Deployment"]];
        if let Some(pipeline) = pipeline {
            line["Pipeline"] = pipeline.into();
            dimensions.push(vec!["Deployment", "Pipeline"]);
        }
        let mut declared = Vec::new();
        for &(name, unit, value) in metrics {
            line[name] = json!(value);
            let has_alarm = matches!((name, value), ("SlotHeldBytes", _) | ("DeadLetters", 1..));
            if has_alarm || !self.only_for_alarms {
                declared.push(json!({ "Name": name, "Unit": format!("{unit:?}") }));
            }
        }
        let group = json!({ "Namespace": "Frazil", "Dimensions": dimensions, "Metrics": declared });
        line["_aws"] = json!({ "Timestamp": now_ms, "CloudWatchMetrics": [group] });
        (!declared.is_empty()).then_some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_counts_alone_and_toward_its_deployment() {
        let expected = json!({
            "Deployment": "prod", "Pipeline": "orders", "DeadLetters": 2,
            "_aws": { "Timestamp": 7, "CloudWatchMetrics": [{
                "Namespace": "Frazil",
                "Dimensions": [["Deployment"], ["Deployment", "Pipeline"]],
                "Metrics": [{ "Name": "DeadLetters", "Unit": "Count" }],
            }] },
        });
        let metrics = [("DeadLetters", Unit::Count, 2)];
        assert_eq!(Monitoring::default().line(7, "prod", Some("orders"), &metrics), Some(expected));
    }

    #[test]
    fn without_charts_a_metric_gets_a_value_only_while_something_is_wrong() {
        let setting = r#"{"only_for_alarms": true, "limits": {"LagRecords": 100}}"#;
        let monitoring: Monitoring = serde_json::from_str(setting).unwrap();
        let billed = |letters, lag| {
            let metrics = [
                ("Records", Unit::Count, 500),
                ("DeadLetters", Unit::Count, letters),
                ("LagRecords", Unit::Count, lag),
            ];
            let line = monitoring.line(7, "prod", Some("orders"), &metrics)?;
            Some(line["_aws"]["CloudWatchMetrics"][0]["Metrics"].clone())
        };
        assert_eq!(billed(0, 100), None);
        assert_eq!(billed(1, 100), Some(json!([{ "Name": "DeadLetters", "Unit": "Count" }])));
        let excesses = |lag| monitoring.excesses(&[("LagRecords", Unit::Count, lag)]);
        assert!(excesses(100).is_empty());
        assert_eq!(excesses(101), ["LagRecords is 101, above its limit of 100"]);
    }
}
