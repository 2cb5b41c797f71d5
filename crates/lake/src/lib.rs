//! Storage, catalogs, commits, scans and the two change readers.

pub mod catalog;
#[cfg(test)]
mod contract;
mod lake;
pub mod storage;

pub use lake::Lake;
