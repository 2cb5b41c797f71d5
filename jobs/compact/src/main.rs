//! `{}` starts an invocation for each table that is due. `{"table": …}` compacts one, and spreads
//! work that is too large for one invocation over further ones.

mod spread;

use std::sync::Arc;

use frazil_base::Result;
use frazil_compact::{Options, compact_and_record, due, settled_until_ms, sweep};
use frazil_definitions::{Scope, TableRef};
use frazil_lambda::{Fatal, Finding, Function, Invocation};
use frazil_schedule::{Compactions, Sweeps, Work};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::spread::{Invocations, Request};

const SWEEP_PERIOD_MS: i64 = 3_600_000;

fn main() -> Result<(), Fatal> {
    let tables = Mutex::new((Compactions::default(), Sweeps::every(SWEEP_PERIOD_MS)));
    Function::run(async |function| {
        function.serve(async |invocation| handle(&function, &tables, invocation).await).await
    })
}

async fn handle(
    function: &Arc<Function>,
    tables: &Mutex<(Compactions, Sweeps)>,
    invocation: Invocation<'_>,
) -> Result<Value> {
    let Request { table, force, part } = invocation.request()?;
    let Some(table) = table else {
        return scheduled_round(&mut *tables.lock().await, invocation).await;
    };
    let (lake, definitions) = (function.lake(), function.definitions().await?);
    let table = definitions.resolve_text(&Scope::default(), &table)?;
    if let Some(part) = part {
        return part.run(&definitions.lake_for(lake, table.catalog.as_deref()).await?).await;
    }
    let options = Options {
        force,
        deadline: invocation.deadline(),
        memory_bytes: Function::memory_bytes(),
        runner: Some(Arc::new(Invocations { function: function.clone(), table: table.clone() })),
        ..Options::default()
    };
    let run = compact_and_record(lake, &definitions, &table, &options);
    let report = invocation.marked(Work::Compact, &table, run).await?;
    tracing::info!("{report}");
    Ok(json!(report))
}

async fn scheduled_round(
    (tables, sweeps): &mut (Compactions, Sweeps),
    invocation: Invocation<'_>,
) -> Result<Value> {
    let function = invocation.function;
    let (lake, definitions) = (function.lake(), function.definitions().await?);
    let minutes = Function::setting("FRAZIL_SMALL_MERGE_MINUTES").and_then(|it| it.parse().ok());
    let patience_ms = i64::from(minutes.unwrap_or(0_u32)) * 60_000;
    let look = async |table: &TableRef| {
        let lake = definitions.lake_for(lake, table.catalog.as_deref()).await?;
        let table = lake.existing_table(&table.name).await?;
        Ok(match due(&table).await? {
            Some(due) if due.can_wait(patience_ms, lake.env().now_ms()) => Finding::WorkThatCanWait,
            Some(_) => Finding::Work,
            None => Finding::NothingUntil(settled_until_ms(&table).await?),
        })
    };
    let tables = tables.list(lake, &definitions).await;
    let started = invocation.dispatch(Work::Compact, &tables, look).await;
    // Makes up for a STOP or START whose caller could not switch the trigger. The definitions are
    // read again, or one made during this round would be undone.
    let problems =
        frazil_statements::switch_triggers(lake, &*function.definitions().await?).await?;
    for (pipeline, problem) in &problems {
        Function::count_failure(&format!("the trigger of {pipeline} does not work: {problem}"));
    }
    if sweeps.take(lake.env().now_ms()) {
        sweep(lake, &Options::default()).await?.0.iter().for_each(|line| tracing::info!("{line}"));
    }
    started
}
