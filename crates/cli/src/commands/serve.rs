//! `serve`.

use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use frazil_base::{Result, Secret};
use frazil_lake::Lake;
use frazil_server::{LakeAddress, Limits, ServeOptions, Server};

use crate::arguments::{duration, size};
use crate::terminal;

/// Run every pipeline and schedule, with the HTTP API and the console
#[derive(Args)]
#[command(after_help = "Any address but a loopback one needs a bearer token in FRAZIL_TOKEN.

Examples:
  frazil serve
  FRAZIL_TOKEN=... frazil serve --listen 0.0.0.0:8080 --hosts frazil.example.com")]
pub struct Serve {
    /// Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
    /// Host names to answer to, besides localhost and IP addresses
    #[arg(long, env = "FRAZIL_HOSTS", value_name = "NAMES", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Run every compaction and refresh this often, in place of its schedule, as in 10s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    job_interval: Option<Duration>,
    /// End a request that takes longer [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    request_timeout: Option<Duration>,
    /// End a request or a refresh that takes more. Sorts and merges plan for a quarter [default: 1GB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    query_memory: Option<usize>,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| "write an IP address and a port, as in 127.0.0.1:8080")
}

pub fn token() -> Option<Secret> {
    std::env::var("FRAZIL_TOKEN").ok().filter(|token| !token.is_empty()).map(Secret::new)
}

impl Serve {
    pub async fn run(self, lake: Lake, address: LakeAddress) -> Result<()> {
        let Self { listen, hosts, job_interval, request_timeout, query_memory } = self;
        let mut limits = Limits::default();
        limits.time = request_timeout.unwrap_or(limits.time);
        if let Some(bytes) = query_memory {
            (limits.total_memory_bytes, limits.memory_bytes) = (bytes, bytes / 4);
        }
        let (stop, root) = (terminal::stop_request()?, lake.root().to_owned());
        let options = ServeOptions {
            listen,
            token: token(),
            hosts,
            job_interval,
            limits,
            lake: Some(address),
        };
        let server = Server::bind(lake, options).await?;
        terminal::progress(format_args!("Serving {root} at http://{}", server.address()));
        server.run(stop).await
    }
}
