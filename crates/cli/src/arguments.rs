//! Arguments that several commands take.

use std::time::Duration;

use clap::Args;
use frazil_base::Deadline;
use frazil_definitions::{parse_bytes, parse_duration_ms};
use frazil_query::output::Format;

#[derive(Args, Clone, Copy)]
pub struct Layout {
    /// table, jsonl, csv, or raw-csv, which does not guard a spreadsheet against formulas
    #[arg(long, default_value = "table")]
    pub format: Format,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    parse_duration_ms(text).map(Duration::from_millis)
}

pub fn deadline(seconds: Option<u32>) -> Deadline {
    seconds.map_or(Deadline::NEVER, |seconds| Deadline::after(Duration::from_secs(seconds.into())))
}

pub fn size(text: &str) -> Result<usize, String> {
    usize::try_from(parse_bytes(text)?).map_err(|error| error.to_string())
}
