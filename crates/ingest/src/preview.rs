//! What the next records would give. It is a real run, on a lake that keeps its writes in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use frazil_base::Result;
use frazil_definitions::TableRef;
use frazil_formats::RecordRun;
use frazil_formats::files::Conventions;
use frazil_lake::{Read, Table};
use futures::TryStreamExt;

use crate::dead_letters::Queue;
use crate::{DeadLetter, Ingestor, Pull};

pub enum Preview {
    /// From the pipeline's own source.
    Next,
    Records(Vec<RecordRun>),
    File(PathBuf, Conventions),
}

pub struct Previewed {
    pub table: TableRef,
    pub rows: Vec<RecordBatch>,
    pub dead_letters: Vec<DeadLetter>,
    /// Values that the source may have lost before it sent them, each with the remedy.
    pub doubts: Vec<String>,
}

impl Ingestor {
    /// Takes up to `limit` records for each table, and changes nothing. The pipeline may be stopped.
    pub async fn preview(&self, input: Preview, limit: usize) -> Result<Vec<Previewed>> {
        let rehearsal = self.rehearsal(limit as u64);
        let mut before = BTreeMap::new();
        for route in rehearsal.known_routes().await? {
            before.extend(route.table().await?.map(|table| (table.uuid(), table)));
        }
        match input {
            Preview::Next => rehearsal.pull(&Pull::default()).await?,
            Preview::File(path, csv) => {
                rehearsal.load_file(&path, &Pull { csv, ..Pull::default() }).await?
            }
            Preview::Records(runs) => rehearsal.push(runs).await?,
        };

        let mut previewed = Vec::new();
        let is_database = self.spec().postgres().is_some();
        let routes =
            if is_database { rehearsal.used_routes() } else { rehearsal.known_routes().await? };
        for route in routes {
            let Some(table) = route.table().await? else { continue };
            let before = before.get(&table.uuid());
            let cursor = before.map(Table::cursor).unwrap_or_default();
            let rows =
                table.appended_since(&cursor).await?.read(Read::default()).try_collect().await?;
            let mut dead_letters = Vec::new();
            for queue in Queue::all(&table, &route.spec.pipeline) {
                let settled =
                    before.map_or(0, |before| queue.at(before.position()).chains[0].count);
                let [mut own, _] = queue.chains;
                own.settled = settled;
                dead_letters.extend(own.newest(usize::MAX).await?);
            }
            let doubts =
                route.stored_shape(&table)?.map(|shape| shape.doubts()).unwrap_or_default();
            let table = TableRef {
                catalog: route.spec.table().catalog.clone(),
                name: table.name().clone(),
            };
            previewed.push(Previewed { table, rows, dead_letters, doubts });
        }
        Ok(previewed)
    }
}
