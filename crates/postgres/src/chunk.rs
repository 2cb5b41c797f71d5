//! Reads some rows of a table in one short transaction.
//!
//! Only the server compares keys, so their collations and types need not be known here.

use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::{Error, Result};

use crate::catalog::{Attribute, Table};
use crate::database::FENCE;
use crate::lsn::Lsn;
use crate::pgoutput::Oid;
use crate::rows::TextRows;
use crate::table::{Columns, Key, Misfit, Part};
use crate::values::infinity_for;
use crate::wire::{Connection, Row, literal, malformed, quoted};

const FIRST_ROWS: usize = 1024;
const USUAL_BYTES: usize = 8 << 20;
/// A chunk of several rows is given up beyond this.
const MOST_BYTES: usize = 32 << 20;

/// What the chunks of one table share.
pub(crate) struct ChunkReader {
    table: Arc<Table>,
    columns: Arc<Columns>,
    /// Narrows a range to some partitions.
    condition: String,
}

pub(crate) struct Chunk {
    pub rows: RecordBatch,
    pub bytes: usize,
    /// Past every commit that it saw.
    pub read_by: Lsn,
}

/// After any of these, the connection is of no more use.
pub(crate) enum Setback {
    TooLarge,
    Misfit(Misfit),
    /// Most likely the table was altered, or is being.
    Refused(Error),
}

pub(crate) type Attempt<T> = Result<Result<T, Setback>>;

/// How many rows a chunk should have.
#[derive(Clone, Copy)]
pub(crate) struct ChunkSize {
    pub rows: usize,
    most: usize,
}

impl ChunkSize {
    pub fn up_to(most: usize) -> Self {
        Self { rows: FIRST_ROWS.min(most).max(1), most: most.max(1) }
    }

    pub fn learn(&mut self, chunk: &Chunk) {
        let fitting = chunk.rows.num_rows().saturating_mul(USUAL_BYTES) / chunk.bytes.max(1);
        if fitting > 0 || chunk.bytes > 0 {
            self.rows = fitting.clamp(1, self.most.min(self.rows.saturating_mul(8)));
        }
    }

    pub fn shrink(&mut self) {
        self.rows = (self.rows / 8).max(1);
    }
}

impl ChunkReader {
    pub async fn new(
        connection: &mut Connection,
        table: Arc<Table>,
        columns: Arc<Columns>,
        partitions: &[Oid],
    ) -> Result<Self> {
        let mut condition = "true".to_owned();
        if !partitions.is_empty() {
            let query = format!(
                "SELECT string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR ') \
                 FROM unnest(ARRAY{partitions:?}::oid[]) oid"
            );
            condition = connection.one(&query).await?.get(0)?;
        }
        Ok(Self { table, columns, condition })
    }

    fn key_columns(&self) -> String {
        let names = self.table.key.iter().map(|index| quoted(&self.table.attributes[*index].name));
        Vec::from_iter(names).join(", ")
    }

    fn compared(&self, operator: &str, key: Option<&Key>) -> String {
        key.map_or(String::new(), |key| {
            format!(" AND ({}) {operator} {}", self.key_columns(), tuple(key))
        })
    }

    /// Estimates for a comparison of several columns are poor, and a plan that scanned the table
    /// for each chunk would never end.
    fn begin(&self) -> String {
        format!(
            "BEGIN READ ONLY; SET LOCAL enable_seqscan = off; SET LOCAL search_path = {}; \
             SET LOCAL max_parallel_workers_per_gather = 0",
            self.table.search_path
        )
    }

