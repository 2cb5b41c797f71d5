//! One call of a function: its payload, its time, and further calls of the same function.

use std::time::Duration;

use bytes::Bytes;
use frazil_base::aws::Service;
use frazil_base::{Context, Deadline, Error, Result};
use lambda_runtime::layers::TracingLayer;
use lambda_runtime::tower::util::MapRequestLayer;
use lambda_runtime::{Diagnostic, LambdaEvent, LambdaInvocation, Runtime, service_fn};
use parking_lot::Mutex;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Fatal, Function};

/// The most time kept back for the last commit.
const MAX_RESERVE: Duration = Duration::from_secs(90);

pub struct Invocation<'a> {
    pub function: &'a Function,
    pub payload: Bytes,
    context: lambda_runtime::Context,
}

impl Invocation<'_> {
    pub fn request<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.payload).or_invalid("cannot read the payload")
    }

    /// When Lambda ends the process.
    pub(crate) fn timeout_ms(&self) -> i64 {
        self.context.deadline.try_into().unwrap_or(i64::MAX)
    }

    /// How long new work may be taken, so that its commit comes before the timeout.
    pub fn working_time(&self) -> Duration {
        let left_ms = self.timeout_ms().saturating_sub(self.function.lake().env().now_ms());
        less_reserve(Duration::from_millis(left_ms.try_into().unwrap_or(0)))
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.working_time())
    }
}

impl Function {
    /// Answers invocations, one at a time, until the process ends.
    pub async fn serve(
        &self,
        handler: impl AsyncFn(Invocation<'_>) -> Result<Value>,
    ) -> Result<(), Fatal> {
        // The payload goes around the runtime's JSON parser, which would read and copy all 6 MB.
        let payload = Mutex::new(Bytes::new());
        let set_aside = |mut request: LambdaInvocation| {
            *payload.lock() = std::mem::replace(&mut request.body, Bytes::from_static(b"null"));
            request
        };
        let handle = |event: LambdaEvent<()>| {
            let payload = std::mem::take(&mut *payload.lock());
            let answer = handler(Invocation { function: self, payload, context: event.context });
            async { answer.await.map_err(diagnostic) }
        };
        let runtime = Runtime::new(service_fn(handle)).layer(MapRequestLayer::new(set_aside));
        runtime.layer(TracingLayer::new()).run().await
    }

    /// Queues another invocation of this function. It may run twice, late or never.
    pub async fn invoke_again(&self, request: &impl Serialize) -> Result<()> {
        let name = Self::setting("AWS_LAMBDA_FUNCTION_NAME")
            .ok_or_else(|| Error::invalid("AWS_LAMBDA_FUNCTION_NAME is not set."))?;
        let path = format!("/2015-03-31/functions/{name}/invocations");
        let headers = [("x-amz-invocation-type", "Event")];
        let body = serde_json::to_vec(request).or_internal("cannot encode a payload")?;
        let sent = self.aws.rest(Service::LAMBDA, Method::POST, &path, &headers, body.into()).await;
        sent.map(drop).map_err(|failure| failure.error.during(format_args!("cannot invoke {name}")))
    }
}

fn diagnostic(error: Error) -> Diagnostic {
    Function::count_failure(&error.to_string());
    Diagnostic { error_type: format!("{:?}", error.kind()), error_message: error.to_string() }
}

fn less_reserve(left: Duration) -> Duration {
    left - (left / 4).min(MAX_RESERVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_the_time_is_kept_for_the_commit_up_to_a_limit() {
        let working =
            [0, 8, 120, 900].map(|left| less_reserve(Duration::from_secs(left)).as_secs());
        assert_eq!(working, [0, 6, 90, 810]);
    }
}
