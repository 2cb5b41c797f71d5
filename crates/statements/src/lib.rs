//! Runs any statement, and reports status.
