//! What is remembered of a pipeline that no longer runs where it did, for one that takes its place.

use frazil_base::{Context, Result};
use frazil_lake::DroppedTable;
use serde::{Deserialize, Serialize};

use super::{Reset, Sink, TableRef, Topics};

/// It goes when its table is dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vacancy {
    pub pipeline: String,
    pub position_name: String,
    pub route: Route,
    /// With the source's name left out.
    pub query: String,
    pub reset: Option<Reset>,
    pub started_ms: Option<i64>,
}

/// What the definitions forget with a table, and get back with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remains {
    pub sink: Option<Sink>,
    pub vacancies: Vec<Vacancy>,
}

impl Remains {
    pub fn of(table: &DroppedTable) -> Result<Self> {
        let remains = table.definitions.as_ref().map(Self::deserialize).transpose();
        Ok(remains.or_internal("a dropped table's definitions")?.unwrap_or_default())
    }
}

/// From where to where a pipeline takes records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub servers: Option<String>,
    pub(crate) input: Input,
    /// For a topic pattern, the template of the tables' names.
    pub table: TableRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Input {
    Topics(Topics),
    Table(TableRef),
    /// Its slot tells whether it is the same one.
    Database,
}

impl Route {
    /// Whether both may take one record to one table, if their servers are of one cluster.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        use Topics::{One, Pattern};
        let covers = |pattern: &Topics, template: &TableRef, topic: &String, table: &TableRef| {
            !pattern.select([topic]).is_empty()
                && may_be_one(&pattern.table_of(topic, template), table)
        };
        match (&self.input, &other.input) {
            (Input::Topics(pattern @ Pattern(_)), Input::Topics(One(topic))) => {
                covers(pattern, &self.table, topic, &other.table)
            }
            (Input::Topics(One(_)), Input::Topics(Pattern(_))) => other.overlaps(self),
            (Input::Topics(Pattern(_)), Input::Topics(Pattern(_))) => {
                may_be_one(&self.table, &other.table)
            }
            (Input::Table(one), Input::Table(another)) => {
                may_be_one(one, another) && may_be_one(&self.table, &other.table)
            }
            (one, another) => one == another && may_be_one(&self.table, &other.table),
        }
    }

    pub(crate) fn may_share_table(&self, other: &Self) -> bool {
        // A slot goes by the name of its position too.
        let has_slots = [&self.input, &other.input] == [&Input::Database; 2];
        has_slots || may_be_one(&self.table, &other.table) || self.overlaps(other)
    }
}

/// A catalog may have several names, such as that of each sink which spells it out.
fn may_be_one(one: &TableRef, other: &TableRef) -> bool {
    one.name == other.name && one.catalog.is_some() == other.catalog.is_some()
}
