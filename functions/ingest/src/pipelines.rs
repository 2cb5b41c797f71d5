//! The pipelines that this function runs, kept ready while it is warm.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Mode};
use frazil_ingest::{Ingestor, Pull, Summary};
use frazil_lambda::{Function, Unit};
use parking_lot::Mutex;

pub struct Pipelines {
    /// From `FRAZIL_PIPELINE`. Without it, the function runs any pipeline.
    only: Option<String>,
    ready: RefCell<BTreeMap<String, Rc<Ingestor>>>,
}

impl Pipelines {
    pub fn new(only: Option<String>) -> Self {
        Self { only, ready: RefCell::default() }
    }

    /// The pipeline that the payload or the environment names, or else all that have one of `modes`.
    pub fn chosen(
        &self,
        definitions: &Definitions,
        asked: Option<String>,
        modes: [Mode; 2],
    ) -> Result<Vec<String>> {
        match (asked, &self.only) {
            (Some(asked), Some(only)) if asked != *only => Err(Error::invalid(format_args!(
                "this function runs pipeline {only}, not {asked}. See its FRAZIL_PIPELINE."
            ))),
            (Some(name), _) => Ok(vec![name]),
            (None, Some(name)) => Ok(vec![name.clone()]),
            (None, None) => {
                let has_mode = |name: &&String| {
                    definitions.ingest_spec(name).is_ok_and(|spec| modes.contains(&spec.mode()))
                };
                Ok(definitions.pipelines.keys().filter(has_mode).cloned().collect())
            }
        }
    }

    pub async fn ingestor(
        &self,
        function: &Function,
        definitions: &Definitions,
        name: &str,
    ) -> Result<Rc<Ingestor>> {
        let known = self.ready.borrow().get(name).cloned();
        if let Some(ingestor) = known.filter(|ingestor| ingestor.is_current(definitions)) {
            return Ok(ingestor);
        }
        let ingestor = Rc::new(Ingestor::open(function.lake(), definitions, name).await?);
        self.ready.borrow_mut().insert(name.into(), ingestor.clone());
        Ok(ingestor)
    }
}

/// Makes a run, and tells the log and the alarms what became of it.
pub async fn reported(
    function: &Function,
    pipeline: &str,
    pull: Pull,
    run: impl AsyncFnOnce(Pull) -> Result<Summary>,
) -> Result<Summary> {
    let committed = Arc::new(Mutex::new(Summary::default()));
    let counter = committed.clone();
    let count = move |commit: &Summary| *counter.lock() += commit;
    let outcome = run(Pull { progress: Some(Arc::new(count)), ..pull }).await;
    // What a failed run had committed counts too, or its dead letters would raise no alarm.
    let summary = outcome.clone().unwrap_or_else(|_| committed.lock().clone());
    tracing::info!(pipeline, "{summary}");
    let mut metrics = vec![
        ("Records", Unit::Count, summary.records),
        ("DeadLetters", Unit::Count, summary.dead_letters),
    ];
    metrics.extend(summary.lag.map(|lag| ("LagRecords", Unit::Count, lag)));
    metrics.extend(summary.held_bytes.map(|bytes| ("SlotHeldBytes", Unit::Bytes, bytes)));
    function.emit(Some(pipeline), &metrics);
    outcome
}
