//! What is written is read back: types, partitions, bounds and changes of schema.

use std::sync::Arc;

use arrow::array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow::array::*;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, TimeUnit};
use frazil_base::ErrorKind;
use futures::TryStreamExt;
use iceberg::spec::{Datum, Transform};

use super::site::*;
use crate::{NewFile, Read, TableKind, settings};

/// Three rows of every type, the second of them NULL.
pub fn every_type() -> RecordBatch {
    let numbers = Int64Array::from(vec![Some(7), None, Some(-3)]);
    let number = |kind: DataType| cast(&numbers, &kind).unwrap();
    let words: ArrayRef = Arc::new(StringArray::from(vec![Some("été"), None, Some("")]));
    let fixed = |width: usize| -> ArrayRef {
        let values = [Some(vec![0xfe; width]), None, Some(vec![1; width])].into_iter();
        Arc::new(
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, width as i32).unwrap(),
        )
    };
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(1);
    [true, false, true].into_iter().for_each(|is_valid| map.append(is_valid).unwrap());
    let lists = [Some(vec![Some(1), None]), None, Some(vec![])];
    let list: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let row = StructArray::from(batch_of([("word", words.clone()), ("list", list.clone())]));
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("boolean", number(DataType::Boolean)),
        ("int", number(DataType::Int32)),
        ("long", number(DataType::Int64)),
        ("float", number(DataType::Float32)),
        ("double", number(DataType::Float64)),
        ("digit", number(DataType::Decimal128(1, 0))),
        ("small", number(DataType::Decimal128(9, 2))),
        ("medium", number(DataType::Decimal128(18, 2))),
        ("large", number(DataType::Decimal128(38, 10))),
        ("date", number(DataType::Date32)),
        ("time", Arc::new(Time64MicrosecondArray::from(vec![Some(5), None, Some(0)]))),
        ("timestamp", number(DataType::Timestamp(TimeUnit::Microsecond, None))),
        ("instant", number(DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())))),
        ("string", words.clone()),
        ("1st odd-näme", words.clone()),
        ("binary", cast(&words, &DataType::Binary).unwrap()),
        ("fixed", fixed(3)),
        ("uuid", fixed(16)),
        ("list", list),
        ("map", Arc::new(map.finish())),
        ("row", Arc::new(row)),
    ];
    let field = |(name, column): &(&str, ArrayRef)| {
        let uuid = (*name == "uuid").then(|| ("ARROW:extension:name".into(), "arrow.uuid".into()));
        Field::new(*name, column.data_type().clone(), true)
            .with_metadata(uuid.into_iter().collect())
    };
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    RecordBatch::try_new(schema, columns.into_iter().map(|(_, column)| column).collect()).unwrap()
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let table = arrow::util::pretty::pretty_format_batches(batches).unwrap().to_string();
    let mut lines: Vec<_> = table.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[tokio::test(start_paused = true)]
