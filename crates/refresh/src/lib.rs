//! Brings materialized views up to date.
//!
//! A view's query is cut into stages ([`plan`]). Each stage keeps one table, the last being the view,
//! and commits its rows together with how far it has read its inputs. So any stage may be killed,
//! repeated or raced. A stage that cannot follow its inputs' changes is computed anew.

mod assertions;
mod changes;
mod execute;
mod fill;
mod follow_live;
mod follow_windows;
mod history;
mod narrow;
mod order;
mod plan;
mod refresher;
mod report;
mod spill;
mod stage;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod update;

pub use fill::Filling;
pub use refresher::{Options, Refresher};
pub use report::{Description, Outcome, Report, Strategy};
