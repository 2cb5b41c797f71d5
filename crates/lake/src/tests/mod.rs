//! Tables, commits and readers, in memory and on a paused clock.

mod alterations;
mod commits;
mod expiry;
mod readers;
mod recovery;
mod rewrites;
mod rows;
mod site;
mod splicing;
