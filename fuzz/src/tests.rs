//! Runs every target on its seeds, and on seeded damage to them.

use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::TARGETS;

const NOISE: &str =
    "null {} [] \" \\u , : - . e999999999 99999999999999999999 0 é \0 \r\n \x1e \x1f";

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn damage(input: &mut Vec<u8>, donor: &[u8], random: &mut StdRng) {
    let mut piece_of = |bytes: &[u8]| {
        let start = random.random_range(0..=bytes.len());
        start..bytes.len().min(start + random.random_range(0..8))
    };
    let (here, there) = (piece_of(input), piece_of(donor));
    let noise = Vec::from_iter(NOISE.split(' '));
    match random.random_range(0..5) {
        0 => drop(input.drain(here)),
        1 => drop(input.splice(here, donor[there].iter().copied())),
        2 => drop(input.splice(here.start..here.start, noise.choose(random).unwrap().bytes())),
        3 => input[here].iter_mut().take(1).for_each(|byte| *byte = random.random()),
        _ => input[here].iter_mut().filter(|b| b.is_ascii_digit()).for_each(|byte| *byte = b'9'),
    }
}

/// `FRAZIL_FUZZ_CASES` runs more.
#[test]
fn damaged_input_is_accepted_or_refused_and_never_panics() {
    let cases = std::env::var("FRAZIL_FUZZ_CASES").map_or(400, |cases| cases.parse().unwrap());
    for (name, target) in TARGETS {
        let seeds = seeds(name);
        for (index, seed) in seeds.iter().enumerate() {
            assert!(target(seed), "{name} refuses its seed number {index}");
        }
        let mut accepted = 0;
        for case in 0..cases {
            let mut random = StdRng::seed_from_u64(case);
            let mut input = seeds.choose(&mut random).unwrap().clone();
            for _ in 0..random.random_range(1..4) {
                damage(&mut input, seeds.choose(&mut random).unwrap(), &mut random);
            }
            let outcome = std::panic::catch_unwind(|| target(&input));
            let failed = |_| panic!("{name}, case {case}: {}", input.escape_ascii());
            accepted += u64::from(outcome.unwrap_or_else(failed));
        }
        assert!(accepted > 0, "the damage lets no input of {name} past its first check");
    }
}
