//! What one scalar means, in each writer's encoding and for each type.

mod class;
pub(crate) mod coerce;
mod encoding;
pub(crate) mod logical;
mod number;
mod placeholder;
mod tagged;
mod time;

pub(crate) use class::Classes;
pub(crate) use coerce::Scalar;
pub(crate) use encoding::{Dialect, Encoding, Habits};
pub(crate) use number::unscaled_to_text;
pub(crate) use placeholder::Placeholder;
pub(crate) use tagged::Tagged;
pub(crate) use time::{DAY, FIRST_INSTANT, LAST_INSTANT, Unit, parse_timestamp};
