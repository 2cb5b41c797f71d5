//! The JSON of a binary record. A few bytes can ask for a billion nulls, so it has a limit.

use super::MAX_DEPTH;
use crate::fault::{Fault, Outcome};
use crate::json::Writer;

pub(super) struct Output {
    pub json: Writer,
    limit: usize,
}

impl Output {
    pub fn new(body: &[u8], limit: usize) -> Self {
        let json = Writer(Vec::with_capacity(body.len() * 3 + 64));
        Self { json, limit: limit.min((1 << 20) + body.len().saturating_mul(1024)) }
    }

    pub fn check(&self, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(Fault::new(format_args!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        if self.json.0.len() > self.limit {
            return Err(Fault::new(format_args!("it expands to over {} bytes", self.limit)));
        }
        Ok(())
    }
}
