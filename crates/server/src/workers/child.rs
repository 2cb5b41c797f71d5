//! The life of a worker. Its first thread only watches the others, so no query can hold it up.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use axum::Router;
use frazil_base::{Context, Error, Result, STACK_BYTES};
use frazil_lake::Lake;
use tokio::runtime::{Builder, Runtime};

use super::messages::{ARGUMENT, Call, EXIT_OUT_OF_MEMORY, Priority, Reply, Setup, line};
use crate::api::{Api, handlers};

const WATCH_INTERVAL: Duration = Duration::from_millis(10);
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// Whether a server started this process. If so, it must call [`work`] before it starts a thread.
pub fn is_worker() -> bool {
    std::env::args_os().skip(1).eq([ARGUMENT])
}

/// Answers the server's calls until it has gone.
pub fn work() -> Result<()> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned();
    let mut socket = &UnixStream::from(socket.or_internal("cannot reach the server")?);
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    let setup: Setup = serde_json::from_str(&lines.next().unwrap_or_default())
        .or_invalid("only `frazil serve` starts workers")?;
    give_way(setup.priority);
    let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.or_internal("cannot start threads")?;
    let address = &setup.address;
    let lake = runtime.block_on(Lake::open(&address.location, address.catalog.as_deref()))?;
    let handlers = handlers(Api::new(lake, setup.limits, setup.is_served));
    for call in lines {
        let call = serde_json::from_str(&call).or_internal("cannot read the server's call")?;
        let mut reply = watched(&runtime, &handlers, call, &setup).unwrap_or_else(|error| {
            tracing::error!(%error, "a worker failed");
            exit(&setup, 1)
        });
        // The next query must find neither the memory nor the work of this one.
        reply.is_last =
            memory_bytes() > setup.limits.total_memory_bytes / 8 || !comes_to_rest(&runtime);
        if socket.write_all(line(&reply)?.as_bytes()).is_err() {
            break;
        }
    }
    exit(&setup, 0)
}

fn watched(runtime: &Runtime, handlers: &Router, call: Call, setup: &Setup) -> Result<Reply> {
    let ((sender, replies), answer) = (channel(), call.answered_by(handlers.clone()));
    runtime.spawn(async move { drop(sender.send(answer.await)) });
    loop {
        match replies.recv_timeout(WATCH_INTERVAL) {
            Ok(reply) => return reply,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::internal("a request crashed"));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if parent_id() != setup.server_id {
            exit(setup, 0);
        } else if memory_bytes() > setup.limits.total_memory_bytes {
            exit(setup, EXIT_OUT_OF_MEMORY);
        }
    }
}

/// A query that has met its LIMIT, or failed, can leave a part of itself computing.
fn comes_to_rest(runtime: &Runtime) -> bool {
    let (metrics, began) = (runtime.metrics(), Instant::now());
    let is_parked = |thread| metrics.worker_park_unpark_count(thread) % 2 == 1;
    while !(0..metrics.num_workers()).all(is_parked) {
        if began.elapsed() > SETTLING_TIME {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

/// What the process holds, less its program and other files. 0 where the system does not say.
fn memory_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let figure = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<usize>().ok()
    };
    figure("RssAnon:").or_else(|| figure("VmRSS:")).unwrap_or(0) << 10
}

#[expect(unsafe_code, reason = "the standard library cannot set a priority")]
fn give_way(priority: Priority) {
    // When the machine runs out of memory, Linux then ends a worker and not the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    if priority == Priority::Low {
        // SAFETY: it takes and returns a number, and touches no memory.
        unsafe { libc::nice(10) };
    }
}

/// Waits for no thread. A server that was killed cannot remove the temporary files.
fn exit(setup: &Setup, code: i32) -> ! {
    if let Some(folder) = &setup.scratch {
        let _ = std::fs::remove_dir_all(folder);
    }
    std::process::exit(code)
}
