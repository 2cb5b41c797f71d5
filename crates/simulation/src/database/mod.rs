//! Histories whose source is PostgreSQL: the product's own client reads a model of the server.

mod audit;
mod history;

pub use history::play;
