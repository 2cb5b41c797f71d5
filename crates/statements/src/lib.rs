//! Runs statements and scripts against a lake, and reports on its health.

mod amend;
mod consequences;
mod copy;
mod deployment;
mod describe;
mod doctor;
mod early_checks;
mod publish;
mod read;
mod reconcile;
mod relocate;
mod rename;
mod repair;
mod session;
mod static_tables;
mod status;
#[cfg(test)]
mod tests;
mod undrop;
mod view_inputs;
mod views;

pub use amend::erase;
pub use deployment::switch_triggers;
pub use describe::describe_pipeline;
pub use doctor::{Check, doctor};
pub use frazil_definitions::{Action, Change, LineColumn, ScriptError, ScriptResult};
pub use read::{holds_documents, kind_in_words};
pub use relocate::relocate;
pub use repair::{RepairOptions, faults, repair};
pub use session::{Output, Script, Session};
pub use status::{
    Failure, Health, PipelineStatus, PipelineTable, Status, StatusOptions, TableStatus, ViewStatus,
    status,
};
