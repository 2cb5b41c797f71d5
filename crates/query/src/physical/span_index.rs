//! Finds the spans of a key that overlap another span, in logarithmic time for each one found.

use frazil_lake::KeyId;

/// Both ends belong to it. The order of the fields is the order of the index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub key: KeyId,
    pub first: i64,
    pub last: i64,
    pub row: u32,
}

/// The spans of a key are a search tree whose root is the middle one.
pub(super) struct SpanIndex {
    spans: Vec<Span>,
    /// For each span, the highest `last` in the tree below it.
    reach: Vec<i64>,
    /// Those of key `k` are at `starts[k]..starts[k + 1]`.
    starts: Vec<usize>,
}

impl SpanIndex {
    pub fn new(keys: usize, mut spans: Vec<Span>) -> Self {
        spans.sort_unstable();
        let mut starts = vec![0; keys + 1];
        spans.iter().for_each(|span| starts[span.key as usize + 1] += 1);
        let mut reach = vec![0; spans.len()];
        for key in 0..keys {
            starts[key + 1] += starts[key];
            let own = starts[key]..starts[key + 1];
            fill(&spans[own.clone()], &mut reach[own]);
        }
        Self { spans, reach, starts }
    }

    /// Calls `found` with the row of each.
    pub fn overlapping(&self, with: Span, found: &mut impl FnMut(u32)) {
        let own = self.starts[with.key as usize]..self.starts[with.key as usize + 1];
        search(&self.spans[own.clone()], &self.reach[own], with, found);
    }
}

fn fill(spans: &[Span], reach: &mut [i64]) -> i64 {
    let middle = spans.len() / 2;
    let Some(root) = spans.get(middle) else { return i64::MIN };
    let before = fill(&spans[..middle], &mut reach[..middle]);
    let after = fill(&spans[middle + 1..], &mut reach[middle + 1..]);
    reach[middle] = root.last.max(before).max(after);
    reach[middle]
}

fn search(spans: &[Span], reach: &[i64], with: Span, found: &mut impl FnMut(u32)) {
    let middle = spans.len() / 2;
    let Some(root) = spans.get(middle).filter(|_| reach[middle] >= with.first) else { return };
    search(&spans[..middle], &reach[..middle], with, found);
    if root.first <= with.last {
        if root.last >= with.first {
            found(root.row);
        }
        search(&spans[middle + 1..], &reach[middle + 1..], with, found);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_finds_what_a_look_at_every_span_finds() {
        let mut random = StdRng::seed_from_u64(1);
        let mut span = |row| {
            let (first, length) =
                (random.random_range(0..200), random.random_range(0..8i64).pow(2));
            Span { key: random.random_range(0..3), first, last: first + length, row }
        };
        let spans = Vec::from_iter((0..300).map(&mut span));
        let index = SpanIndex::new(4, spans.clone());
        for with in (0..300).map(span) {
            let mut found = Vec::new();
            index.overlapping(with, &mut |row| found.push(row));
            found.sort_unstable();
            let overlaps =
                |it: &&Span| it.key == with.key && it.first <= with.last && with.first <= it.last;
            assert_eq!(found, Vec::from_iter(spans.iter().filter(overlaps).map(|it| it.row)));
        }
    }
}
