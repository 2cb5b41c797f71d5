//! Merges changes, packs files and cleans up.
