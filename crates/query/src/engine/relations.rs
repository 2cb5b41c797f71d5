//! What there is to query, for `SHOW`, `DESCRIBE` and `information_schema`.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::{Scope, TableRef};
use frazil_lake::TableKind;
use frazil_lake::columns::LIVE_SUFFIX;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::setup::QueryEngine;
use crate::output::column_type;
use crate::scan::metadata::{batch, numbers, texts};

pub(super) const INFORMATION_SCHEMA: &str = "information_schema";
const TABLES_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table(TableKind),
    /// A keyed table with its unmerged changes.
    Live,
    PlainView,
}

impl RelationKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Table(kind) => kind.as_str(),
            Self::Live => "live",
            Self::PlainView => "plain_view",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub name: TableRef,
    pub kind: RelationKind,
    pub key: Vec<String>,
    /// Empty for a view whose query cannot be planned at present.
    pub schema: SchemaRef,
}

impl QueryEngine {
    /// The names of a catalog's tables and views, in order. It loads none of them.
    pub(super) async fn names(&self, catalog: Option<&str>) -> Result<Vec<TableRef>> {
        let lake = self.lake_of(catalog).await?;
        let plain = self.definitions.views.values().map(|view| &view.table);
        let materialized = self.definitions.materialized_views.values().map(|view| &view.table);
        let defined = plain.chain(materialized);
        let mut names: BTreeSet<_> =
            defined.filter(|name| name.catalog.as_deref() == catalog).cloned().collect();
        for namespace in lake.user_namespaces().await? {
            let tables = lake.catalog().list_tables(&namespace).await?.into_iter();
            names.extend(tables.map(|name| TableRef { catalog: catalog.map(Into::into), name }));
        }
        Ok(names.into_iter().collect())
    }

    /// All that a catalog offers to queries, by name, less the helper tables of materialized views.
    pub async fn relations(&self, catalog: Option<&str>) -> Result<Vec<Relation>> {
        let describe = |name: TableRef| async move {
            let mut found = Vec::from_iter(self.stored_relation(&name).await?);
            found.retain(|it| it.kind != RelationKind::Table(TableKind::ViewState));
            found.extend(found.first().and_then(live_view));
            Ok::<_, Error>(found)
        };
        let described = stream::iter(self.names(catalog).await?).map(describe);
        let mut all = described.buffered(TABLES_AT_ONCE).boxed().try_concat().await?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// One table or view. The error for a missing one has a suggestion.
    pub async fn relation(&self, name: &TableRef) -> Result<Relation> {
        let schema = self.columns(&select_all(name), &Scope::default()).await?;
        let mut keyed = name.clone();
        keyed.name.name = name.name.name.trim_end_matches(LIVE_SUFFIX).to_owned();
        let live = match keyed == *name {
            true => None,
            false => self.stored_relation(&keyed).await?.as_ref().and_then(live_view),
        };
        let found = if live.is_some() { live } else { self.stored_relation(name).await? };
        let (kind, key) =
            found.map_or((RelationKind::PlainView, Vec::new()), |it| (it.kind, it.key));
        Ok(Relation { name: name.clone(), kind, key, schema })
    }

    async fn stored_relation(&self, name: &TableRef) -> Result<Option<Relation>> {
        let relation = |kind, key, schema| Some(Relation { name: name.clone(), kind, key, schema });
        let kind = if self.definitions.view(name).is_some() {
            RelationKind::PlainView
        } else if let Some(table) =
            self.lake_of(name.catalog.as_deref()).await?.table(&name.name).await?
        {
            let kind = RelationKind::Table(table.kind());
            return Ok(relation(kind, table.key(), table.arrow_schema().clone()));
        } else if self.definitions.materialized_view(name).is_some() {
            RelationKind::Table(TableKind::View)
        } else {
            return Ok(None);
        };
        let engine = Self { is_listing: true, ..self.clone() };
        match engine.columns(&select_all(name), &Scope::default()).await {
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => {
                Ok(relation(kind, Vec::new(), Schema::empty().into()))
            }
            columns => Ok(relation(kind, Vec::new(), columns?)),
        }
    }

    /// The rows of `information_schema.tables` or `information_schema.columns`.
    pub(super) fn information<'a>(
        &'a self,
        name: &'a TableRef,
    ) -> BoxFuture<'a, Result<RecordBatch>> {
        async move {
            let describe = match name.name.name.as_str() {
                "tables" => tables,
                "columns" => columns,
                _ => return Err(Error::not_found("information_schema has `tables` and `columns`")),
            };
            match self.is_listing {
                true => describe(&[]),
                false => describe(&self.relations(name.catalog.as_deref()).await?),
            }
        }
        .boxed()
    }
}

fn select_all(name: &TableRef) -> String {
    let parts = name.catalog.iter().chain([&name.name.namespace, &name.name.name]);
    let parts: Vec<_> = parts.map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
    format!("SELECT * FROM {}", parts.join("."))
}

fn live_view(table: &Relation) -> Option<Relation> {
    let (name, kind) = (table.name.with_suffix(LIVE_SUFFIX), RelationKind::Live);
    let is_keyed = table.kind == RelationKind::Table(TableKind::Keyed);
    is_keyed.then(|| Relation { name, kind, ..table.clone() })
}

fn name_columns(of: &[&Relation]) -> [(&'static str, arrow::array::ArrayRef); 3] {
    [
        ("table_catalog", texts(of, |it| Some(it.name.catalog.clone().unwrap_or("frazil".into())))),
        ("table_schema", texts(of, |it| Some(it.name.name.namespace.clone()))),
        ("table_name", texts(of, |it| Some(it.name.name.name.clone()))),
    ]
}

fn tables(all: &[Relation]) -> Result<RecordBatch> {
    let table_type = |relation: &Relation| match relation.kind {
        RelationKind::Table(TableKind::View) => Some("MATERIALIZED VIEW"),
        RelationKind::Table(_) => Some("BASE TABLE"),
        RelationKind::Live | RelationKind::PlainView => Some("VIEW"),
    };
    batch(name_columns(&Vec::from_iter(all)).into_iter().chain([
        ("table_type", texts(all, table_type)),
        ("kind", texts(all, |relation| Some(relation.kind.as_str()))),
    ]))
}

fn columns(all: &[Relation]) -> Result<RecordBatch> {
    let columns: Vec<_> = all
        .iter()
        .flat_map(|owner| owner.schema.fields().iter().zip(1..).map(move |it| (owner, it.0, it.1)))
        .collect();
    let owners: Vec<_> = columns.iter().map(|(owner, ..)| *owner).collect();
    let answer = |yes| Some(if yes { "YES" } else { "NO" });
    batch(name_columns(&owners).into_iter().chain([
        ("column_name", texts(&columns, |(_, field, _)| Some(field.name().clone()))),
        ("ordinal_position", numbers(&columns, |(.., number)| Some(*number))),
        ("data_type", texts(&columns, |(_, field, _)| Some(column_type(field)))),
        ("is_nullable", texts(&columns, |(_, field, _)| answer(field.is_nullable()))),
        ("is_key", texts(&columns, |(owner, field, _)| answer(owner.key.contains(field.name())))),
    ]))
}
