//! Seeded properties of inference and of per-record faults. Damaged bytes are the fuzz crate's.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const NAMES: [&str; 7] = ["a", "A", "b", "a_text", "a.b", "_offset", "é"];
/// A column of any type shows each as it is written here, or with `.0` after it.
const SCALARS: [&str; 8] =
    ["1", "-7", "1.5", "true", "9007199254740993", "18446744073709551616", "\"x\"", "\"007\""];

/// Writes a random value, and notes each scalar in it, and the bracket of each list or object.
fn value(random: &mut StdRng, depth: u32, scalars: &mut Vec<&'static str>) -> String {
    match random.random_range(0..if depth < 3 { 8 } else { 5 }) {
        0 => "null".into(),
        1..5 => {
            let scalar = SCALARS.choose(random).unwrap();
            scalars.push(scalar.trim_matches('"'));
            (*scalar).into()
        }
        5 => {
            scalars.push("[");
            let items = (0..random.random_range(0..3)).map(|_| value(random, depth + 1, scalars));
            format!("[{}]", Vec::from_iter(items).join(","))
        }
        _ => {
            scalars.push("{");
            object(random, depth + 1, scalars)
        }
    }
}

fn object(random: &mut StdRng, depth: u32, scalars: &mut Vec<&'static str>) -> String {
    let count = random.random_range(0..4);
    let names: Vec<_> = NAMES.choose_multiple(random, count).collect();
    let members = names.iter().map(|name| format!(r#""{name}":{}"#, value(random, depth, scalars)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// The scalars and opening brackets in one row of an array, those inside JSON text too.
fn stored_scalars(array: &dyn Array, row: usize) -> Vec<&'static str> {
    match array.data_type() {
        _ if array.is_null(row) => Vec::new(),
        DataType::Null => Vec::new(),
        DataType::Map(..) => vec!["{"],
        DataType::Struct(_) => {
            let members = array.as_struct().columns().iter();
            members.flat_map(|member| stored_scalars(member, row)).chain(["{"]).collect()
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).flat_map(|item| stored_scalars(&items, item)).chain(["["]).collect()
        }
        _ => {
            let text = arrow::util::display::array_value_to_string(array, row).unwrap();
            let words =
                text.split([',', ':', '[', ']', '{', '}', '"']).map(|w| w.trim_end_matches(".0"));
            let known = |word| SCALARS.iter().map(|s| s.trim_matches('"')).find(|s| *s == word);
            let brackets = ["[", "{"].map(|bracket| vec![bracket; text.matches(bracket).count()]);
            words.filter_map(known).chain(brackets.concat()).collect()
        }
    }
}

/// Whether every old column is still there, with a type that holds its values.
fn only_grew(old: &Type, new: &Type) -> bool {
    match (old, new) {
        (Type::Struct(old), Type::Struct(new)) => {
            let is_kept = |(old, new): (&Column, &Column)| {
                old.name == new.name && only_grew(&old.kind, &new.kind)
            };
            let names =
                std::collections::BTreeSet::from_iter(new.iter().map(|c| c.name.to_lowercase()));
            names.len() == new.len() && old.len() <= new.len() && old.iter().zip(new).all(is_kept)
        }
        (Type::List(old), Type::List(new)) => only_grew(old, new),
        (Type::Map(..), Type::Struct(_)) => old.is_empty_object(),
        (_, Type::String)
        | (Type::Unknown, _)
        | (Type::Long, Type::Double | Type::Decimal { .. })
        | (Type::Long | Type::Double | Type::Decimal { .. }, Type::Numeric) => true,
        _ => old == new,
    }
}

/// `FRAZIL_FUZZ_CASES` runs more.
#[test]
fn inference_keeps_every_value_and_only_widens_columns() {
    for seed in 0..std::env::var("FRAZIL_FUZZ_CASES").map_or(300, |cases| cases.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut reader = source("json", "").open();
        for _ in 0..6 {
            let mut sent = vec![Vec::new(); random.random_range(1..4)];
            let values =
                Vec::from_iter(sent.iter_mut().map(|scalars| object(&mut random, 0, scalars)));
            let before = Type::Struct(reader.shape.columns.clone());
            let decoded = reader.try_decode(&records(&values)).unwrap();
            let context = format!("seed {seed}: {values:?} into {}", reader.columns());
            assert_eq!(decoded.rejected, [], "{context}");
            assert!(only_grew(&before, &Type::Struct(reader.shape.columns.clone())), "{context}");
            for (row, mut sent) in sent.into_iter().enumerate() {
                let columns = decoded.rows.columns().iter();
                let mut stored = Vec::from_iter(columns.flat_map(|c| stored_scalars(c, row)));
                sent.sort_unstable();
                stored.sort_unstable();
                assert_eq!(stored, sent, "{context}");
            }
        }
    }
}

#[test]
fn a_record_decodes_in_a_batch_as_it_does_alone() {
    let columns =
        "a ARRAY<ROW<a TEXT, b DOUBLE>>; b MAP<TEXT, ARRAY<BIGINT>>; é ROW<a BOOLEAN>; a_text TEXT";
    let mut reader = source("json", columns).open();
    let mut random = StdRng::seed_from_u64(0);
    let values = Vec::from_iter((0..2000).map(|_| object(&mut random, 0, &mut Vec::new())));
    let together = reader.read_values(&values);
    let dead = together.iter().filter(|line| line.starts_with("dead")).count();
    assert!((200..1800).contains(&dead), "{dead}");
    for (value, line) in values.iter().zip(&together) {
        assert_eq!(reader.read_values(&[value]), [line.as_str()], "{value}");
    }
}

/// A tab sends a record the usual way, and keeps the places that errors name.
#[test]
fn the_short_way_through_plain_records_gives_the_same_rows_and_dead_letters() {
    const DAMAGE: &[u8] = b"\",:{}[] 01.e-n\\\xc3\xff";
    let mut random = StdRng::seed_from_u64(0);
    let mut members = || {
        let mut json = object(&mut random, 1, &mut Vec::new()).into_bytes().split_off(1);
        for _ in 0..random.random_range(0..3) {
            let (at, byte) = (random.random_range(0..json.len()), DAMAGE.choose(&mut random));
            json.splice(at..at + random.random_range(0..2), byte.copied());
        }
        json
    };
    let members = Vec::from_iter((0..4000).map(|_| members()));
    for columns in ["a TEXT; b BIGINT; é ROW<a BOOLEAN>; a_text DOUBLE", "a TEXT; b TEXT", ""] {
        let [short, usual] = [b"{\"n\": 0,", b"{\"n\":\t0,"].map(|start| {
            let values = Vec::from_iter(members.iter().map(|rest| [&start[..], rest].concat()));
            source("json", columns).open().try_decode(&records(&values)).unwrap()
        });
        assert!((500..3500).contains(&usual.rejected.len()), "{}", usual.rejected.len());
        assert_eq!(lines(&short), lines(&usual));
        assert_eq!(short.ignored_fields, usual.ignored_fields);
    }
}

#[test]
fn names_and_texts_of_any_length_take_the_short_way_whole() {
    for length in 1..100 {
        let (name, text) = ("n".repeat(length), "é".repeat(length % 2) + &"t".repeat(length));
        let values = [
            format!(r#"{{"{name}":"{text}","z":1}}"#),
            format!(r#"{{"{name}x":"other","z":2}}"#),
            format!(r#"{{"{name}":"{text}","z":3}}"#),
            format!(r#"{{"{}x":"other","z":4}}"#, &name[1..]),
        ];
        let read =
            source("json", &format!("{name} TEXT; z INT")).open().try_decode(&records(&values));
        let rows = [format!("{text}|1"), "NULL|2".into(), format!("{text}|3"), "NULL|4".into()];
        assert_eq!(lines(&read.unwrap()), rows);
    }
}
