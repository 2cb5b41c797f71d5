//! A running query's result, within its limits.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use frazil_base::{Deadline, Error, Result};
use frazil_lake::BatchStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};

use crate::OrQueryError;

/// A stream of batches. Dropping it stops the query.
pub struct Rows {
    schema: SchemaRef,
    batches: BatchStream,
    is_truncated: Arc<AtomicBool>,
}

impl Rows {
    pub(super) fn new(
        source: SendableRecordBatchStream,
        deadline: Deadline,
        most: Option<usize>,
    ) -> Self {
        let (schema, is_truncated) = (source.schema(), Arc::new(AtomicBool::new(false)));
        let start = (source, most.unwrap_or(usize::MAX), is_truncated.clone());
        let batches =
            stream::try_unfold(start, move |(mut source, room, is_truncated)| async move {
                if is_truncated.load(Ordering::Relaxed) {
                    return Ok(None);
                }
                let next = guarded(async { source.try_next().await.or_query_error() }, deadline);
                let Some(batch) = next.await? else { return Ok(None) };
                is_truncated.store(batch.num_rows() > room, Ordering::Relaxed);
                let taken = batch.num_rows().min(room);
                Ok(Some((batch.slice(0, taken), (source, room - taken, is_truncated))))
            });
        Self { schema, batches: batches.boxed(), is_truncated }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether rows were left out for the limit. Known once the stream has ended.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated.load(Ordering::Relaxed)
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        let schema = batch.schema();
        Self { schema, batches: stream::iter([Ok(batch)]).boxed(), is_truncated: Arc::default() }
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

/// Stops `work` at the deadline, and keeps a panic in a SQL function from ending the caller.
pub(super) async fn guarded<T>(
    work: impl Future<Output = Result<T>>,
    deadline: Deadline,
) -> Result<T> {
    let too_slow = || {
        Error::invalid(
            "the query ran past its time limit. Narrow it with WHERE, or make it a materialized view.",
        )
    };
    let work = AssertUnwindSafe(work).catch_unwind();
    let outcome = match deadline.remaining() {
        _ if deadline.has_passed() => return Err(too_slow()),
        Some(time) => tokio::time::timeout(time, work).await.map_err(|_| too_slow())?,
        None => work.await,
    };
    outcome.map_err(|_| Error::internal("the query engine failed on this query"))?
}
