//! Histories in which an operator rewinds, rebuilds, deletes and erases while the pipeline runs.

mod audit;
mod history;
mod model;

pub use history::play;
