//! `frazil serve`: the API and the scheduler.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use frazil_base::{Context, Error, Result, Secret};
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::{self, Access, Api, Limits};
use crate::scheduler::{self, Jobs};
use crate::{LakeAddress, connections};

#[derive(Clone)]
pub struct ServeOptions {
    pub listen: SocketAddr,
    /// Required unless `listen` is a loopback address.
    pub token: Option<Secret>,
    /// Host names to answer to, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    /// Runs every compaction and refresh this often, in place of its schedule.
    pub job_interval: Option<Duration>,
    pub limits: Limits,
    /// Where workers open the lake. With none, as for a lake in memory, queries run in this process.
    pub lake: Option<LakeAddress>,
}

impl Default for ServeOptions {
    fn default() -> Self {
        let (token, hosts, job_interval, limits, lake) = Default::default();
        let listen = (Ipv4Addr::LOCALHOST, 8080).into();
        Self { listen, token, hosts, job_interval, limits, lake }
    }
}

/// A server that has its port, and has started nothing.
pub struct Server {
    definitions: Definitions,
    listener: TcpListener,
    address: SocketAddr,
    router: axum::Router,
    jobs: Jobs,
}

impl Server {
    pub async fn bind(lake: Lake, options: ServeOptions) -> Result<Self> {
        let ServeOptions { listen, token, hosts, job_interval, limits, lake: at } = options;
        let access = Access::listening_on(listen, token, hosts)?;
        let definitions = Definitions::load(&lake).await?;
        let listener = TcpListener::bind(listen).await.map_err(|error| {
            Error::invalid(format_args!(
                "cannot listen on {listen}: {error}. Choose another address with --listen."
            ))
        })?;
        let address = listener.local_addr().or_internal("cannot read the server's address")?;
        let router = api::front(Api::new(lake.clone(), limits, true), at.clone(), access);
        let jobs = Jobs::new(lake, at, limits, job_interval);
        Ok(Self { definitions, listener, address, router, jobs })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns after `shutdown`, once the pipelines have committed.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let Self { definitions, listener, router, jobs, .. } = self;
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let http = tokio::spawn(connections::serve(listener, router, stop.clone()));
        let scheduler = tokio::spawn(scheduler::run(jobs, definitions, stop.clone()));
        shutdown.await;
        stop.cancel();
        http.await.and(scheduler.await).or_internal("the server crashed")
    }
}
