use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{concat, max_string, min_string};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// What Parquet's own reader makes of the chunk.
fn round_trip(arrays: &[&StringArray], repetition: &str) -> (StringArray, ColumnChunkMetaData) {
    let schema = parse_message_type(&format!("message m {{ {repetition} binary t (STRING); }}"));
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.unwrap().into(), Arc::default()).unwrap();
    let descriptor = file.schema_descr().column(0);
    let column = TextColumn { descriptor, zstd_level: 1, longest_bound: Some(64) };
    let mut group = file.next_row_group().unwrap();
    let rows = arrays.iter().map(|array| array.len()).sum();
    column.encode(arrays).unwrap().append_to(&mut group, rows).unwrap();
    group.close().unwrap();

    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file.into_inner().unwrap()));
    let reader = reader.unwrap().with_batch_size(usize::MAX);
    let chunk = reader.metadata().row_group(0).column(0).clone();
    let batch: RecordBatch = reader.build().unwrap().next().unwrap().unwrap();
    (batch.column(0).as_string().clone(), chunk)
}

fn bounds_of(chunk: &ColumnChunkMetaData) -> [Option<&str>; 2] {
    let statistics = chunk.statistics().unwrap();
    [statistics.min_bytes_opt(), statistics.max_bytes_opt()]
        .map(|bound| bound.map(|bytes| str::from_utf8(bytes).unwrap()))
}

#[test]
fn any_texts_read_back_within_their_bounds() {
    let mut encodings = [0; 2];
    for seed in 0..120 {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut pick = |choices: &[usize]| choices[dice.random_range(..choices.len())];
        let (rows, kinds) = (pick(&[1, 7, 9, 600, 3000, 40_000]), pick(&[1, 2, 5, 300, 70_000]));
        let (longest, run) = (pick(&[0, 3, 17, 90]), pick(&[1, 1, 9, 700]));
        let nulls_in_ten = pick(&[0, 0, 1, 9, 10]);
        let text = |_| {
            let letter =
                |dice: &mut StdRng| ['\0', 'a', 'b', 'é', char::MAX][dice.random_range(..5usize)];
            String::from_iter((0..dice.random_range(..=longest)).map(|_| letter(&mut dice)))
        };
        let texts = Vec::from_iter((0..kinds.min(rows)).map(text));
        let mut values = Vec::new();
        while values.len() < rows {
            let text = Some(texts[dice.random_range(..texts.len())].as_str());
            let value = text.filter(|_| dice.random_range(..10usize) >= nulls_in_ten);
            values.resize(rows.min(values.len() + dice.random_range(1..=run)), value);
        }
        let (all, cut) = (StringArray::from(values), dice.random_range(..=rows));
        let parts = [all.slice(0, cut), all.slice(cut, 0), all.slice(cut, rows - cut)];
        let is_required = all.null_count() == 0 && seed % 2 == 0;
        let (read, chunk) =
            round_trip(&parts.each_ref(), if is_required { "required" } else { "optional" });

        assert!(read == all, "seed {seed}");
        let [lower, upper] = bounds_of(&chunk);
        assert_eq!((lower.is_some(), upper.is_some()), (all.null_count() < rows, lower.is_some()));
        assert!(lower <= min_string(&all) && upper >= max_string(&all), "seed {seed}");
        if longest <= 16 {
            assert_eq!([lower, upper], [min_string(&all), max_string(&all)]);
        }
        assert_eq!(chunk.statistics().unwrap().null_count_opt(), Some(all.null_count() as u64));
        let text_bytes = all.iter().flatten().map(str::len).sum::<usize>() as i64;
        assert_eq!(chunk.unencoded_byte_array_data_bytes(), Some(text_bytes));
        encodings[usize::from(chunk.dictionary_page_offset().is_some())] += 1;
    }
    assert!(encodings.iter().all(|count| *count > 20), "{encodings:?}");
}

#[test]
fn a_dictionary_is_for_texts_that_repeat_and_fit_in_one() {
    let has_dictionary = |rows: usize, kinds: usize, width: usize| {
        let numbers = (0..rows).map(|row| format!("{:0width$}", row % kinds));
        let texts = StringArray::from_iter_values(numbers);
        let (read, chunk) = round_trip(&[&texts], "optional");
        assert!(read == texts);
        chunk.dictionary_page_offset().is_some()
    };
    assert!(has_dictionary(5000, 1500, 20));
    assert!(!has_dictionary(5000, 5000, 20));
    assert!(!has_dictionary(5000, 1500, 1000));
}

#[test]
fn a_text_that_is_larger_than_a_page_stays_whole() {
    let huge = "x".repeat(3 * PAGE_BYTES);
    let first = StringArray::from(vec![Some("a"), Some(&huge), None, Some("")]);
    let second = StringArray::from(vec![&huge[1..], "b"]);
    let (read, _) = round_trip(&[&first, &second], "optional");
    assert!(&read == concat(&[&first, &second]).unwrap().as_string::<i32>());
}

#[test]
fn a_long_bound_is_cut_between_characters_and_stays_a_bound() {
    let (stem, top) = ("a".repeat(61), char::MAX.to_string());
    for (text, lower, upper) in [
        (format!("{stem}bcéz"), format!("{stem}bc"), format!("{stem}bd")),
        (format!("{stem}\u{d7ff}z"), format!("{stem}\u{d7ff}"), format!("{stem}\u{e000}")),
        (format!("a{}", top.repeat(20)), format!("a{}", top.repeat(15)), "b".to_owned()),
        (top.repeat(17), top.repeat(16), top.repeat(17)),
    ] {
        let (_, chunk) = round_trip(&[&StringArray::from(vec![text])], "required");
        assert_eq!(bounds_of(&chunk), [Some(&*lower), Some(&*upper)]);
        assert!(!chunk.statistics().unwrap().min_is_exact());
    }
}
