//! Tables that one statement fills, from a query or a file. Their rows are replaced in one commit.

use arrow::datatypes::Fields;
use frazil_base::{Error, Result};
use frazil_definitions::Layout;
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::schema::from_arrow;
use frazil_lake::{BatchStream, Lake, Rewriting, Table, TableKind};
use futures::StreamExt;

use crate::plan::build::stored_columns;
use crate::store::Edit;
use crate::store::rows::renamed;

/// Stands for what the rows were made from.
const STAMP: &str = "frazil.contents";

pub struct Filling<'a> {
    pub lake: &'a Lake,
    pub name: &'a TableName,
    pub layout: &'a Layout,
    pub stamp: String,
}

impl Filling<'_> {
    async fn existing(&self) -> Result<Option<Table>> {
        match self.lake.table(self.name).await? {
            Some(table) if table.kind() != TableKind::Static => Err(Error::invalid(format_args!(
                "table {} exists, and was not made from a query or a file. Drop it, or choose another name.",
                self.name
            ))),
            table => Ok(table),
        }
    }

    pub async fn is_done(&self) -> Result<bool> {
        Ok(self.existing().await?.is_some_and(|it| it.property(STAMP) == Some(&self.stamp)))
    }

    /// Returns how many rows it has then.
    pub async fn fill(&self, columns: &Fields, rows: BatchStream) -> Result<u64> {
        let columns = stored_columns(columns.iter().map(|it| (**it).clone()))?;
        let (schema, mut properties) = (from_arrow(&columns)?, self.layout.properties());
        properties.extend([TableKind::Static.property()]);
        let partition_spec = self.layout.partition_spec(&schema)?;
        let sort_order = self.layout.iceberg_sort_order(&schema)?;
        let table = match self.existing().await? {
            Some(table) => table.set_properties(self.layout.wanted_properties()).await?,
            None => {
                let new = NewTable {
                    schema,
                    partition_spec: partition_spec.clone(),
                    sort_order,
                    properties,
                };
                self.lake.create_table(self.name, new).await?
            }
        };
        let parts = table.metadata().default_partition_spec().fields().iter().map(|it| &it.name);
        let is_alike = parts.eq(partition_spec.fields().iter().map(|it| &it.name));
        let table = table.stage_columns(&columns).await?.filter(|_| is_alike).ok_or_else(|| {
            Error::invalid(format_args!(
                "table {} is partitioned in another way. Drop it first.",
                self.name
            ))
        })?;
        let names = Vec::from_iter(columns.iter().map(|it| it.name().clone()));
        let mut edit =
            Edit::replacing_all(&table, rows.map(move |it| renamed(&it?, &names)).boxed()).await?;
        edit.rewrite.properties.insert(STAMP.to_owned(), Some(self.stamp.clone()));
        let before = table.position().state.get(STAMP).cloned();
        let own = table.env().uuid().to_string();
        let advance = |now: &mut frazil_lake::Position| {
            now.state.insert(STAMP.to_owned(), own.clone()) == before
        };
        match table.rewrite(&edit.rewrite, advance).await? {
            Rewriting::Committed(_) => Ok(edit.added),
            Rewriting::Superseded(_) => Err(Error::unavailable(format_args!(
                "another run changed {} meanwhile. Run the statement again.",
                self.name
            ))),
        }
    }
}
