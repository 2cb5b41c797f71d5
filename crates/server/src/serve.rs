//! `frazil serve`: the API and the scheduler in one process.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use frazil_base::{Context, Error, Result, Secret};
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{Access, api, scheduler};

/// How long requests that are under way may delay the exit.
const LAST_REQUEST_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct ServeOptions {
    pub listen: SocketAddr,
    /// Required unless `listen` is a loopback address.
    pub token: Option<Secret>,
    /// Host names to answer to, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    /// Runs every compaction and refresh this often, in place of its schedule.
    pub job_interval: Option<Duration>,
}

impl Default for ServeOptions {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 8080).into();
        Self { listen, token: None, hosts: Vec::new(), job_interval: None }
    }
}

/// A server that has its port, and has started nothing.
pub struct Server {
    lake: Lake,
    definitions: Definitions,
    listener: TcpListener,
    address: SocketAddr,
    access: Access,
    job_interval: Option<Duration>,
}

pub async fn serve(
    lake: Lake,
    options: ServeOptions,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    Server::bind(lake, options).await?.run(shutdown).await
}

impl Server {
    pub async fn bind(lake: Lake, options: ServeOptions) -> Result<Self> {
        let ServeOptions { listen, token, hosts, job_interval } = options;
        let access = Access::listening_on(listen, token, hosts)?;
        let definitions = Definitions::load(&lake).await?;
        let listener = TcpListener::bind(listen).await.map_err(|error| {
            Error::invalid(format_args!(
                "cannot listen on {listen}: {error}. Choose another address with --listen."
            ))
        })?;
        let address = listener.local_addr().or_internal("cannot read the server's address")?;
        Ok(Self { lake, definitions, listener, address, access, job_interval })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns after `shutdown`, once the pipelines have committed.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let Self { lake, definitions, listener, access, job_interval, .. } = self;
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let router = api::serving_router(lake.clone(), access);
        let http =
            axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        let mut http = tokio::spawn(http.into_future());
        let scheduler = tokio::spawn(scheduler::run(lake, definitions, job_interval, stop.clone()));
        shutdown.await;
        stop.cancel();
        if tokio::time::timeout(LAST_REQUEST_TIME, &mut http).await.is_err() {
            http.abort();
        }
        scheduler.await.or_internal("the scheduler crashed")
    }
}
