//! One warm process: its lake and its clients.

use std::sync::Arc;

use frazil_base::aws::AwsClient;
use frazil_base::{Error, Result, STACK_BYTES};
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

use crate::Fatal;
use crate::metrics::Monitoring;

pub struct Function {
    lake: Lake,
    definitions: Mutex<Option<Arc<Definitions>>>,
    pub(crate) aws: AwsClient,
    pub(crate) monitoring: Monitoring,
}

impl Function {
    /// The whole life of a function's process.
    pub fn run(main: impl AsyncFnOnce(Arc<Self>) -> Result<(), Fatal>) -> Result<(), Fatal> {
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        let runtime = threads.enable_all().thread_stack_size(STACK_BYTES).build()?;
        runtime.block_on(async { main(Arc::new(Self::start().await?)).await })
    }

    pub fn start_logging() {
        let filter = Self::setting("FRAZIL_LOG").unwrap_or_else(|| "warn,frazil=info".into());
        let logs = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false);
        // The runtime's span carries the request id.
        logs.with_env_filter(EnvFilter::new(format!("lambda_runtime=info,{filter}"))).init();
    }

    /// Starts logging, and opens the lake that the environment names. It contacts nothing.
    async fn start() -> Result<Self> {
        Self::start_logging();
        let location = Self::setting("FRAZIL_LAKE").ok_or_else(|| {
            Error::invalid("the function has no lake. Set FRAZIL_LAKE to s3://bucket/prefix.")
        })?;
        let lake = Lake::open(&location, Self::setting("FRAZIL_CATALOG").as_deref()).await?;
        let monitoring = Monitoring::from_environment()?;
        Ok(Self { lake, definitions: Mutex::default(), aws: AwsClient::default(), monitoring })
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
}
