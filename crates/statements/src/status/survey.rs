//! What the surveys of pipelines, tables and views share.

use std::time::Duration;

use frazil_base::Error;
use frazil_definitions::RunError;
use frazil_lake::Lake;
use futures::{StreamExt, stream};
use serde::Serialize;

const AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct StatusOptions {
    /// How long a broker may take to tell the lag. With `None`, none is asked.
    pub broker_timeout: Option<Duration>,
    /// This process runs every pipeline.
    pub is_served: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub at_ms: i64,
    pub message: String,
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Self { at_ms: error.at_ms, message: error.message }
    }
}

impl Failure {
    pub(super) fn now(lake: &Lake, error: &Error) -> Self {
        Self { at_ms: lake.env().now_ms(), message: error.to_string() }
    }
}

pub(crate) async fn in_order<T>(work: Vec<futures::future::BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(work).buffered(AT_ONCE).collect().await
}
