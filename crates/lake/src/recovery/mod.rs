//! Mends a lake that is damaged, or whose catalog and files have come apart.
//! It alone passes the catalog's guard.
//!
//! Invariant: each table changes by one swap of its pointer, and no file that it leads to is changed
//! or deleted. So a recovery may be killed, and repeated.

mod accept;
mod damage;
mod fallback;
mod inventory;
mod objects;
mod relocate;
mod repair;
mod rewrite;
mod salvage;
mod versions;

use std::fmt;

pub use damage::{Damage, Depth, Loss};
pub use salvage::Gaps;

/// What recovery did for one table or object, and what is gone.
#[derive(Debug)]
pub struct Mended {
    pub subject: String,
    pub how: String,
}

impl Mended {
    pub fn new(subject: impl fmt::Display, how: impl fmt::Display) -> Self {
        Self { subject: subject.to_string(), how: how.to_string() }
    }
}

impl fmt::Display for Mended {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.subject, self.how)
    }
}
