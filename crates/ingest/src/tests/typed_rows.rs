use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type};

use super::*;
use crate::chunk::{Chunk, Origin};

/// Which rows went by way of JSON. Either way they must be what the JSON of them all gives.
async fn rows_read_as_json(declared: &str, values: impl Array + 'static) -> Vec<i64> {
    let script = script(&format!("(v {declared})"), "", "SELECT * FROM src");
    let route = open(&lake(), &script).await.route("t");
    let decoder = Arc::new(route.row_decoder(route.spec.value_fields()).unwrap());
    let (shape, count) = (decoder.declared_shape(), values.len());
    let values: ArrayRef = Arc::new(values);
    let rows = RecordBatch::try_from_iter([("V", values.clone()), ("other", values)]).unwrap();
    let records = (0..count as i64).map(|it| Record { offset: Offset(it), ..Record::default() });
    let origin = Origin::new(route.topic_id(), "t", decoder.clone());
    let chunk = Chunk::cut(&origin, records.collect(), Some(rows), 1).remove(0);

    let json = chunk.records_at((0..count as u32).collect()).unwrap();
    let expected = decoder.decode(&shape, &json).unwrap();
    let (typed, rest) = chunk.parts(&shape).unwrap();
    let got = decoder.decode(&shape, &rest).unwrap().joined_with(typed).unwrap();
    assert_eq!(
        (got.rows, got.record_of_row, got.rejected, got.ignored_fields),
        (expected.rows, expected.record_of_row, expected.rejected, expected.ignored_fields),
        "{declared}"
    );
    rest.iter().map(|record| record.offset.0).collect()
}

#[tokio::test]
async fn only_doubtful_scalars_go_by_way_of_json_and_the_rows_are_the_same() {
    let numbers = || Int64Array::from(vec![Some(1), None, Some(1 << 40), Some(-7)]);
    assert_eq!(rows_read_as_json("BIGINT", numbers()).await, [0; 0]);
    assert_eq!(rows_read_as_json("INT NOT NULL", numbers()).await, [1, 2]);
    assert_eq!(rows_read_as_json("DECIMAL(5,2)", numbers()).await, [2]);
    assert_eq!(rows_read_as_json("TEXT", numbers()).await, [0, 1, 2, 3]);
    let cents = || Decimal128Array::from(vec![125, 99_999]).with_precision_and_scale(5, 2).unwrap();
    assert_eq!(rows_read_as_json("DECIMAL(5,3)", cents()).await, [1]);
    assert_eq!(rows_read_as_json("DECIMAL(5,1)", cents()).await, [0, 1]);
    assert_eq!(rows_read_as_json("DOUBLE", Float32Array::from(vec![0.1])).await, [0]);
    assert_eq!(rows_read_as_json("DOUBLE", Float64Array::from(vec![-0.0, 1e300])).await, [0; 0]);
    let nanos = TimestampNanosecondArray::from(vec![-1000, -1, 1999]).with_timezone("+02:00");
    assert_eq!(rows_read_as_json("TIMESTAMPTZ", nanos).await, [1, 2]);
    let seconds = TimestampSecondArray::from(vec![1, 300_000_000_000]);
    assert_eq!(rows_read_as_json("TIMESTAMP", seconds).await, [1]);
    assert_eq!(rows_read_as_json("DATE", Date32Array::from(vec![-1, 3_000_000])).await, [1]);
    assert_eq!(rows_read_as_json("TIME", Time32MillisecondArray::from(vec![1])).await, [0; 0]);
    assert_eq!(rows_read_as_json("BYTEA", BinaryArray::from_vec(vec![b"\xff"])).await, [0; 0]);
    let words = || DictionaryArray::<Int32Type>::from_iter([Some("1.50"), None, Some("x")]);
    assert_eq!(rows_read_as_json("TEXT", words()).await, [0; 0]);
    assert_eq!(rows_read_as_json("NUMERIC", words()).await, [0, 1, 2]);
}

#[tokio::test]
async fn nested_values_stay_arrow_unless_one_of_them_is_doubtful() {
    let lists = [Some(vec![Some(9)]), Some(vec![Some(1), None]), None, Some(vec![])];
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists).slice(1, 3);
    assert_eq!(rows_read_as_json("ARRAY<BIGINT>", lists).await, [0; 0]);
    let row = |a: i64| {
        let member = |name| {
            (
                Arc::new(Field::new(name, DataType::Int64, true)),
                Arc::new(Int64Array::from(vec![1, a])) as _,
            )
        };
        StructArray::from(vec![member("a"), member("b")])
    };
    assert_eq!(rows_read_as_json("ROW<a INT, c TEXT>", row(2)).await, [0; 0]);
    assert_eq!(rows_read_as_json("ROW<a INT, c TEXT>", row(1 << 40)).await, [0, 1]);
    let map = |keys: [&str; 3]| {
        MapArray::new_from_strings(keys.into_iter(), &Int32Array::from(vec![1, 2, 3]), &[0, 1, 3])
            .unwrap()
    };
    assert_eq!(rows_read_as_json("MAP<TEXT, INT>", map(["a", "a", "b"])).await, [0; 0]);
    assert_eq!(rows_read_as_json("MAP<TEXT, INT>", map(["a", "b", "b"])).await, [0, 1]);
}
