//! Pulls from topics with gaps, which the embedded broker cannot make.

use std::sync::Arc;

use frazil_base::{ErrorKind, Offset};
use frazil_definitions::Definitions;
use frazil_formats::Record;
use frazil_ingest::{Ingestor, Pull};

use crate::cloud::{CatalogStyle, Cloud, Process};
use crate::seeds::on_virtual_clock;

const SCRIPT: &str = "
    CREATE TABLE src (id BIGINT)
    WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 't', format = 'json');
    CREATE STREAMING PIPELINE p AS INSERT INTO n.sink SELECT * FROM src;";

#[test]
fn a_recreated_topic_shows_though_it_has_no_record_at_the_last_covered_offset() {
    let cases: [[&[i64]; 2]; 2] = [[&[0, 1, 2], &[0, 1, 3]], [&[0, 2, 8], &[0, 2, 9]]];
    for [old, new] in cases {
        let error = on_virtual_clock(async || {
            let cloud = Cloud::new(0);
            let (process, lake) = Process::start(&cloud, CatalogStyle::Pointer, 0);
            let definitions = Definitions::from_script(SCRIPT).unwrap();
            let ingestor = Ingestor::open(&lake, &definitions, "p").await.unwrap();
            let (ingestor, pull) = (ingestor.with_broker(Arc::new(process)), Pull::default());
            let fill = |offsets: &[i64], time_ms| {
                let record = |offset: &i64| Record {
                    offset: Offset(*offset),
                    timestamp_ms: Some(time_ms),
                    value: Some(r#"{"id":1}"#.into()),
                    ..Record::default()
                };
                cloud.kafka.lock().partitions = vec![offsets.iter().map(record).collect()];
            };
            fill(old, 1_000);
            assert_eq!(ingestor.pull(&pull).await.unwrap().rows, 3);
            fill(new, 2_000);
            ingestor.pull(&pull).await.unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::NeedsRepair);
        assert!(error.to_string().contains("recreated"), "{error}");
    }
}
