//! One warm process: its lake, its clients, and the loop that takes invocations.

use std::sync::Arc;

use bytes::Bytes;
use frazil_base::aws::AwsClient;
use frazil_base::{Error, Result, STACK_BYTES};
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use lambda_runtime::layers::TracingLayer;
use lambda_runtime::tower::util::MapRequestLayer;
use lambda_runtime::{Diagnostic, LambdaEvent, LambdaInvocation, Runtime, service_fn};
use parking_lot::Mutex;
use serde_json::Value;
use tracing_subscriber::EnvFilter;

use crate::{Fatal, Invocation};

pub struct Function {
    lake: Lake,
    definitions: Mutex<Option<Arc<Definitions>>>,
    pub(crate) aws: AwsClient,
}

impl Function {
    /// The whole life of a function's process.
    pub fn run(main: impl AsyncFnOnce(Arc<Self>) -> Result<(), Fatal>) -> Result<(), Fatal> {
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        let runtime = threads.enable_all().thread_stack_size(STACK_BYTES).build()?;
        runtime.block_on(async { main(Arc::new(Self::start().await?)).await })
    }

    /// Starts logging, and opens the lake that the environment names. It contacts nothing.
    async fn start() -> Result<Self> {
        let filter = Self::setting("FRAZIL_LOG").unwrap_or_else(|| "warn,frazil=info".into());
        let logs = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false);
        // The runtime's span carries the request id.
        logs.with_env_filter(EnvFilter::new(format!("lambda_runtime=info,{filter}"))).init();
        let location = Self::setting("FRAZIL_LAKE").ok_or_else(|| {
            Error::invalid("the function has no lake. Set FRAZIL_LAKE to s3://bucket/prefix.")
        })?;
        let lake = Lake::open(&location, Self::setting("FRAZIL_CATALOG").as_deref()).await?;
        Ok(Self { lake, definitions: Mutex::default(), aws: AwsClient::default() })
    }

    /// An environment variable, unless it is empty.
    pub fn setting(name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    }

    /// What one piece of work may use: half of the function's memory, since limits count only the
    /// large buffers.
    pub fn memory_bytes() -> usize {
        let megabytes = Self::setting("AWS_LAMBDA_FUNCTION_MEMORY_SIZE");
        (megabytes.and_then(|text| text.parse::<usize>().ok()).unwrap_or(1024) << 20) / 2
    }

    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    /// The newest version, for one GET while it stays the same.
    pub async fn definitions(&self) -> Result<Arc<Definitions>> {
        let known = self.definitions.lock().clone();
        let newest = match known {
            Some(known) => known.newer(&self.lake).await?.map_or(known, Arc::new),
            None => Arc::new(Definitions::load(&self.lake).await?),
        };
        *self.definitions.lock() = Some(newest.clone());
        Ok(newest)
    }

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
            let answer = handler(Invocation::new(self, payload, event.context));
            async { answer.await.map_err(diagnostic) }
        };
        let runtime = Runtime::new(service_fn(handle)).layer(MapRequestLayer::new(set_aside));
        runtime.layer(TracingLayer::new()).run().await
    }
}

fn diagnostic(error: Error) -> Diagnostic {
    Diagnostic { error_type: format!("{:?}", error.kind()), error_message: error.to_string() }
}
