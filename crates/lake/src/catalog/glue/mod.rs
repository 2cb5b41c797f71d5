//! Pointers in AWS Glue. A swap reads the table, and updates it on condition of its `VersionId`.

mod athena;

use async_trait::async_trait;
use frazil_base::aws::{AwsClient, AwsError, AwsSettings, Service};
use frazil_base::{Error, Result};
use serde_json::{Value, json};

use super::{CatalogConfig, Pointer, PointerStore, Pointers, PublishedView, TableName, name_taken};

const MISSING: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";
const CHANGED: &str = "ConcurrentModificationException";

pub(super) struct GluePointers {
    aws: AwsClient,
    /// Another account's id, where the catalog is not the caller's own.
    catalog_id: Option<String>,
}

impl GluePointers {
    pub fn new(config: &CatalogConfig) -> Self {
        let option = |name| config.option(name).map(str::to_owned);
        let keys = config.s3_settings().aws.keys;
        let aws =
            AwsClient::new(AwsSettings { region: option("region"), endpoint: option("uri"), keys });
        Self { aws, catalog_id: option("glue.id") }
    }

    /// `None` if Glue answers with one of the `expected` error codes.
    async fn call(
        &self,
        operation: &str,
        mut input: Value,
        expected: &[&str],
    ) -> Result<Option<Value>> {
        if let Some(id) = &self.catalog_id {
            input["CatalogId"] = id.as_str().into();
        }
        match self.aws.call(Service::GLUE, operation, &input).await {
            Ok(output) => Ok(Some(output)),
            Err(AwsError { code, .. }) if expected.contains(&code.as_str()) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn list(&self, operation: &str, mut input: Value, member: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        while let Some(page) = self.call(operation, input.clone(), &[MISSING]).await? {
            items.extend(page[member].as_array().into_iter().flatten().cloned());
            let Some(token) = page["NextToken"].as_str().filter(|token| !token.is_empty()) else {
                break;
            };
            input["NextToken"] = token.into();
        }
        Ok(items)
    }

    /// Whatever has the name: an Iceberg table, another kind of table, or a view.
    async fn entry(&self, name: &TableName) -> Result<Option<Value>> {
        let output = self.call("GetTable", identify(name), &[MISSING]).await?;
        Ok(output.map(|output| output["Table"].clone()))
    }

    async fn create(&self, name: &TableName, table: Value) -> Result<bool> {
        let input = json!({"DatabaseName": name.namespace, "TableInput": table});
        Ok(self.call("CreateTable", input, &[EXISTS, CHANGED]).await?.is_some())
    }

    /// Returns `false` if the entry is no longer `old`.
    async fn update(&self, name: &TableName, old: &Value, table: Value) -> Result<bool> {
        let version = old["VersionId"].as_str().ok_or_else(|| {
            Error::invalid(format_args!(
                "this Glue gives {name} no VersionId, so a commit could overwrite another"
            ))
        })?;
        // Archived versions count against a quota that a day of commits can fill.
        let input = json!({"DatabaseName": name.namespace, "TableInput": table, "VersionId": version, "SkipArchive": true});
        Ok(self.call("UpdateTable", input, &[CHANGED, MISSING]).await?.is_some())
    }

    async fn delete_if(&self, name: &TableName, is_meant: fn(&Value) -> bool) -> Result<()> {
        if self.entry(name).await?.as_ref().is_some_and(is_meant) {
            self.call("DeleteTable", identify(name), &[MISSING]).await?;
        }
        Ok(())
    }
}

fn identify(name: &TableName) -> Value {
    json!({"DatabaseName": name.namespace, "Name": name.name})
}

fn metadata_location(entry: &Value) -> Option<&str> {
    let parameters = &entry["Parameters"];
    let is_iceberg = parameters["table_type"].as_str()?.eq_ignore_ascii_case("iceberg");
    parameters["metadata_location"].as_str().filter(|_| is_iceberg)
}

fn is_view(entry: &Value) -> bool {
    entry["Parameters"]["presto_view"] == "true"
}

#[async_trait]
impl PointerStore for GluePointers {
    async fn get(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.entry(name).await?.as_ref().and_then(metadata_location).map(str::to_owned))
    }

    async fn insert(&self, name: &TableName, to: Pointer<'_>) -> Result<bool> {
        self.create(name, athena::table_input(name, to, &Value::Null)).await
    }

    async fn swap(&self, name: &TableName, from: &str, to: Pointer<'_>) -> Result<bool> {
        // Read afresh: versions start again when a table is recreated, so an old one proves nothing.
        match self.entry(name).await? {
            Some(old) if metadata_location(&old) == Some(from) => {
                self.update(name, &old, athena::table_input(name, to, &old)).await
            }
            _ => Ok(false),
        }
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.delete_if(name, |entry| metadata_location(entry).is_some()).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        // Look first, so that a role needs no right to create a database that exists.
        if self.call("GetDatabase", json!({"Name": namespace}), &[MISSING]).await?.is_none() {
            self.call("CreateDatabase", json!({"DatabaseInput": {"Name": namespace}}), &[EXISTS])
                .await?;
        }
        Ok(())
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        let databases = self.list("GetDatabases", json!({}), "DatabaseList").await?;
        Ok(databases
            .iter()
            .filter_map(|database| database["Name"].as_str())
            .map(str::to_owned)
            .collect())
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        Ok(self.list_pointers(namespace).await?.unwrap_or_default().into_keys().collect())
    }

    async fn list_pointers(&self, namespace: &str) -> Result<Option<Pointers>> {
        let entries =
            self.list("GetTables", json!({"DatabaseName": namespace}), "TableList").await?;
        let pointer = |entry: &Value| {
            let name = TableName::new(namespace, entry["Name"].as_str()?);
            Some((name, metadata_location(entry)?.to_owned()))
        };
        Ok(Some(entries.iter().filter_map(pointer).collect()))
    }

    async fn publish_view(&self, name: &TableName, view: &PublishedView) -> Result<bool> {
        let Some((_, sql)) = view.sql.iter().find(|(dialect, _)| dialect == "trino") else {
            return Ok(false);
        };
        let wanted = athena::view_input(name, &view.schema, sql);
        for _ in 0..super::VIEW_ATTEMPTS {
            let published = match self.entry(name).await? {
                Some(old) if !is_view(&old) => return Err(name_taken(name)),
                Some(old) if old["ViewOriginalText"] == wanted["ViewOriginalText"] => true,
                Some(old) => self.update(name, &old, wanted.clone()).await?,
                None => {
                    self.create_namespace(&name.namespace).await?;
                    self.create(name, wanted.clone()).await?
                }
            };
            if published {
                return Ok(true);
            }
        }
        Err(super::view_contended(name))
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.delete_if(name, is_view).await
    }
}