    /// The next `rows` rows, or why the server refused. The last range has no end.
    pub async fn range_after(
        &self,
        connection: &mut Connection,
        after: Option<Key>,
        rows: usize,
    ) -> Result<Result<Part>> {
        let query = format!(
            "{}; SELECT {key} FROM {} WHERE ({}){} ORDER BY {key} OFFSET {} LIMIT 1; COMMIT",
            self.begin(),
            self.table.source_sql(),
            self.condition,
            self.compared(">", after.as_ref()),
            rows - 1,
            key = self.key_columns(),
        );
        match connection.attempt(&query).await? {
            Ok(mut rows) => {
                let through = rows.pop().map(|row| row.0.into_iter().flatten().collect());
                Ok(Ok(Part::Range { after, through }))
            }
            Err(refusal) => {
                connection.query("ROLLBACK").await?;
                Ok(
                    Err(Error::from(refusal)
                        .during(format_args!("cannot read {}", self.table.name))),
                )
            }
        }
    }

    fn query(&self, part: &Part) -> String {
        let Table { attributes, name, .. } = &*self.table;
        let value = |(index, attribute): (usize, &Attribute)| {
            if self.columns.has_attribute(index) { quoted(&attribute.name) } else { "NULL".into() }
        };
        let condition = match part {
            Part::Range { after, through } => {
                let (after, through) = (after.as_ref(), through.as_ref());
                format!(
                    "({}){}{}",
                    self.condition,
                    self.compared(">", after),
                    self.compared("<=", through)
                )
            }
            Part::Keys(keys) => {
                let keys =
                    keys.iter().flat_map(|key| [Some(key.clone()), self.with_infinities(key)]);
                let tuples = Vec::from_iter(keys.flatten().map(|key| tuple(&key)));
                format!("({}) IN ({})", self.key_columns(), tuples.join(", "))
            }
        };
        // The COPY's lock keeps the table as it read it until the commit.
        format!(
            "{}; COPY (SELECT {} FROM {} WHERE {condition}) TO STDOUT; \
             SELECT attrelid || ':' || string_agg(xmin::text, ' ' ORDER BY attnum) FROM pg_attribute \
             WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped GROUP BY attrelid; \
             COMMIT; {FENCE}",
            self.begin(),
            Vec::from_iter(attributes.iter().enumerate().map(value)).join(", "),
            self.table.source_sql(),
            literal(&name.sql()),
        )
    }

    /// A key that came from the lake may stand for one with an infinity.
    fn with_infinities(&self, key: &Key) -> Option<Key> {
        let part = |(index, text): (&usize, &String)| {
            infinity_for(&self.table.attributes[*index].kind, text)
                .map_or(text.clone(), String::from)
        };
        Some(self.table.key.iter().zip(key).map(part).collect()).filter(|other| other != key)
    }

    pub async fn read(&self, connection: &mut Connection, part: &Part) -> Attempt<Chunk> {
        connection.begin(&self.query(part)).await?;
        let (mut rows, mut answers) = (TextRows::new(self.table.attributes.len()), Vec::new());
        loop {
            let Some((tag, body)) = connection.frames.buffered()? else {
                connection.frames.fill().await?;
                continue;
            };
            match tag {
                b'd' if rows.size() > MOST_BYTES => return Ok(Err(Setback::TooLarge)),
                b'd' => rows.push_line(&body)?,
                b'D' => answers.push(Row::parse(body)?),
                b'E' => return Ok(Err(Setback::Refused(connection.recover(&body).await?.into()))),
                b'Z' => break,
                _ => {}
            }
        }
        let [versions, fence] = &answers[..] else { return Err(malformed()) };
        let expected =
            Vec::from_iter(self.table.attributes.iter().map(|it| it.version.to_string()));
        if versions.text(0) != Some(&format!("{}:{}", self.table.oid, expected.join(" "))) {
            return Ok(Err(Setback::Refused(Error::unavailable("it keeps being altered"))));
        }
        let (bytes, read_by) = (rows.size(), fence.get(0)?);
        let typed = self.columns.typed(&rows)?;
        Ok(typed.map(|rows| Chunk { rows, bytes, read_by }).map_err(Setback::Misfit))
    }
}

fn tuple(key: &Key) -> String {
    format!("({})", Vec::from_iter(key.iter().map(|text| literal(text))).join(", "))
}
