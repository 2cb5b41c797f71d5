//! Tables read as streams of changes.
