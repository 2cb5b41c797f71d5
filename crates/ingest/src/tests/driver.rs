use async_trait::async_trait;
use frazil_lake::{Position, SourceId};

use super::*;
use crate::Pull;
use crate::chunk::{CHUNK_BYTES, Chunk, Origin};
use crate::driver::Driver;
use crate::source::{Content, Source, SourceBatch, Then};

/// One log whose records go to two tables in turn.
struct Log {
    origins: Vec<Origin>,
    next: i64,
    acknowledged: Vec<Vec<i64>>,
}

impl Log {
    fn offsets(&self, position: &Position) -> Vec<i64> {
        let next = |id: &SourceId| position.partition(&id.to_string(), 0).map_or(0, |at| at.next.0);
        self.ids().iter().map(next).collect()
    }
}

#[async_trait]
impl Source for Log {
    fn ids(&self) -> Vec<SourceId> {
        self.origins.iter().map(|origin| origin.source.clone()).collect()
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.next = self.offsets(position).into_iter().min().unwrap();
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let origin = self.origins[self.next as usize % 2].clone();
        let content = Content::Pulled(run_of(self.next, [id_record(self.next)]).remove(0).records);
        self.next += 1;
        Ok((
            vec![SourceBatch { origin, content }],
            if self.next < 6 { Then::More } else { Then::End },
        ))
    }

    async fn acknowledge(&mut self, position: &Position, _: bool) -> Result<()> {
        self.acknowledged.push(self.offsets(position));
        Ok(())
    }
}

#[tokio::test]
async fn a_log_that_feeds_two_tables_is_acknowledged_only_once_both_have_committed() {
    let script = "CREATE TABLE src (id BIGINT) WITH (connector = 'kafka', format = 'json',
                    bootstrap_servers = '127.0.0.1:9', topic_pattern = 'a|b');
                  CREATE STREAMING PIPELINE p AS INSERT INTO n.\"{table}\" SELECT * FROM src";
    let lake = lake();
    let (ingestor, mut origins) = (open(&lake, script).await, Vec::new());
    let routes = vec![ingestor.route("a"), ingestor.route("b")];
    for route in &routes {
        origins.push(route.topic_origin().await.unwrap());
    }
    let mut driver = Driver::open(routes, None).await.unwrap();
    let mut of_a_rival = run_of(1, [id_record(1)]);
    of_a_rival[0].topic = "b".into();
    ingestor.push(of_a_rival).await.unwrap();

    let mut log = Log { origins, next: 0, acknowledged: Vec::new() };
    assert_eq!(driver.run(&mut log, &Pull::default()).await.unwrap().rows, 5);
    assert_eq!(log.acknowledged, [[5, 6]]);
    assert_eq!((ids(&lake, "a").await, ids(&lake, "b").await), (vec![0, 2, 4], vec![1, 3, 5]));
}

#[tokio::test]
async fn chunks_are_bounded_in_bytes_whatever_the_width_of_records_and_tables() {
    let route = open(&lake(), &ids_script("")).await.route("t");
    let origin = route.topic_origin().await.unwrap();
    let lengths = |sizes: Vec<usize>, columns| {
        let records = run_of(0, sizes.into_iter().map(|size| " ".repeat(size))).remove(0).records;
        Vec::from_iter(
            Chunk::cut(&origin, records, None, columns).iter().map(|it| it.records.len()),
        )
    };
    assert_eq!(lengths([vec![2 * CHUNK_BYTES; 3], vec![1; 1000]].concat(), 1), [1, 1, 1, 1000]);
    assert_eq!(lengths(vec![2; 1000], 10_000), [420, 420, 160]);
    assert_eq!(lengths(vec![128 << 10; 128], 10_000), [64, 64]);
}
