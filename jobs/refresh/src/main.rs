//! `{}` starts an invocation for each materialized view that is due. `{"view": …}` refreshes one.

use frazil_base::Result;
use frazil_definitions::TableRef;
use frazil_lambda::{Fatal, Finding, Function, Invocation};
use frazil_refresh::{Options, Refresher};
use frazil_schedule::{Work, refreshes};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    view: Option<String>,
    #[serde(default)]
    full: bool,
}

fn main() -> Result<(), Fatal> {
    Function::run(async |function| function.serve(handle).await)
}

async fn handle(invocation: Invocation<'_>) -> Result<Value> {
    let Request { view, full } = invocation.request()?;
    let definitions = invocation.function.definitions().await?;
    let refresher = Refresher::new(invocation.function.lake().clone(), definitions.clone());
    let Some(view) = view else {
        let look = async |view: &TableRef| {
            let is_current = refresher.describe(view).await?.is_current;
            Ok(if is_current { Finding::NothingUntil(0) } else { Finding::Work })
        };
        return invocation.dispatch(Work::Refresh, &refreshes(&definitions), look).await;
    };
    let view = &definitions.find_materialized_view(&view)?.table;
    let memory_bytes = Some(Function::memory_bytes());
    let options =
        Options { passes_assertions: false, full, deadline: invocation.deadline(), memory_bytes };
    let report = invocation.marked(Work::Refresh, view, refresher.refresh(view, &options)).await?;
    tracing::info!("{report}");
    Ok(json!(report))
}
