//! The pipelines that this function runs, kept ready while it is warm.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Mode};
use frazil_ingest::{Ingestor, Summary};
use frazil_lambda::{Function, Unit};

pub struct Pipelines {
    /// From `FRAZIL_PIPELINE`. Without it, the function runs any pipeline.
    only: Option<String>,
    ready: RefCell<BTreeMap<String, Rc<Ingestor>>>,
}

impl Pipelines {
    pub fn new(only: Option<String>) -> Self {
        Self { only, ready: RefCell::default() }
    }

    /// The pipeline that the payload or the environment names, or else all of `mode`.
    pub fn chosen(
        &self,
        definitions: &Definitions,
        asked: Option<String>,
        mode: Mode,
    ) -> Result<Vec<String>> {
        match (asked, &self.only) {
            (Some(asked), Some(only)) if asked != *only => Err(Error::invalid(format_args!(
                "this function runs pipeline {only}, not {asked}. See its FRAZIL_PIPELINE."
            ))),
            (Some(name), _) => Ok(vec![name]),
            (None, Some(name)) => Ok(vec![name.clone()]),
            (None, None) => {
                let has_mode = |name: &&String| {
                    definitions.ingest_spec(name).is_ok_and(|spec| spec.mode() == mode)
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

pub fn report(function: &Function, pipeline: &str, summary: &Summary) {
    tracing::info!(pipeline, "{summary}");
    let mut metrics = vec![
        ("Records", Unit::Count, summary.records),
        ("DeadLetters", Unit::Count, summary.dead_letters),
    ];
    metrics.extend(summary.lag.map(|lag| ("LagRecords", Unit::Count, lag)));
    function.emit(Some(pipeline), &metrics);
}
