//! The event of Lambda's Kafka trigger.

use super::*;
use crate::{SchemaHint, parse_lambda_event};

fn only_record(members: &str) -> Result<Record> {
    let event = format!(r#"{{"records":{{"my-topic-3":[{{{members}}}]}}}}"#);
    let mut runs = parse_lambda_event(event.as_bytes())?;
    assert_eq!((runs[0].topic.as_str(), runs[0].partition), ("my-topic", 3));
    Ok(runs[0].records.remove(0))
}

#[test]
fn a_record_arrives_exactly() {
    let record = only_record(
        r#""offset":9007199254740993,"timestamp":1545084650987,"key":"aw==","value":"\/\/8",
           "headers":[{"h":[118,-36,220]},{"h":null},null],"later":{"x":[1]},
           "valueSchemaMetadata":{"dataFormat":"AVRO","schemaId":"7"},"keySchemaMetadata":{}"#,
    );
    let expected = Record {
        offset: frazil_base::Offset(9_007_199_254_740_993),
        timestamp_ms: Some(1_545_084_650_987),
        headers: vec![("h".into(), Some(vec![118, 220, 220].into())), ("h".into(), None)],
        value_schema: Some(SchemaHint {
            data_format: Some("AVRO".into()),
            schema_id: Some("7".into()),
        }),
        ..keyed("k", b"\xff\xff")
    };
    assert_eq!(record.unwrap(), expected);
}

#[test]
fn what_may_be_missing_does_not_fail_the_event() {
    for members in ["", r#","key":null,"value":null,"headers":null,"timestamp":-1"#] {
        assert_eq!(only_record(&format!(r#""offset":0{members}"#)).unwrap(), Record::default());
    }
    let odd = only_record(r#""offset":0,"value":"","timestamp":12.5"#).unwrap();
    assert_eq!(odd, Record { timestamp_ms: Some(12), ..record("") });
}

#[test]
fn runs_are_ordered_by_partition_and_offset() {
    let event =
        br#"{"records":{"t-10":[{"offset":5},{"offset":4}],"t-2":[{"offset":1}],"t-3":[]}}"#;
    let offsets = |run: crate::RecordRun| {
        (run.partition, Vec::from_iter(run.records.iter().map(|r| r.offset.0)))
    };
    let runs: Vec<_> = parse_lambda_event(event).unwrap().into_iter().map(offsets).collect();
    assert_eq!(runs, [(2, vec![1]), (10, vec![4, 5])]);
}

#[test]
fn what_would_misplace_or_change_a_record_fails_the_event() {
    assert_stops(parse_lambda_event(br#"{"Records":[]}"#), "no `records`");
    assert_stops(parse_lambda_event(br#"{"records":{"t":[{"offset":1}]}}"#), "no partition");
    assert_stops(only_record(r#""offset":-1"#), "no offset");
    assert_stops(only_record(r#""offset":1,"value":"a!""#), "not base64");
    assert_stops(only_record(r#""offset":1,"headers":[{"h":[256]}]"#), "not a byte");
}
