//! Requests and refreshes run in child processes of the same program.
//!
//! A thread that plans a query, or is inside one call of a function, cannot be stopped, and neither
//! can its memory be told from that of a pipeline. A process can. It also has threads of its own,
//! which the system runs after the server's. A worker may be killed at any point, as any run may.

mod child;
mod messages;
mod pool;
mod process;

pub use child::{is_worker, work};
pub use messages::LakeAddress;
pub(crate) use messages::{Call, Priority};
pub(crate) use pool::Pool;
