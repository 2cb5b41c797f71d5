//! The `frazil` command. Results go to stdout; progress, warnings and errors go to stderr.

// The future of a statement holds those of every crate below it.
#![recursion_limit = "256"]

mod arguments;
mod commands;
mod demo;
mod files;
mod lookup;
mod project;
mod terminal;

use std::io::IsTerminal;
use std::panic::resume_unwind;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use frazil_base::{Context, Result, STACK_BYTES};
use tracing_subscriber::EnvFilter;

use crate::commands::{Cli, SERVER_LOG_FILTER};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run);
    let outcome = thread.or_internal("cannot start a thread");
    match outcome.and_then(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(error);
            ExitCode::FAILURE
        }
    }
}

fn start_logging(default_filter: &str) {
    let filter = std::env::var("FRAZIL_LOG").unwrap_or_else(|_| default_filter.into());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
}

fn run() -> Result<()> {
    if frazil_server::is_worker() {
        start_logging(SERVER_LOG_FILTER);
        return frazil_server::work();
    }
    let cli = Cli::parse();
    start_logging(cli.default_log_filter());
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .or_internal("cannot start threads")?;
    let outcome = runtime.block_on(Box::pin(cli.run()));
    // Idle threads are joined, since glibc can crash when one is detached just as it ends.
    // A client that still waits for an absent broker must not delay the exit for long.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}
