//! Finds what each name in a query stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use frazil_base::{Error, Result, SnapshotId};
use frazil_definitions::{Scope, TableRef, did_you_mean};
use frazil_keyed::{Cut, Live, RowVersions};
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_lake::{Table, TableKind};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::relations::INFORMATION_SCHEMA;
use super::setup::QueryEngine;
use crate::scan::{LiveRows, TableRows, Versions, in_memory, metadata, scan};
use crate::{AsOf, OrQueryError, TableUse, parse_query};

const MAX_VIEW_DEPTH: usize = 32;
/// Views that each read the last one twice would take forever to expand.
const MAX_VIEW_USES: usize = 1000;

/// A query that is checked and has read no data.
pub struct Planned {
    pub frame: DataFrame,
    /// The version of each table that it reads, directly or through plain views.
    pub tables: BTreeMap<TableRef, Table>,
    /// Its SQL, and that of the views that it expands.
    pub texts: Vec<String>,
}

pub(super) struct Resolver<'a> {
    engine: &'a QueryEngine,
    context: SessionContext,
    tables: BTreeMap<TableRef, Table>,
    /// By the name of the keyed table.
    live: BTreeMap<TableRef, Live>,
    /// The keyed tables that are read through their live views, to stand at a cut with others.
    behind: BTreeSet<TableRef>,
    texts: Vec<String>,
    /// The views that are being expanded, outermost first.
    views: Vec<TableRef>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(engine: &'a QueryEngine, context: SessionContext) -> Self {
        let (tables, live, behind) = Default::default();
        Self { engine, context, tables, live, behind, texts: Vec::new(), views: Vec::new() }
    }

    /// Pins the tables that mirror one database at one of its commits. If there are such, the
    /// query must be planned again.
    pub(super) async fn align(&mut self) -> Result<bool> {
        let mut groups = BTreeMap::<String, Vec<(TableRef, Table)>>::new();
        for (name, table) in &self.tables {
            if let Some(cuts) = table.property(Cut::PROPERTY) {
                groups.entry(cuts.to_owned()).or_default().push((name.clone(), table.clone()));
            }
        }
        groups.retain(|_, group| group.len() > 1);
        for group in groups.values() {
            let cut = Cut::of(&group[0].1).await?;
            for (name, table) in group {
                let live = Live::open_at(table.clone(), &cut).await?;
                self.behind.extend(live.is_behind().then(|| name.clone()));
                if live.is_behind() || self.live.contains_key(name) {
                    self.tables
                        .insert(name.with_suffix(CHANGELOG_SUFFIX), live.changelog().clone());
                    self.live.insert(name.clone(), live);
                }
            }
            self.texts.clear();
        }
        Ok(!groups.is_empty())
    }

    pub(super) fn finish(self, frame: DataFrame) -> Planned {
        Planned { frame, tables: self.tables, texts: self.texts }
    }

    pub(super) fn plan<'b>(
        &'b mut self,
        sql: &'b str,
        scope: &'b Scope,
    ) -> BoxFuture<'b, Result<DataFrame>> {
        async move {
            let sql = self.engine.definitions.expanded(sql)?;
            let query = parse_query(&sql)?;
            self.texts.push(sql);
            let mut tables = Vec::new();
            for table in query.tables() {
                tables.push(self.resolve(table, scope).await?);
            }
            query.plan(&self.context, tables).await
        }
        .boxed()
    }

    async fn resolve(&mut self, used: &TableUse, scope: &Scope) -> Result<LogicalPlan> {
        let name = self.engine.definitions.resolve(scope, &used.folded_name())?;
        if let Some(plan) = self.find(&name, &used.as_of).await? {
            return Ok(plan);
        }
        let (base, suffix) = split_suffix(&name);
        let known = self.engine.names(name.catalog.as_deref()).await?;
        let is_namesake = |other: &&TableRef| {
            other.name.to_string().to_lowercase() == base.name.to_string().to_lowercase()
        };
        if let Some(namesake) = known.iter().find(is_namesake)
            && let Some(plan) = self.find(&namesake.with_suffix(suffix), &used.as_of).await?
        {
            return Ok(plan);
        }
        Err(self.missing(&name, &known))
    }

    fn missing(&self, name: &TableRef, known: &[TableRef]) -> Error {
        let definitions = &self.engine.definitions;
        let hint = if definitions.sources.contains_key(&name.name.name) {
            " That is a source: query the table that its pipeline writes.".to_owned()
        } else if let Some(sink) = definitions.sinks.get(&name.name.name)
            && sink.target.table() != name
        {
            format!(" That is a sink: query its table, {}.", sink.target.table().to_sql())
        } else if definitions.sinks.values().any(|sink| sink.target.table() == name) {
            " Its pipeline creates it from the first records.".to_owned()
        } else {
            did_you_mean(&name.to_string(), known.iter().map(TableRef::to_string))
        };
        Error::not_found(format_args!("table {name} does not exist.{hint}"))
    }

    async fn find(&mut self, name: &TableRef, as_of: &AsOf) -> Result<Option<LogicalPlan>> {
        let (base, suffix) = split_suffix(name);
        let definitions = self.engine.definitions.clone();
        let is_now = || match as_of {
            AsOf::Now => Ok(()),
            _ => Err(Error::invalid(format_args!("{name} has no history: AS OF needs a table"))),
        };
        if let Some(view) = definitions.view(name) {
            is_now()?;
            return self.expand(name, &view.query, &view.scope).await.map(Some);
        }
        let provider: Arc<dyn TableProvider> = if name.name.namespace == INFORMATION_SCHEMA {
            is_now()?;
            in_memory(self.engine.information(name).await?)?
        } else if let Some(columns) = self.engine.foreseen.get(name).filter(|_| *as_of == AsOf::Now)
        {
            Arc::new(EmptyTable::new(columns.clone()))
        } else if suffix.starts_with('$')
            && let Some(table) = self.load(&base).await?
        {
            let table = self.version(table, as_of).await?;
            in_memory(match suffix {
                "$files" => metadata::files(&table).await?,
                _ => metadata::snapshots(&table)?,
            })?
        } else if let Some(table) = self.load(name).await? {
            match as_of {
                AsOf::Now => match self.live.get(name).filter(|_| self.behind.contains(name)) {
                    Some(live) => Arc::new(LiveRows { name: name.clone(), live: live.clone() }),
                    None => Arc::new(TableRows::current(name.clone(), table)),
                },
                AsOf::EachRow => return self.versions(name, table).await.map(Some),
                _ => Arc::new(TableRows::past(name.clone(), self.version(table, as_of).await?)),
            }
        } else if suffix == LIVE_SUFFIX
            && let Some(live) = self.load_live(&base).await?
        {
            is_now()?;
            Arc::new(LiveRows { name: base, live })
        } else if let Some(view) = definitions.materialized_view(name) {
            // It has no table until its inputs exist and it is refreshed.
            is_now()?;
            return self.expand(name, &view.query, &view.scope).await.map(Some);
        } else {
            return Ok(None);
        };
        scan(qualifier(name), provider).map(Some)
    }

    async fn load(&mut self, name: &TableRef) -> Result<Option<Table>> {
        if !self.tables.contains_key(name) {
            let lake = self.engine.lake_of(name.catalog.as_deref()).await?;
            self.tables.extend(lake.table(&name.name).await?.map(|table| (name.clone(), table)));
        }
        Ok(self.tables.get(name).cloned())
    }

    async fn load_live(&mut self, keyed: &TableRef) -> Result<Option<Live>> {
        if !self.live.contains_key(keyed)
            && let Some(table) = self.load(keyed).await?
            && table.kind() == TableKind::Keyed
        {
            let live = Live::open(table).await?;
            let changelog = self.tables.entry(keyed.with_suffix(CHANGELOG_SUFFIX));
            changelog.or_insert_with(|| live.changelog().clone());
            self.live.insert(keyed.clone(), live);
        }
        Ok(self.live.get(keyed).cloned())
    }

    async fn expand(&mut self, view: &TableRef, sql: &str, scope: &Scope) -> Result<LogicalPlan> {
        if self.views.contains(view) || self.views.len() >= MAX_VIEW_DEPTH {
            return Err(Error::invalid(format_args!(
                "view {view} reads itself, or lies under more than {MAX_VIEW_DEPTH} other views"
            )));
        }
        if self.texts.len() > MAX_VIEW_USES {
            return Err(Error::invalid(format_args!(
                "the query reads views more than {MAX_VIEW_USES} times. Materialize some of them."
            )));
        }
        self.views.push(view.clone());
        let frame = self.plan(sql, scope).await;
        self.views.pop();
        let plan = frame.map_err(|error| error.during(format_args!("view {view}")))?;
        let named = LogicalPlanBuilder::from(plan.into_unoptimized_plan()).alias(qualifier(view));
        named.and_then(LogicalPlanBuilder::build).or_query_error()
    }

    async fn version(&self, table: Table, as_of: &AsOf) -> Result<Table> {
        match as_of {
            AsOf::Now => Ok(table),
            AsOf::Snapshot(id) => table.at_snapshot(SnapshotId(*id)),
            AsOf::Time(time) => table.at_time(self.evaluate_ms(time).await?),
            AsOf::EachRow => Err(not_keyed(&table)),
        }
    }

    async fn evaluate_ms(&self, time: &str) -> Result<i64> {
        let query = parse_query(&format!("SELECT CAST({time} AS TIMESTAMP(3) WITH TIME ZONE)"))?;
        let frame = query.plan(&self.context, Vec::new()).await?;
        let rows = frame.collect().await.or_query_error()?;
        let value = rows.first().and_then(|row| {
            row.column(0).as_primitive_opt::<TimestampMillisecondType>()?.iter().next()?
        });
        value.ok_or_else(|| Error::invalid("the time after AS OF is NULL"))
    }

    async fn versions(&mut self, name: &TableRef, keyed: Table) -> Result<LogicalPlan> {
        let changelog = self.load(&name.with_suffix(CHANGELOG_SUFFIX)).await?;
        let changelog = changelog.filter(|_| keyed.kind() == TableKind::Keyed);
        let changelog = changelog.ok_or_else(|| not_keyed(&keyed))?;
        let versions = Versions { name: name.clone(), rows: RowVersions::new(&keyed, changelog)? };
        Versions::rows_of(scan(qualifier(name), Arc::new(versions))?)
    }
}

fn not_keyed(table: &Table) -> Error {
    Error::invalid(format_args!(
        "FOR SYSTEM_TIME AS OF a column needs a keyed table with its changelog, and {} is none",
        table.name()
    ))
}

/// The table that a name such as `orders$files` is about, and the suffix. It may be empty.
fn split_suffix(name: &TableRef) -> (TableRef, &'static str) {
    let mut base = name.clone();
    let suffixes = ["$snapshots", "$files", LIVE_SUFFIX];
    let suffix = suffixes.into_iter().find(|it| name.name.name.ends_with(it)).unwrap_or("");
    base.name.name.truncate(name.name.name.len() - suffix.len());
    (base, suffix)
}

fn qualifier(name: &TableRef) -> TableReference {
    let (namespace, table) = (name.name.namespace.as_str(), name.name.name.as_str());
    match &name.catalog {
        Some(catalog) => TableReference::full(catalog.as_str(), namespace, table),
        None => TableReference::partial(namespace, table),
    }
}
