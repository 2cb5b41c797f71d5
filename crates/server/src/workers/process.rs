//! A worker as its server sees it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net;
use std::path::Path;

use frazil_base::{Context, Error, Result};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::messages::{ARGUMENT, Call, EXIT_OUT_OF_MEMORY, Reply, Setup, line};
use crate::api::Limits;

/// It is still this program after an upgrade has replaced the file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// Dropping it kills the process, and then removes what its queries had spilled.
pub(super) struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    scratch: Option<TempDir>,
}

impl Worker {
    pub async fn start(setup: &Setup) -> Result<Self> {
        let unavailable =
            |error: io::Error| Error::unavailable(error).during("cannot start a worker process");
        let mut worker = Self::spawn().map_err(unavailable)?;
        let scratch = worker.scratch.as_ref().map(|folder| folder.path().to_owned());
        let setup = line(&Setup { scratch, ..setup.clone() })?;
        worker.socket.write_all(setup.as_bytes()).await.map_err(unavailable)?;
        Ok(worker)
    }

    fn spawn() -> io::Result<Self> {
        let (ours, theirs) = net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // With no place for temporary files, only the queries that spill fail.
        let scratch = TempDir::with_prefix("frazil-").ok();
        let program = match Path::new(OWN_PROGRAM).exists() {
            true => OWN_PROGRAM.into(),
            false => std::env::current_exe()?,
        };
        let child = Command::new(program)
            .arg0("frazil")
            .arg(ARGUMENT)
            .envs(scratch.as_ref().map(|folder| ("TMPDIR", folder.path())))
            .stdin(OwnedFd::from(theirs))
            // Ctrl-C is for the server, which gives requests a moment to finish.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(UnixStream::from_std(ours)?), scratch })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn ask(&mut self, call: &Call, limits: &Limits) -> Result<Reply> {
        let mut reply = String::new();
        if self.socket.write_all(line(call)?.as_bytes()).await.is_ok()
            && self.socket.read_line(&mut reply).await.is_ok()
            && reply.ends_with('\n')
        {
            return serde_json::from_str(&reply).or_internal("cannot read a worker's reply");
        }
        let status = self.child.wait().await.or_internal("cannot wait for a worker")?;
        Err(match status.code() {
            Some(EXIT_OUT_OF_MEMORY) => Error::invalid(format_args!(
                "the query needs more memory than its limit of {} MB, and was stopped. Ask for \
                 less, give the server more, or use the command line, which has no such limit.",
                limits.total_memory_bytes >> 20
            )),
            _ => Error::internal(format_args!(
                "the process that ran it ended early ({status}). The server's log may say why."
            )),
        })
    }
}
