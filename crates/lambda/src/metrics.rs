//! CloudWatch's embedded metric format: a log line that CloudWatch turns into metrics.

use std::io::Write;

use serde_json::{Value, json};

use crate::Function;

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Bytes,
    Count,
    Seconds,
}

impl Function {
    /// Each name costs money for each pipeline, so emit only what an alarm or a chart reads.
    pub fn emit(&self, pipeline: Option<&str>, metrics: &[(&str, Unit, u64)]) {
        let deployment = Self::setting("FRAZIL_DEPLOYMENT").unwrap_or_else(|| "frazil".into());
        let line = embedded(self.lake().env().now_ms(), &deployment, pipeline, metrics);
        let _ = writeln!(std::io::stdout().lock(), "{line}");
    }
}

fn embedded(
    now_ms: i64,
    deployment: &str,
    pipeline: Option<&str>,
    metrics: &[(&str, Unit, u64)],
) -> Value {
    let mut line = json!({ "Deployment": deployment });
    let mut dimensions = vec![vec!["Deployment"]];
    if let Some(pipeline) = pipeline {
        line["Pipeline"] = pipeline.into();
        dimensions.push(vec!["Deployment", "Pipeline"]);
    }
    let mut declared = Vec::new();
    for (name, unit, value) in metrics {
        line[name] = json!(value);
        declared.push(json!({ "Name": name, "Unit": format!("{unit:?}") }));
    }
    let group = json!({ "Namespace": "Frazil", "Dimensions": dimensions, "Metrics": declared });
    line["_aws"] = json!({ "Timestamp": now_ms, "CloudWatchMetrics": [group] });
    line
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
        assert_eq!(
            embedded(7, "prod", Some("orders"), &[("DeadLetters", Unit::Count, 2)]),
            expected
        );
    }
}
