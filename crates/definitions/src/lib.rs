//! SQL statements to checked, stored definitions.
