//! What the functions and jobs share on AWS Lambda.
//!
//! A process may be frozen or killed after any invocation, so nothing runs between two of them,
//! and what it keeps only saves time.

mod dispatch;
mod function;
mod idle;
mod invocation;
mod metrics;
mod replies;

pub use dispatch::Finding;
pub use function::Function;
pub use invocation::Invocation;
pub use lambda_runtime::Error as Fatal;
pub use metrics::Unit;
pub use replies::ReplyTo;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
