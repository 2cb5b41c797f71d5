//! The services that simulated processes call, on a virtual clock.

mod broker;
mod catalog;
mod faults;
mod postgres;
mod postgres_session;
mod postgres_wire;
mod process;
mod shared;
mod storage;

pub use self::catalog::CatalogStyle;
pub use self::faults::{Fault, Weather};
pub use self::postgres::{Ddl, Rows, TABLES};
pub use self::process::Process;
pub use self::shared::{Cloud, ROOT, TOPIC};
