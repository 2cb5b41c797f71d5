//! The inputs, each a [`crate::source::Source`] in a file of its own.

mod backfill;
mod database;
mod dead_letters;
mod file;
mod file_reader;
mod pushed;
mod table;
mod topic;

pub(crate) use backfill::Backfill;
pub(crate) use database::{DatabaseSource, DatabaseTable, SampleSource};
pub(crate) use dead_letters::{Discard, Replay};
pub(crate) use file::FileSource;
pub(crate) use pushed::{Pushed, by_topic};
pub(crate) use table::{TableSource, Upstream};
pub(crate) use topic::{First, Share, TopicSource};
