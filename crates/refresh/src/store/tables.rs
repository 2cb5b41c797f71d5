//! Creates and drops the table of a view and its helper tables. It touches no table of another kind.

use frazil_base::{Error, Result};
use frazil_definitions::{Layout, MaterializedView, TableRef};
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::schema::from_arrow;
use frazil_lake::{Lake, Table, TableKind};

use crate::plan::{Stage, Work, helper_name};
use crate::stage::{LastRefresh, reader_name};

/// On a helper table: the name of its view.
const OWNER: &str = "frazil.view";
/// The partitioning and sort order that the table was created with.
const LAYOUT: &str = "frazil.view.layout";
/// On a history, with its changelog's UUID: the id of the schema that it has followed.
const FOLLOWED_SCHEMA: &str = "frazil.view.schema.";

pub(crate) struct ViewTables<'a> {
    pub lake: Lake,
    pub view: &'a MaterializedView,
    pub definitions_version: u64,
}

impl ViewTables<'_> {
    fn kind(&self, name: &TableRef) -> TableKind {
        if *name == self.view.table { TableKind::View } else { TableKind::ViewState }
    }

    pub async fn existing(&self, name: &TableRef) -> Result<Option<Table>> {
        match self.lake.table(&name.name).await? {
            Some(table) if table.kind() != self.kind(name) => Err(Error::invalid(format_args!(
                "table {name} exists and does not belong to a materialized view. \
                 Give the view another name."
            ))),
            table => Ok(table),
        }
    }

    /// Leaves the rows of an earlier definition for the next refresh to replace.
    pub async fn prepare(&self, stage: &Stage) -> Result<()> {
        let wanted = self.new_table(stage)?;
        let Some(table) = self.existing(&stage.target).await? else {
            return self.lake.create_table(&stage.target.name, wanted).await.map(drop);
        };
        table.set_properties(self.view.layout.wanted_properties()).await.map(drop)
    }

    /// The stage's table, with the stage's columns. New ones take effect with the next commit. Only
    /// for another partitioning or sort order is the table dropped and made again.
    pub async fn ready_for(&self, stage: &Stage) -> Result<Table> {
        let wanted = self.new_table(stage)?;
        if let Some(table) = self.existing_or_moved(stage).await? {
            self.check_is_newest(&table).await?;
            let has_layout =
                table.property(LAYOUT) == wanted.properties.get(LAYOUT).map(String::as_str);
            if has_layout && let Some(table) = with_columns(&table, stage).await? {
                return Ok(table);
            }
            self.drop_table(&table).await?;
        }
        self.lake.create_table(&stage.target.name, wanted).await
    }

    /// A history cannot be computed again, so one that lies beside its view is moved.
    async fn existing_or_moved(&self, stage: &Stage) -> Result<Option<Table>> {
        let (table, name) = (self.existing(&stage.target).await?, &stage.target.name);
        if table.is_some() || !matches!(stage.work, Work::History(_)) {
            return Ok(table);
        }
        let beside = TableName::new(&self.view.table.name.namespace, &name.name);
        let is_another = self.lake.table(&beside).await?.is_some_and(|it| !self.is_helper(&it));
        if is_another || !self.lake.rename_table(&beside, name).await? {
            return self.existing(&stage.target).await;
        }
        let moved = self.lake.existing_table(name).await?;
        self.release_inputs(&moved, &beside).await.map(|()| Some(moved))
    }

    fn is_helper(&self, table: &Table) -> bool {
        table.kind() == TableKind::ViewState
            && table.property(OWNER) == Some(&self.view.table.name.name)
    }

    /// Gives the view's table and its histories the names that they have under `to`. The other helper
    /// tables are computed again. It may be killed, and repeated.
    pub async fn rename(&self, to: &TableRef) -> Result<()> {
        let prefix = format!("{}__", self.view.table.name.name);
        let first = helper_name(to, "history_").name;
        let is_history =
            |it: &TableName| it.namespace == first.namespace && it.name.starts_with(&first.name);
        for (old, new) in
            self.lake.unfinished_renames().await?.iter().filter(|it| is_history(&it.1))
        {
            self.lake.rename_table(old, new).await?;
        }
        for helper in self.helpers(&[]).await? {
            let part = helper.name().name.strip_prefix(&prefix).unwrap_or_default();
            if part.starts_with("history_") {
                self.lake.rename_table(helper.name(), &helper_name(to, part).name).await?;
                self.release_inputs(&helper, helper.name()).await?;
            }
        }
        self.lake.rename_table(&self.view.table.name, &to.name).await?;
        for name in self.lake.catalog().list_tables(&first.namespace).await? {
            if is_history(&name) {
                let owner = [(OWNER.to_owned(), Some(to.name.name.clone()))];
                self.lake.existing_table(&name).await?.set_properties(owner.into()).await?;
            }
        }
        Ok(())
    }

    /// A run that began before the view was replaced must not undo the replacement.
    async fn check_is_newest(&self, table: &Table) -> Result<()> {
        let refreshed_with = LastRefresh::of(table)?.map_or(0, |last| last.definitions_version);
        if refreshed_with <= self.definitions_version {
            return Ok(());
        }
        let stored = frazil_definitions::Definitions::load(&self.lake).await?;
        match stored.version > self.definitions_version {
            true => Err(Error::unavailable(
                "the definitions changed meanwhile. The next run uses the new ones.",
            )),
            false => Ok(()),
        }
    }

    fn new_table(&self, stage: &Stage) -> Result<NewTable> {
        let kind = self.kind(&stage.target);
        let plain = Layout { settings: self.view.layout.settings.clone(), ..Layout::default() };
        let layout = if kind == TableKind::View { &self.view.layout } else { &plain };
        let schema = from_arrow(&stage.columns)?;
        let mut properties = layout.properties();
        properties.extend([kind.property()]);
        if kind == TableKind::ViewState {
            properties.insert(OWNER.to_owned(), self.view.table.name.name.clone());
        }
        if !layout.partitioning.is_empty() || !layout.sort_order.is_empty() {
            let partitioning = layout.partitioning.iter().map(ToString::to_string);
            let direction = |descending| if descending { "desc" } else { "asc" };
            let order = layout
                .sort_order
                .iter()
                .map(|it| format!("{} {}", it.column, direction(it.descending)));
            properties.insert(
                LAYOUT.to_owned(),
                partitioning.chain(order).collect::<Vec<_>>().join(", "),
            );
        }
        let (partition_spec, sort_order) =
            (layout.partition_spec(&schema)?, layout.iceberg_sort_order(&schema)?);
        Ok(NewTable { schema, partition_spec, sort_order, properties })
    }

    pub async fn drop_unused_helpers(&self, in_use: &[Stage]) -> Result<()> {
        for table in self.helpers(in_use).await? {
            self.drop_table(&table).await?;
        }
        Ok(())
    }

    /// But for those of `in_use`.
    pub async fn helpers(&self, in_use: &[Stage]) -> Result<Vec<Table>> {
        let (view, mut helpers) = (&self.view.table, Vec::new());
        let prefix = format!("{}__", view.name.name);
        let mut names = self.lake.catalog().list_tables(&view.name.namespace).await?;
        names.extend(
            self.lake
                .catalog()
                .list_tables(&TableName::helper_namespace(&view.name.namespace))
                .await?,
        );
        for name in names {
            if name.name.starts_with(&prefix)
                && !in_use.iter().any(|stage| stage.target.name == name)
                && let Some(table) = self.lake.table(&name).await?
                && self.is_helper(&table)
            {
                helpers.push(table);
            }
        }
        Ok(helpers)
    }

    pub async fn drop_all(&self) -> Result<()> {
        self.drop_unused_helpers(&[]).await?;
        match self.lake.table(&self.view.table.name).await? {
            Some(table) if table.kind() == TableKind::View => self.drop_table(&table).await,
            _ => Ok(()),
        }
    }

    async fn drop_table(&self, table: &Table) -> Result<()> {
        self.release_inputs(table, table.name()).await?;
        self.lake.drop_table(table.name(), None).await
    }

    async fn release_inputs(&self, table: &Table, held_as: &TableName) -> Result<()> {
        let name = TableRef { name: held_as.clone(), ..self.view.table.clone() };
        for input in table.position().inputs.values().filter_map(|cursor| cursor.table) {
            self.lake.release(input, &reader_name(&name)).await?;
        }
        Ok(())
    }
}

async fn with_columns(table: &Table, stage: &Stage) -> Result<Option<Table>> {
    let Work::History(versions) = &stage.work else {
        return table.stage_columns(&stage.columns).await;
    };
    // A history cannot be computed again, so it follows its changelog and keeps its rows.
    let mut alteration = versions.rows.changelog.alteration_for_copy(stage.columns.clone());
    // Plans find its columns by their places.
    alteration.reorders = true;
    let names = table.arrow_schema().fields().iter().map(|field| field.name());
    alteration.dropped = names.filter(|name| stage.columns.find(name).is_none()).cloned().collect();
    let (id, schema) =
        (versions.rows.changelog.uuid(), versions.rows.changelog.schema().schema_id());
    let property = format!("{FOLLOWED_SCHEMA}{id}");
    alteration.properties.insert(property.clone(), Some(schema.to_string()));
    let wanted = |table: &Table| match table.setting(&property) > Some(schema) {
        true => Err(Error::unavailable(
            "a table's columns changed meanwhile. The next run uses the new ones.",
        )),
        false => Ok(alteration.clone()),
    };
    match table.as_altered(&wanted(table)?) {
        Ok(_) => table.alter(wanted).await.map(Some),
        Err(_) => Ok(None),
    }
}
