//! Numbers the distinct texts of a row group, where that pays.

use std::collections::HashMap;
use std::hash::Hash;

use arrow::array::{Array, StringArray};
use foldhash::fast::RandomState;

const MOST_BYTES: usize = 1 << 20;
/// It is given up unless one in [`REPEATS_ONE_IN`] of this many first values is a repeat.
const SAMPLE_VALUES: usize = 2048;
const REPEATS_ONE_IN: usize = 32;
/// A text this short fits in a number together with its length.
const SHORT_BYTES: usize = 15;

#[derive(Default)]
pub(super) struct Dictionary<'a> {
    pub entries: Vec<&'a [u8]>,
    /// One for each value that is not NULL.
    pub indexes: Vec<u32>,
    pub text_bytes: usize,
    entry_bytes: usize,
    short: HashMap<u128, u32, RandomState>,
    long: HashMap<&'a [u8], u32, RandomState>,
}

impl<'a> Dictionary<'a> {
    pub fn of(arrays: &[&'a StringArray]) -> Option<Self> {
        let mut it = Self::default();
        for array in arrays {
            for (row, ends) in array.value_offsets().windows(2).enumerate() {
                if array.is_valid(row) {
                    it.push(&array.value_data()[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                    let is_hopeless = it.indexes.len() == SAMPLE_VALUES && !it.has_repeats();
                    if is_hopeless || it.entry_bytes > MOST_BYTES {
                        return None;
                    }
                }
            }
        }
        it.has_repeats().then_some(it)
    }

    /// The text is the start of `bytes`.
    fn push(&mut self, bytes: &'a [u8], length: usize) {
        let (text, next) = (&bytes[..length], self.entries.len() as u32);
        let index = match self.indexes.last() {
            _ if length <= SHORT_BYTES => number(&mut self.short, as_number(bytes, length), next),
            Some(&last) if self.entries[last as usize] == text => last,
            _ => number(&mut self.long, text, next),
        };
        if index == next {
            self.entries.push(text);
            self.entry_bytes += size_of::<u32>() + length;
        }
        self.indexes.push(index);
        self.text_bytes += length;
    }

    fn has_repeats(&self) -> bool {
        (self.indexes.len() - self.entries.len()) * REPEATS_ONE_IN > self.indexes.len()
    }
}

/// A look without `entry` is quicker, and nearly all find their key.
fn number<K: Hash + Eq>(numbers: &mut HashMap<K, u32, RandomState>, key: K, next: u32) -> u32 {
    numbers.get(&key).copied().unwrap_or_else(|| *numbers.entry(key).or_insert(next))
}

/// It masks what follows the text, since a branch on the length cannot be predicted.
fn as_number(bytes: &[u8], length: usize) -> u128 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    let all = u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    all & ((1 << (8 * length)) - 1) | (length as u128) << (8 * SHORT_BYTES)
}
