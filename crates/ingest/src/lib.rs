//! Records to committed rows, exactly once.
