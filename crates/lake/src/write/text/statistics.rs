//! The least and the greatest of some texts, as bounds of a limited length.

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

#[derive(Default)]
pub(super) struct Extremes<'a>(Option<(Keyed<'a>, Keyed<'a>)>);

/// A text after its first eight bytes as a number, which settle most comparisons.
type Keyed<'a> = (u64, &'a [u8]);

impl<'a> Extremes<'a> {
    #[inline]
    pub fn include(&mut self, text: &'a [u8]) {
        let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
        let keyed = (u64::from_be_bytes(text.first_chunk().copied().unwrap_or_else(padded)), text);
        let (least, greatest) = self.0.get_or_insert((keyed, keyed));
        if keyed < *least {
            *least = keyed;
        } else if keyed > *greatest {
            *greatest = keyed;
        }
    }

    pub fn statistics(&self, nulls: usize, longest: Option<usize>) -> Statistics {
        let (longest, nulls) = (longest.unwrap_or(usize::MAX), Some(nulls as u64));
        let Some(((_, least), (_, greatest))) = self.0 else {
            return Statistics::byte_array(None, None, None, nulls, false);
        };
        let lower = start_of(least, longest).as_bytes();
        let raised = (greatest.len() > longest).then(|| above(start_of(greatest, longest)));
        let upper = raised.flatten().map_or_else(|| greatest.to_vec(), String::into_bytes);
        let (is_least, is_greatest) = (lower == least, upper == greatest);
        let (lower, upper) = (ByteArray::from(lower.to_vec()), ByteArray::from(upper));
        let statistics = ValueStatistics::new(Some(lower), Some(upper), None, nulls, false);
        statistics.with_min_is_exact(is_least).with_max_is_exact(is_greatest).into()
    }
}

/// The whole characters in the first `bytes`.
fn start_of(text: &[u8], bytes: usize) -> &str {
    text[..bytes.min(text.len())].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// A text that is greater than all that begin with `start`, if there is one.
fn above(start: &str) -> Option<String> {
    let raised =
        |(at, last): (usize, char)| Some(format!("{}{}", &start[..at], (last..=char::MAX).nth(1)?));
    start.char_indices().rev().find_map(raised)
}
