//! Folds a changelog into one row a key.
