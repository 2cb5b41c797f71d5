//! The small files that commands are given.

use std::io::Read;
use std::path::Path;

use frazil_base::{Context, Error, Result};
use frazil_formats::files::decode_text;

/// Far above any script, and ten times Lambda's largest event.
const MAX_BYTES: u64 = 64 << 20;

/// Text in any usual encoding. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let cannot_read = format!("cannot read {}", name_of(path));
    let input: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).or_invalid(&cannot_read)?),
    };
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES + 1).read_to_end(&mut bytes).or_invalid(&cannot_read)? as u64
        > MAX_BYTES
    {
        return Err(Error::invalid(format_args!("{cannot_read}: it is larger than 64 MiB.")));
    }
    decode_text(&bytes).map_err(|error| error.during(cannot_read))
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}
