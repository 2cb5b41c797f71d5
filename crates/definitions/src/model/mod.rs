//! What a lake's statements have defined. Everything here is plain, stored data.

mod columns;
mod function;
mod names;
mod options;
mod overrides;
mod pipeline;
mod postgres;
mod resolve;
mod schedule;
mod sink;
mod source;
mod vacancy;
mod view;

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::Kind;
use serde::{Deserialize, Serialize};

pub use columns::{Column, ColumnType, MetadataKind};
pub use function::{Function, Parameter};
pub use names::{DEFAULT_NAMESPACE, Scope, TableRef, quote_identifier};
pub use options::Options;
pub use overrides::Override;
pub use pipeline::{Mode, Pipeline, PipelineSettings, PipelineState, Reset};
pub(crate) use postgres::address_of;
pub use postgres::{PostgresSource, TableChoice};
pub use schedule::Schedule;
pub use sink::{
    KeepingSettings, Layout, PartitionField, Sink, SortField, TableSettings, Target, Transform,
};
pub use source::table_word;
pub(crate) use source::whole_name;
pub use source::{
    BadData, Cluster, Connection, Connector, DeadLetterPolicy, IcebergSource, Isolation,
    KafkaSource, MskIam, SourceTable, Start, Topics,
};
pub(crate) use vacancy::Input;
pub use vacancy::{Remains, Route, Vacancy};
pub use view::{Assertion, MaterializedView, View};

use crate::suggest::did_you_mean;

/// One version of all the definitions of a lake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    /// Rises by one with each change. 0 means that nothing was ever stored.
    pub version: u64,
    /// The options of each `CREATE CATALOG`.
    pub catalogs: BTreeMap<String, Options>,
    pub connections: BTreeMap<String, Connection>,
    pub sources: BTreeMap<String, SourceTable>,
    /// A table declared with no connector is a sink under its qualified name.
    pub sinks: BTreeMap<String, Sink>,
    pub pipelines: BTreeMap<String, Pipeline>,
    /// By the text of their [`TableRef`].
    pub views: BTreeMap<String, View>,
    /// By the text of their [`TableRef`]. Assertions are among them.
    pub materialized_views: BTreeMap<String, MaterializedView>,
    /// By `pipeline.table`.
    pub overrides: BTreeMap<String, Override>,
    pub functions: BTreeMap<String, Function>,
    /// The last reset of each dropped pipeline. A new one of that name goes on from it, since
    /// the table still holds the positions of the earlier generations.
    pub dropped_resets: BTreeMap<String, Reset>,
    /// Oldest first.
    pub vacancies: Vec<Vacancy>,
}

impl Stored for Definitions {
    const NAME: &'static str = "set of definitions";
    const FORMAT: u32 = Kind::Definitions.format();

    fn migrated(self, format: u32) -> Self {
        if format == 1 { self.with_partition_renamed() } else { self }
    }
}

impl Definitions {
    pub fn pipeline(&self, name: &str) -> Result<&Pipeline> {
        find(&self.pipelines, "pipeline", name)
    }

    pub fn source(&self, name: &str) -> Result<&SourceTable> {
        find(&self.sources, "source", name)
    }

    pub fn sink(&self, name: &str) -> Result<&Sink> {
        find(&self.sinks, "sink", name)
    }

    pub fn connection(&self, name: &str) -> Result<&Connection> {
        find(&self.connections, "connection", name)
    }

    /// `sql` with each call of a defined function written out.
    pub fn expanded(&self, sql: &str) -> Result<String> {
        crate::syntax::expand(sql, &self.functions)
    }

    pub fn view(&self, table: &TableRef) -> Option<&View> {
        self.views.get(&table.to_string())
    }

    pub fn materialized_view(&self, table: &TableRef) -> Option<&MaterializedView> {
        self.materialized_views.get(&table.to_string())
    }

    /// Finds a materialized view by a name as a user types it. A bare name will do if only one
    /// namespace has it.
    pub fn find_materialized_view(&self, name: &str) -> Result<&MaterializedView> {
        let table = self.resolve_text(&Scope::default(), name)?;
        let namesakes: Vec<_> =
            self.materialized_views.values().filter(|view| view.table.name.name == name).collect();
        match (self.materialized_view(&table), namesakes.as_slice()) {
            (Some(view), _) | (None, &[view]) => Ok(view),
            _ => find(&self.materialized_views, "materialized view", name),
        }
    }
}

pub(crate) fn find<'a, T>(all: &'a BTreeMap<String, T>, kind: &str, name: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        let hint = did_you_mean(name, all.keys());
        Error::not_found(format_args!("there is no {kind} named '{name}'.{hint}"))
    })
}
