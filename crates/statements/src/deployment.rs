//! What Terraform says runs each pipeline on AWS, and the switching of its Kafka triggers.

use std::collections::BTreeMap;

use frazil_base::aws::{AwsClient, Service};
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, Definitions, Mode, Pipeline};
use frazil_lake::{Kind, Lake};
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
    const FORMAT: u32 = Kind::Deployment.format();
}

impl Deployment {
    pub async fn load(lake: &Lake) -> Result<Option<Self>> {
        let stored = lake.load(&lake.path(Kind::Deployment, "")).await?;
        // In a copy it names the original's triggers.
        if stored.is_some() && lake.origin().await?.is_some() {
            return Ok(None);
        }
        Ok(stored)
    }

    /// Gives what Lambda says of a running pipeline's trigger that cannot read.
    async fn switch(
        &self,
        aws: &AwsClient,
        all: &Definitions,
        pipeline: &str,
    ) -> Result<Option<String>> {
        let wanted = all.pipelines.get(pipeline).is_some_and(Pipeline::is_running);
        let mut problem = None;
        for id in self.pipelines.get(pipeline).iter().flat_map(|deployed| &deployed.triggers) {
            let switched = switch_trigger(aws, id, wanted).await;
            let last_result = switched.map_err(|error| {
                error.during(format_args!("cannot switch the trigger of {pipeline}"))
            })?;
            // A failure of the function shows as its own error.
            let is_problem =
                last_result.starts_with("PROBLEM") && !last_result.contains("Function call failed");
            problem = problem.or((wanted && is_problem).then_some(last_result));
        }
        Ok(problem)
    }
}

/// Switches on the triggers of running pipelines, and switches off the others. Gives, by pipeline,
/// the problem of each trigger that cannot read: it invokes nothing, so nothing else shows it.
pub async fn switch_triggers(
    lake: &Lake,
    definitions: &Definitions,
) -> Result<BTreeMap<String, String>> {
    let (aws, mut problems) = (AwsClient::default(), BTreeMap::new());
    let Some(deployment) = Deployment::load(lake).await? else { return Ok(problems) };
    for pipeline in deployment.pipelines.keys() {
        let switched = deployment.switch(&aws, definitions, pipeline).await;
        let problem = switched.unwrap_or_else(|error| Some(error.to_string()));
        problems.extend(problem.map(|problem| (pipeline.clone(), problem)));
    }
    Ok(problems)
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
            Ok(Some(deployment)) => deployment.switch(aws, all, &change.name).await.map(drop),
            other => other.map(drop),
        };
        if let Err(error) = switched {
            change.warnings.push(format!("{error} The next scheduled compaction tries again."));
        }
    }
}

/// Gives the trigger's last processing result.
async fn switch_trigger(client: &AwsClient, id: &str, enabled: bool) -> Result<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Mapping {
        state: String,
        last_processing_result: Option<String>,
    }

    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Error::internal("deployment.json is damaged. Run `terraform apply`."));
    }
    let path = format!("/2015-03-31/event-source-mappings/{id}");
    let answer = client.rest(Service::LAMBDA, Method::GET, &path, &[], Default::default()).await?;
    let Mapping { state, last_processing_result } =
        serde_json::from_slice(&answer.body).or_internal("Lambda's answer")?;
    let settled = if enabled { ["Enabled", "Enabling"] } else { ["Disabled", "Disabling"] };
    if !settled.contains(&state.as_str()) {
        let body = json!({ "Enabled": enabled }).to_string().into();
        let headers = [("content-type", "application/json")];
        client.rest(Service::LAMBDA, Method::PUT, &path, &headers, body).await?;
    }
    Ok(last_processing_result.unwrap_or_default())
}
