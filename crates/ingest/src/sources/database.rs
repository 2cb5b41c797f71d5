//! The rows and changes of a PostgreSQL database: one stream, for all of its tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_formats::{Change, Op, Shape};
use frazil_lake::{Position, SourceId, Table};
use frazil_postgres::{Capture, Columns, Committed, QualifiedName, Reached};
use frazil_query::{exact, query_error};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::chunk::{Origin, Stated};
use crate::driver::Pull;
use crate::route::Route;
use crate::source::{Content, Move, Source, SourceBatch, Then};

/// Each table's writer buffers rows, so the busiest table's aside, this many bytes force a commit.
const SPREAD_BYTES: usize = 96 << 20;
/// A transaction is committed in parts once it has taken this long.
const LONGEST_WHOLE: Duration = Duration::from_secs(30);

/// What a table's property says of the columns that it follows.
#[derive(Serialize, Deserialize)]
struct Followed {
    columns: Columns,
}

impl Stored for Followed {
    const NAME: &'static str = "list of a PostgreSQL table's columns";
    const FORMAT: u32 = 1;
}

/// Turns the batches of one table into the driver's.
pub(crate) struct DatabaseTable {
    route: Arc<Route>,
    origin: Origin,
    /// What the lake's table follows, or will after the last batch, and that as text.
    followed: Option<(Followed, String)>,
    /// For that batch, with the index of each column that the source keeps.
    stated: Option<(Arc<Stated>, Vec<usize>)>,
    uncommitted_bytes: usize,
}

impl DatabaseTable {
    pub(crate) fn new(route: &Arc<Route>, table: Option<&Table>) -> Result<Self> {
        let text = table.and_then(|it| it.property(&route.stated_property()));
        let parsed = |text: &str| Followed::from_json(text.as_bytes()).map(|it| (it, text.into()));
        Ok(Self {
            origin: Origin::new(
                route.topic_id(),
                route.topic(),
                route.row_decoder(Vec::new())?.into(),
            ),
            followed: text.map(parsed).transpose()?,
            route: route.clone(),
            stated: None,
            uncommitted_bytes: 0,
        })
    }

    pub(crate) fn committed(&self, table: Option<&Table>) -> Committed {
        let at = table.and_then(|it| it.position().partition(&self.origin.source.to_string(), 0));
        Committed {
            mark: at.and_then(|at| at.mark.clone()),
            next_offset: at.map_or(0, |at| at.next.0),
            columns: self.followed.as_ref().map(|(it, _)| it.columns.clone()),
            is_altering: table.is_some_and(|it| self.route.is_altering(it)),
            has_rows: table.is_some_and(Table::has_had_rows),
        }
    }

    /// The source has its declared columns, if it has any, and else all.
    fn state(&mut self, columns: &Columns) -> Result<(Arc<Stated>, Vec<usize>)> {
        let (schema, declared) = (columns.schema(), self.route.spec.value_fields());
        let index_of = |name: &String| {
            let loose =
                || schema.fields().iter().position(|it| it.name().eq_ignore_ascii_case(name));
            schema.index_of(name).ok().or_else(loose).ok_or_else(|| {
                Error::needs_repair(format_args!(
                    "the source declares a column {name}, which table {} lacks. Make them agree.",
                    self.origin.topic
                ))
            })
        };
        let fields = match declared.is_empty() {
            true => schema.fields().iter().map(|field| (**field).clone()).collect(),
            false => declared,
        };
        let kept = fields.iter().map(|field| index_of(field.name())).collect::<Result<Vec<_>>>()?;
        let name_of = |name: &String| {
            let place = kept.iter().position(|index| schema.field(*index).name() == name)?;
            Some(fields[place].name().clone())
        };
        let declared_key = &self.route.spec.source.primary_key;
        let key: Option<Vec<_>> = columns.key().iter().map(name_of).collect();
        let is_declared = |key: &Vec<String>| {
            key.len() == declared_key.len() && key.iter().all(|it| declared_key.contains(it))
        };
        let key =
            key.filter(|key| declared_key.is_empty() || is_declared(key)).ok_or_else(|| {
                Error::needs_repair(format_args!(
                    "table {} is keyed by ({}). Declare those columns, and no other PRIMARY KEY.",
                    self.origin.topic,
                    columns.key().join(", ")
                ))
            })?;
        let defaults = columns
            .defaults()
            .into_iter()
            .filter_map(|(name, value)| Some((name_of(&name)?, value)));
        let followed = Followed { columns: columns.clone() };
        let (text, older) = (followed.to_json()?, self.followed.take());
        let since = older.as_ref().map_or(columns, |(older, _)| &older.columns);
        let stated = Stated {
            shape: Shape::stated(&fields, key, &defaults.collect())?,
            renamed: columns.renamed_since(since),
            dropped: columns.dropped_since(since),
            retyped: columns
                .retyped_since(older.as_ref().map(|_| since))
                .filter_map(name_of)
                .collect(),
            follows: older.map(|(_, text)| text),
            text: text.clone(),
        };
        self.followed = Some((followed, text));
        Ok((Arc::new(stated), kept))
    }

