//! Blocking work on a few threads, where it waits its turn.
//!
//! The allocator keeps freed memory for the thread that took it. Tokio's own pool adds a thread
//! for each piece of a burst and then uses them all in turn, so memory would follow the largest
//! burst that the process has seen.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Queries, expressions and records are walked by recursion, as deeply as they nest.
pub const STACK_BYTES: usize = 16 << 20;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Its work must not wait for other work of the same pool, nor for a server.
pub struct ThreadPool {
    spare: usize,
    runtime: OnceLock<Runtime>,
}

impl ThreadPool {
    /// At most a thread for each core, and `spare` more. They start when needed and end when idle.
    pub const fn with_spare(spare: usize) -> Self {
        Self { spare, runtime: OnceLock::new() }
    }

    pub fn spawn<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let start = || {
            Builder::new_current_thread()
                .max_blocking_threads(cores() + self.spare)
                .thread_stack_size(STACK_BYTES)
                .build()
                .expect("a runtime without I/O asks nothing of the system")
        };
        self.runtime.get_or_init(start).spawn_blocking(work)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread;
    use std::time::Duration;

    use crate::Env;

    #[tokio::test]
    async fn a_burst_of_work_takes_no_more_threads_than_there_are_cores() {
        let env = Env::system();
        let work = || {
            thread::sleep(Duration::from_millis(2));
            Ok(thread::current().id())
        };
        let burst: Vec<_> = (0..env.parallelism() * 20).map(|_| env.compute(work)).collect();
        let mut threads = HashSet::new();
        for piece in burst {
            threads.insert(piece.await.unwrap());
        }
        assert!(threads.len() <= env.parallelism(), "{} threads", threads.len());
    }
}
