//! Brings materialized views up to date.
