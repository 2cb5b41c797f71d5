//! Where consumers keep their places: in `_frazil/consumers/{namespace}/{table}/`.
//!
//! Tables of one name in several catalogs share that folder, and one catalog may have several names.
//! So a record belongs to the table that its place is in, and only failing that to its catalog.

use std::collections::BTreeMap;

use frazil_base::Result;
use frazil_base::stored::Stored;
use frazil_lake::catalog::TableName;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::storage::path_segment;
use frazil_lake::{Cursor, Kind, Lake, TableKind};
use serde::{Deserialize, Serialize};

use crate::StreamPosition;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub name: String,
    /// Empty for the default catalog. A record that does not say may be of any.
    pub catalog: Option<String>,
    pub retract: bool,
    pub place: StreamPosition,
    /// The end of a step that has begun, and must end there when it is repeated.
    pub begun: Option<Cursor>,
    pub updated_ms: i64,
}

impl Stored for Record {
    const NAME: &'static str = "consumer";
    const FORMAT: u32 = Kind::Consumer.format();
}

pub(crate) fn catalog_of(lake: &Lake) -> String {
    lake.catalog_name().unwrap_or_default().to_owned()
}

/// The table's consumers by name, each with the URI of its record.
pub(crate) async fn of_table(
    lake: &Lake,
    name: &TableName,
) -> Result<BTreeMap<String, (String, Record)>> {
    let mut read = Vec::from_iter(lake.table(name).await?);
    if read.iter().any(|table| table.kind() == TableKind::Keyed) {
        read.extend(lake.table(&name.with_suffix(CHANGELOG_SUFFIX)).await?);
    }
    let mut own = BTreeMap::new();
    for object in lake.storage().list(&folder(lake, name)).await? {
        let Some(record) = lake.load::<Record>(&object.uri).await? else { continue };
        let cursor = match &record.place {
            StreamPosition::After(cursor) => Some(cursor),
            StreamPosition::Snapshot => record.begun.as_ref(),
        };
        if read.iter().any(|table| cursor.is_some_and(|it| it.table == Some(table.uuid()))) {
            own.insert(record.name.clone(), (object.uri, record));
        } else if record.catalog.as_ref().is_none_or(|catalog| *catalog == catalog_of(lake)) {
            own.entry(record.name.clone()).or_insert((object.uri, record));
        }
    }
    Ok(own)
}

pub(crate) fn new_uri(lake: &Lake, table: &TableName, name: &str) -> String {
    let catalog = lake.catalog_name().map(path_segment).unwrap_or_default();
    format!("{}{}@{catalog}.json", folder(lake, table), path_segment(name))
}

fn folder(lake: &Lake, table: &TableName) -> String {
    lake.path(Kind::Consumer, format_args!("{}/", table.path()))
}

/// A keyed table and its changelog may each have a consumer of one name, and both hold the changelog.
pub(crate) fn hold(table: &TableName, name: &str) -> String {
    format!("consumer {name} of {table}")
}

pub(crate) fn end_hold(name: &str) -> String {
    format!("end of the step of consumer {name}")
}
