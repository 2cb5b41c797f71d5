//! A parser with the text that it reads, for looking ahead.

use jiter::Jiter;

use crate::fault::{Fault, Outcome};

#[derive(Clone)]
pub(super) struct Input<'a> {
    pub parser: Jiter<'a>,
    pub json: &'a [u8],
    /// How many values the elements of arrays and maps have taken so far, NULLs included.
    pub element_values: usize,
}

impl<'a> Input<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self { parser: crate::json::parser(json), json, element_values: 0 }
    }

    /// Three bytes of JSON can ask for a NULL in each of a thousand nested columns.
    pub fn count_element(&mut self, width: usize) -> Outcome {
        const LIMIT: usize = 16_000_000;
        self.element_values += width;
        if self.element_values > LIMIT {
            return Err(Fault::new("its arrays and maps fill more than 16 million values"));
        }
        Ok(())
    }

    pub fn rest(&self) -> &'a [u8] {
        self.json.get(self.parser.current_index()..).unwrap_or_default()
    }
}
