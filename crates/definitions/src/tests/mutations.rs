//! Damaged scripts give an error or definitions that can be stored, and never a panic.

use frazil_base::stored::Stored;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const NOISE: [&str; 24] = [
    "(",
    ")",
    "<",
    ">>",
    ",",
    ";",
    "'",
    "\"",
    "`",
    ".",
    "--",
    "/*",
    "*/",
    "$$",
    "\r",
    "\n",
    "\0",
    "é",
    "𝄞",
    "99999999999999999999",
    "${",
    "/*! x */",
    " FROM ",
    "\\",
];

fn mutate(script: &str, random: &mut StdRng) -> String {
    let mut pieces: Vec<&str> = script.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    for _ in 0..random.random_range(1..4) {
        let (here, there) =
            (random.random_range(0..pieces.len()), random.random_range(0..pieces.len()));
        match random.random_range(0..5) {
            0 => pieces[here] = "",
            1 => pieces.swap(here, there),
            2 => pieces.insert(here, pieces[there]),
            3 => pieces.truncate(here + 1),
            _ => pieces.insert(here, NOISE.choose(random).unwrap()),
        }
    }
    pieces.concat()
}

/// `FRAZIL_FUZZ_CASES` runs more.
#[test]
fn no_damaged_script_panics() {
    let cases = std::env::var("FRAZIL_FUZZ_CASES").map_or(1_000, |cases| cases.parse().unwrap());
    let script = format!(
        "{EVERYTHING} USE web; SET a.b = 1; STOP PIPELINE clicks_in; SHOW TABLES IN web; DESCRIBE web.recent;
         INSERT INTO t SELECT 'é' FROM a.b.clicks; REFRESH MATERIALIZED VIEW totals FULL;
         ALTER PIPELINE clicks_in RESET SOURCE TO TIMESTAMP '2026-01-01'; DROP VIEW IF EXISTS recent"
    );
    let mut accepted = 0;
    for seed in 0..cases {
        let damaged = mutate(&script, &mut StdRng::seed_from_u64(seed));
        let mut definitions = Definitions::default();
        let outcome = std::panic::catch_unwind(move || {
            run(&mut definitions, Manner::Interactive, &damaged).map(|_| definitions)
        });
        match outcome.unwrap_or_else(|_| panic!("seed {seed}")) {
            Ok(definitions) => {
                let json = definitions.to_json().unwrap();
                assert_eq!(
                    Definitions::from_json(json.as_bytes()).unwrap(),
                    definitions,
                    "seed {seed}"
                );
                accepted += 1;
            }
            Err(error) => assert!(error.place.is_some(), "seed {seed}: {error}"),
        }
    }
    assert!(accepted > 0 && accepted < cases);
}