async fn every_type_reads_back_and_has_its_bounds() {
    let (site, batch) = (Site::new(), every_type());
    add(&site.try_create(&batch, TableKind::Keyed, None).await.unwrap(), batch.clone()).await;
    let table = site.load().await;
    let read = read_all(&table).await;
    assert_eq!(lines(&read), lines(&[batch]));
    assert_eq!(read[0].schema_ref(), table.arrow_schema());

    let file = table.files().await.unwrap().remove(0);
    for name in ["int", "long", "float", "double", "digit", "small", "medium", "large"] {
        let bounds = file.bounds(table.column(name).unwrap());
        let number = |bound: Option<Datum>| bound.unwrap().to_string().parse::<f64>().unwrap();
        let found = (number(bounds.lower), number(bounds.upper), bounds.nulls);
        assert_eq!(found, (-3.0, 7.0, Some(1)), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn partition_values_of_every_type_survive_manifests_and_notes() {
    let batch = every_type();
    let plain = batch.schema_ref().fields().iter().filter(|field| !field.data_type().is_nested());
    let identities = plain.map(|field| (field.name().as_str(), Transform::Identity));
    let identities = identities.filter(|(column, _)| *column != "uuid");
    let mut failures = Vec::new();
    for (column, transform) in identities.chain([
        ("instant", Transform::Hour),
        ("instant", Transform::Day),
        ("timestamp", Transform::Month),
        ("date", Transform::Year),
        ("uuid", Transform::Bucket(4)),
        ("string", Transform::Bucket(4)),
        ("string", Transform::Truncate(2)),
        ("binary", Transform::Bucket(4)),
        ("medium", Transform::Truncate(50)),
    ]) {
        let (batch, name) = (batch.clone(), column.to_owned());
        let run = tokio::spawn(async move {
            let site = Site::new();
            let table = site.try_create(&batch, TableKind::Keyed, Some((&name, transform))).await;
            let table = add(&table.unwrap(), batch.clone()).await;
            let stored = site.load().await;
            assert_eq!(lines(&read_all(&stored).await), lines(std::slice::from_ref(&batch)));
            let (files, cached) = (stored.files().await.unwrap(), table.files().await.unwrap());
            assert!(files.len() > 1);
            for (file, cached) in files.iter().zip(&cached) {
                assert_eq!(file.file().partition(), cached.file().partition());
            }
            for file in write(&table, &[batch]).await {
                let copy = NewFile::from_portable(&file.to_portable(&table).unwrap(), &stored);
                assert_eq!(copy.unwrap().file, file.file);
            }
        });
        failures.extend(run.await.err().map(|_| format!("{transform} of {column}")));
    }
    assert_eq!(failures, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_partitioning_that_cannot_be_written_is_refused_at_once() {
    for partition in [("uuid", Transform::Identity), ("binary", Transform::Truncate(2))] {
        let created =
            Site::new().try_create(&every_type(), TableKind::Keyed, Some(partition)).await;
        assert!(created.err().unwrap().to_string().contains("Partition by a bucket"));
    }
}

#[tokio::test(start_paused = true)]
async fn long_strings_lie_within_their_bounds_in_every_row_group() {
    let site = Site::new();
    let words = ["m".to_owned(), "é".repeat(100), "a".repeat(200), "\u{10FFFF}".repeat(40)];
    let batches = words
        .each_ref()
        .map(|word| batch_of([("s", Arc::new(StringArray::from(vec![&**word])) as _)]));
    let table = site.try_create(&batches[0], TableKind::Keyed, None).await.unwrap();
    for count in [3, 4] {
        let file = write(&table, &batches[..count]).await.remove(0).file;
        for word in words[..count].iter().map(Datum::string) {
            assert!(file.lower_bounds()[&1] <= word);
            assert!(file.upper_bounds().get(&1).is_none_or(|upper| *upper >= word));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn old_files_follow_a_widened_partition_column_and_new_fields() {
    let site = Site::new();
    let one: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let row = |names: &[&str]| -> ArrayRef {
        Arc::new(StructArray::from(batch_of(names.iter().map(|name| (*name, one.clone())))))
    };
    let narrow = batch_of([("id", one.clone()), ("row", row(&["a"]))]);
    let table = site.try_create(&narrow, TableKind::Keyed, Some(("id", Transform::Identity))).await;
    let table = add(&table.unwrap(), narrow).await;

    let id = Arc::new(Int64Array::from(vec![1 << 40]));
    let wide = batch_of([("row", row(&["b", "A"])), ("id", id), ("new", one.clone())]);
    let mut table = table.evolve(wide.schema_ref().fields()).await.unwrap();
    let old = table.files().await.unwrap().remove(0);
    assert_eq!(old.bounds(table.column("id").unwrap()).integers(), Some((1, 1)));
    // Enough commits to merge the old manifest into a new one.
    for _ in 0..9 {
        table = add(&table, wide.clone()).await;
    }
    let table = site.load().await;
    let first_two = lines(&read_all(&table).await[..2]).join("\n").replace(' ', "");
    assert!(first_two.contains("|1|{a:1,b:}||"), "{first_two}");
    assert!(first_two.contains("|1099511627776|{a:1,b:1}|1|"), "{first_two}");
    commit(&table, &deleting(&table, &[0]).await).await;
    assert_eq!(ids(&site.load().await).await, [1 << 40; 9]);

    let text = batch_of([("id", Arc::new(StringArray::from(vec!["x"])) as _)]);
    let refusal = table.evolve(text.schema_ref().fields()).await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::NeedsRepair);
}

#[tokio::test(start_paused = true)]
async fn chosen_rows_keep_their_positions_across_row_groups_and_deletes() {
    let site = Site::new();
    let of = |start: i64| {
        batch_of([("id", Arc::new(Int64Array::from_iter_values(start..start + 5000)) as _)])
    };
    let table = site.try_create(&of(0), TableKind::Keyed, None).await.unwrap();
    let small_groups = [(settings::TARGET_FILE_BYTES.to_owned(), Some("40000".to_owned()))];
    let table = table.set_properties(small_groups.into()).await.unwrap();
    let added = write(&table, &[of(0), of(5000), of(10_000)]).await;
    let rewrite = crate::Rewrite { added, ..crate::Rewrite::new(crate::Operation::Append) };
    let table = commit(&table, &rewrite).await;
    let table = commit(&table, &deleting(&table, &[4999, 10_001]).await).await;

    let file = table.open(&table.files().await.unwrap()[0]).await.unwrap();
    assert_eq!(file.row_groups().len(), 3);
    let only = Some([3, 4999, 5000, 10_000, 10_001, 10_002].into());
    let read = Read { only, row_groups: Some(vec![0, 2]), row_positions: true, ..Read::default() };
    let batches: Vec<_> = file.read(&read).unwrap().try_collect().await.unwrap();
    let batch = concat_batches(batches[0].schema_ref(), &batches).unwrap();
    assert_eq!(batch["id"].as_primitive::<Int64Type>().values(), &[3, 10_000, 10_002]);
    assert_eq!(&cast(&batch["_pos"], &DataType::Int64).unwrap(), &batch["id"]);

    let no_columns = file.read(&Read::columns([""; 0])).unwrap();
    let counted = no_columns.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
    assert_eq!(counted.await.unwrap(), 14_998);
}

#[tokio::test(start_paused = true)]
async fn files_roll_at_their_target_size_and_keep_the_order_of_rows() {
    const TARGET: u64 = 30_000;
    let site = Site::new();
    let of = |start: i64| {
        batch_of([("id", Arc::new(Int64Array::from_iter_values(start..start + 4000)) as _)])
    };
    let table = site.try_create(&of(0), TableKind::Keyed, None).await.unwrap();
    let small_files = [(settings::TARGET_FILE_BYTES.to_owned(), Some(TARGET.to_string()))];
    let table = table.set_properties(small_files.into()).await.unwrap();
    let added = write(&table, &Vec::from_iter((0..100_000).step_by(4000).map(of))).await;

    let sizes = Vec::from_iter(added.iter().map(|new| new.file.file_size_in_bytes()));
    let (_, full) = sizes.split_last().unwrap();
    assert!(full.len() > 1, "{sizes:?}");
    assert!(full.iter().all(|size| (TARGET..TARGET * 3 / 2).contains(size)), "{sizes:?}");
    let id = table.column("id").unwrap().id;
    assert!(added.is_sorted_by(|a, b| a.file.upper_bounds()[&id] < b.file.lower_bounds()[&id]));
    let rewrite = crate::Rewrite { added, ..crate::Rewrite::new(crate::Operation::Append) };
    assert_eq!(ids(&commit(&table, &rewrite).await).await, span(0..100_000));
}

#[tokio::test(start_paused = true)]
async fn no_column_gets_a_name_that_iceberg_reserves() {
    let (site, column) = (Site::new(), rows(0, 0..1, 0)["id"].clone());
    let reserved = batch_of([("_deleted", column)]);
    let error = site.try_create(&reserved, TableKind::Append, None).await.err().unwrap();
    assert!(error.to_string().contains("reserves the name _deleted"), "{error}");
    let table = site.numbers(TableKind::Append).await;
    assert!(table.evolve(reserved.schema().fields()).await.is_err());
}