    fn batch(
        &mut self,
        columns: &Columns,
        rows: &RecordBatch,
        mut changes: Vec<Change>,
    ) -> Result<SourceBatch> {
        let is_same = self.followed.as_ref().is_some_and(|(it, _)| it.columns == *columns);
        let (stated, kept) = match self.stated.take().filter(|_| is_same) {
            Some(stated) => stated,
            None => self.state(columns)?,
        };
        let schema = stated.shape.schema();
        let column = |(index, field): (&usize, &arrow::datatypes::FieldRef)| {
            let (values, name) = (rows.column(*index), field.name());
            let typed = match values.data_type() == field.data_type() {
                true => Ok(values.clone()),
                false => exact::for_column(values, field).map_err(query_error),
            };
            typed.map_err(|error| {
                Error::needs_repair(format_args!(
                    "column {name} of {} does not fit its declared type: {error}",
                    self.origin.topic
                ))
            })
        };
        let values = kept.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
        let rows = RecordBatch::try_new(schema, values).or_internal("cannot type rows")?;
        for change in changes.iter_mut().filter(|change| !change.unchanged.is_empty()) {
            let places =
                (0..).zip(&kept).filter(|(_, it)| change.unchanged.contains(&(**it as u32)));
            change.unchanged = places.map(|(place, _)| place).collect();
        }
        self.uncommitted_bytes += rows.get_array_memory_size();
        self.stated = Some((stated.clone(), kept));
        Ok(SourceBatch {
            origin: self.origin.clone(),
            content: Content::Changes(stated, rows, changes),
        })
    }

    /// For rows that were read from the table.
    pub(crate) fn read(&mut self, columns: &Columns, rows: &RecordBatch) -> Result<SourceBatch> {
        self.batch(columns, rows, vec![Change::new(Op::Read); rows.num_rows()])
    }
}

pub(crate) struct DatabaseSource<'a> {
    capture: Capture,
    tables: BTreeMap<QualifiedName, DatabaseTable>,
    pull: &'a Pull,
    acknowledged: Instant,
    /// Something was polled since then.
    is_ahead: bool,
    /// A commit was stale. The stream cannot go back, so the run must begin again.
    has_lost: bool,
}

impl<'a> DatabaseSource<'a> {
    pub(crate) fn new(
        capture: Capture,
        tables: BTreeMap<QualifiedName, DatabaseTable>,
        pull: &'a Pull,
    ) -> Self {
        Self {
            capture,
            tables,
            pull,
            acknowledged: Instant::now(),
            is_ahead: false,
            has_lost: false,
        }
    }

    /// `None` if the run must begin again.
    pub(crate) fn finish(self) -> Result<Option<Capture>> {
        if self.pull.deadline.has_passed() && !self.has_lost {
            self.capture.check_progress()?;
        }
        Ok((!self.has_lost).then_some(self.capture))
    }

    fn table(&mut self, name: &QualifiedName) -> Result<&mut DatabaseTable> {
        self.tables
            .get_mut(name)
            .ok_or_else(|| Error::internal(format_args!("{name} has no table")))
    }
}

#[async_trait]
impl Source for DatabaseSource<'_> {
    fn ids(&self) -> Vec<SourceId> {
        self.tables.values().map(|table| table.origin.source.clone()).collect()
    }

    async fn seek(&mut self, _: &Position) -> Result<()> {
        self.has_lost |= self.is_ahead;
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        if self.has_lost {
            return Ok((Vec::new(), Then::End));
        }
        self.is_ahead = true;
        let (polled, reached) = self.capture.poll().await?;
        let mut batches = Vec::new();
        for batch in polled {
            batches.push(self.table(&batch.table)?.batch(
                &batch.columns,
                &batch.rows,
                batch.changes,
            )?);
        }
        let bytes = || self.tables.values().map(|table| table.uncommitted_bytes);
        let may_cut = self.pull.must_end() || self.acknowledged.elapsed() > LONGEST_WHOLE;
        let then = match reached {
            Reached::End => Then::End,
            _ if bytes().sum::<usize>() - bytes().max().unwrap_or(0) > SPREAD_BYTES => Then::Seek,
            Reached::Middle if !may_cut => Then::More,
            Reached::Middle | Reached::Boundary => Then::MayCommit,
        };
        Ok((batches, then))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        let marks = if self.has_lost { Vec::new() } else { self.capture.marks().await? };
        let mut moves = Vec::new();
        for (name, mark) in marks {
            let own = self.table(&name)?.origin.source.clone();
            // A run that outlives a reset would lay old rows over the new copy.
            let after_reset = SourceId { generation: own.generation + 1, ..own.clone() };
            moves.push((own.clone(), Move::Unless(after_reset)));
            moves.push((own, Move::Mark { partition: 0, mark }));
        }
        Ok(moves)
    }

    async fn acknowledge(&mut self, position: &Position, _: bool) -> Result<()> {
        // A table that only changed its columns may have come back with another run's rows.
        self.has_lost |= self.capture.offsets().any(|(name, next)| {
            let source = self.tables.get(name).map(|table| table.origin.source.to_string());
            source.and_then(|it| position.partition(&it, 0)).map_or(0, |at| at.next.0) != next
        });
        if self.has_lost {
            return Ok(());
        }
        (self.is_ahead, self.acknowledged) = (false, Instant::now());
        self.tables.values_mut().for_each(|table| table.uncommitted_bytes = 0);
        self.capture.acknowledge().await
    }
}

/// One batch, for a preview.
pub(crate) struct SampleSource {
    pub id: SourceId,
    pub batch: Option<SourceBatch>,
}

#[async_trait]
impl Source for SampleSource {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.id.clone()]
    }

    async fn seek(&mut self, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        Ok((Vec::from_iter(self.batch.take()), Then::End))
    }
}
