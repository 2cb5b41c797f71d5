//! Has records read again through the pipeline's current query.
//!
//! A rewind takes rows back and lowers the position, and ordinary runs do the rest. A rebuild reads
//! into a shadow of the table, and switches to its rows in one commit.

mod available;
mod carry;
mod old_key;
mod points;
mod rebuild;
mod rewind;
mod shadow;
mod turn;

pub use rebuild::Rebuilt;
pub use rewind::Rewound;
pub use shadow::drop_shadow;
pub use turn::Amending;
