//! Depends on every library, so that building one crate selects the same features as building all.
