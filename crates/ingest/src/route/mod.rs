//! One topic or table into one table: the unit that has a plan and a position. A pipeline is one
//! route, or one for each topic of its pattern.

mod amended;
mod base;
mod branches;
mod settings;
mod shaping;
mod stated;
mod tables;

pub(crate) use base::{Route, SHAPE_PREFIX, StandIn};
