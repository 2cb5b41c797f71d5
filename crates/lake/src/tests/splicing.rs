//! A spliced file reads as its inputs did, and is described as if its rows were written anew.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::DataType;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::rows::every_type;
use super::site::*;
use crate::{NewFile, Operation, Rewrite, Table, TableKind};

/// Columns that rarely repeat, and so have no dictionary, beside [`every_type`], which all have one.
fn random_rows(dice: &mut StdRng, count: usize) -> RecordBatch {
    let is_all_null = dice.random_ratio(1, 5);
    let mut number = |_| Some(dice.random::<i32>()).filter(|it| !is_all_null && it % 9 != 0);
    let ints = Int32Array::from_iter((0..count).map(&mut number));
    let each = || ints.iter().map(|it| it.map(i64::from));
    let floats = each().map(|it| it.map(|it| if it % 101 == 0 { f64::NAN } else { it as f64 }));
    let texts = each().map(|it| it.map(|it| format!("{it}{}", "é".repeat(it as usize % 50))));
    let fixed = each().map(|it| it.map(i64::to_le_bytes));
    let decimals = Decimal128Array::from_iter(each().map(|it| it.map(i128::from)));
    let own: [(&str, ArrayRef); 8] = [
        ("ints", Arc::new(ints.clone())),
        ("longs", Arc::new(Int64Array::from_iter(each()))),
        ("floats", Arc::new(Float64Array::from_iter(floats))),
        ("texts", Arc::new(StringArray::from_iter(texts))),
        ("flags", Arc::new(BooleanArray::from_iter(each().map(|it| it.map(|it| it > 0))))),
        (
            "bytes",
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 8).unwrap()),
        ),
        ("cents", Arc::new(decimals.clone().with_data_type(DataType::Decimal128(18, 2)))),
        ("huge", Arc::new(decimals.with_data_type(DataType::Decimal128(38, 2)))),
    ];
    let picks = UInt32Array::from_iter_values((0..count).map(|_| dice.random_range(0..3)));
    let repeated = take_record_batch(&every_type(), &picks).unwrap();
    let names = repeated.schema_ref().fields().iter().map(|field| field.name().as_str());
    batch_of(own.into_iter().chain(names.zip(repeated.columns().iter().cloned())))
}

async fn table_of(sizes: &[usize], seed: u64) -> Table {
    let dice = &mut StdRng::seed_from_u64(seed);
    let like = random_rows(dice, 1);
    let mut table = Site::new().try_create(&like, TableKind::Append, None).await.unwrap();
    for count in sizes {
        table = add(&table, random_rows(dice, *count)).await;
    }
    table
}

async fn splice(table: &Table) -> Option<NewFile> {
    table.splice(&table.files().await.unwrap()).await.unwrap()
}

async fn all_rows(table: &Table) -> RecordBatch {
    concat_batches(table.arrow_schema(), &read_all(table).await).unwrap()
}

#[tokio::test(start_paused = true)]
async fn rows_counts_and_bounds_are_those_of_a_file_that_is_written_anew() {
    let cases: [(&[usize], usize); 5] = [
        (&[1500], 1),
        (&[1000, 1000, 1003], 1),
        (&[2000, 1, 3000], 1),
        (&[700, 1300, 1100, 900], 1),
        (&[25_000, 25_000, 50_000, 600], 2),
    ];
    for (seed, (sizes, least_groups)) in (0..).zip(cases) {
        let table = table_of(sizes, seed).await;
        let (before, anew) = (all_rows(&table).await, packing(&table).await);
        let spliced = splice(&table).await.expect("it can be spliced");
        let (ours, theirs) = (&spliced.file, &anew.added[0].file);
        assert_eq!(ours.record_count(), theirs.record_count());
        assert_eq!(ours.null_value_counts(), theirs.null_value_counts(), "{sizes:?}");
        assert_eq!(ours.nan_value_counts(), theirs.nan_value_counts(), "{sizes:?}");
        assert_eq!(ours.lower_bounds(), theirs.lower_bounds(), "{sizes:?}");
        assert_eq!(ours.upper_bounds(), theirs.upper_bounds(), "{sizes:?}");
        assert!(ours.split_offsets().unwrap().len() >= least_groups);

        let table = commit(&table, &Rewrite { added: vec![spliced], ..anew }).await;
        assert!(all_rows(&table).await == before, "{sizes:?}");
        // And once more, as the next tier does.
        let table = add(&table, before.slice(0, 1000)).await;
        let (before, removed) = (all_rows(&table).await, table.files().await.unwrap());
        let added = vec![splice(&table).await.expect("it can be spliced")];
        let again = Rewrite { added, removed, ..Rewrite::new(Operation::Replace) };
        assert!(all_rows(&commit(&table, &again).await).await == before, "{sizes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn files_that_are_tiny_or_have_lost_rows_or_other_columns_are_not_spliced() {
    assert!(splice(&table_of(&[900, 900], 0).await).await.is_none());

    let table = table_of(&[1000, 1000], 0).await;
    assert!(splice(&commit(&table, &deleting(&table, &[5]).await).await).await.is_none());

    let table = table_of(&[1000, 1000], 0).await;
    let narrower =
        |_: &Table| Ok(crate::Alteration { dropped: ["ints".into()].into(), ..Default::default() });
    assert!(splice(&table.alter(narrower).await.unwrap()).await.is_none());
}
