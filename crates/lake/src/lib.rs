//! Storage, catalogs, commits, scans and the two change readers.

pub mod catalog;
pub mod storage;
