//! Tests against a real server, which `tests/interop/test_postgres_protocol.py` starts.

mod copies;
mod ddl;
mod lake;
mod site;
mod slots;
mod streaming;
mod types;
mod workload;

pub(crate) use site::settings_for;
