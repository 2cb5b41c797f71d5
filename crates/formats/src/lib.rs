//! Bytes to Arrow, with no I/O but the schema registry.
