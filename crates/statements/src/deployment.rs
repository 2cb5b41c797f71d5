//! What Terraform says runs each pipeline on AWS, and the switching of its Kafka triggers.

use std::collections::BTreeMap;

use frazil_base::aws::{AwsClient, Service};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, Definitions, Mode, Pipeline};
use frazil_lake::Lake;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
pub(crate) struct Deployment {
    pub pipelines: BTreeMap<String, Deployed>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Deployed {
    pub mode: Mode,
    /// The ids of Lambda's event source mappings.
    triggers: Vec<String>,
}

impl Stored for Deployment {
    const NAME: &'static str = "deployment";
    const FORMAT: u32 = 1;
}

impl Deployment {
    pub async fn load(lake: &Lake) -> Result<Option<Self>> {
        let stored = lake.storage().get(&lake.internal("deployment.json")).await?;
        stored.map(|json| Self::from_json(&json)).transpose()
    }

    async fn switch(&self, aws: &AwsClient, all: &Definitions, pipeline: &str) -> Result<()> {
        let Some(deployed) = self.pipelines.get(pipeline) else { return Ok(()) };
        let wanted = all.pipelines.get(pipeline).is_some_and(Pipeline::is_running);
        for id in &deployed.triggers {
            let switched = switch_trigger(aws, id, wanted).await;
            switched.map_err(|error| {
                error.during(format_args!("cannot switch the trigger of {pipeline}"))
            })?;
        }
        Ok(())
    }
}

/// Switches on the triggers of running pipelines, and switches off the others.
pub async fn switch_triggers(lake: &Lake, definitions: &Definitions) -> Result<()> {
    let Some(deployment) = Deployment::load(lake).await? else { return Ok(()) };
    let (aws, mut outcome) = (AwsClient::default(), Ok(()));
    for pipeline in deployment.pipelines.keys() {
        outcome = outcome.and(deployment.switch(&aws, definitions, pipeline).await);
    }
    outcome
}

/// The definitions are stored already, and they decide. So a failure here is only a warning.
pub(crate) async fn follow_changes(
    lake: &Lake,
    aws: &AwsClient,
    all: &Definitions,
    changes: &mut [Change],
) {
    for change in changes {
        // A repeated STOP or START tries again.
        let may_switch = change.query.is_none() || change.action == Action::Created;
        if change.kind != ObjectKind::Pipeline || change.action == Action::Reset || !may_switch {
            continue;
        }
        let switched = match Deployment::load(lake).await {
            Ok(Some(deployment)) => deployment.switch(aws, all, &change.name).await,
            other => other.map(drop),
        };
        if let Err(error) = switched {
            change.warnings.push(format!("{error} The next scheduled compaction tries again."));
        }
    }
}

async fn switch_trigger(client: &AwsClient, id: &str, enabled: bool) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Mapping {
        state: String,
    }

    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Error::internal("deployment.json is damaged. Run `terraform apply`."));
    }
    let path = format!("/2015-03-31/event-source-mappings/{id}");
    let answer = client.rest(Service::LAMBDA, Method::GET, &path, &[], Default::default()).await?;
    let Mapping { state } = serde_json::from_slice(&answer.body).or_internal("Lambda's answer")?;
    let settled = if enabled { ["Enabled", "Enabling"] } else { ["Disabled", "Disabling"] };
    if !settled.contains(&state.as_str()) {
        let body = json!({ "Enabled": enabled }).to_string().into();
        let headers = [("content-type", "application/json")];
        client.rest(Service::LAMBDA, Method::PUT, &path, &headers, body).await?;
    }
    Ok(())
}
