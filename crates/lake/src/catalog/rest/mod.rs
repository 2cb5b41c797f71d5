//! An Iceberg REST catalog. The server checks a commit's requirements and writes the metadata.

mod auth;
mod client;
mod loading;
mod vended;

use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::http::{NoResponse, Response};
use frazil_base::{Env, Result};

use iceberg::{TableRequirement, TableUpdate};
use reqwest::Method;

use serde_json::{Value, json};

use super::{
    Capabilities, Catalog, CatalogConfig, CommitOutcome, LoadedTable, NewTable, PublishedView,
    TableName, instead_of_folder, metadata, name_taken, sorted, view,
};
use crate::storage::Storage;
use client::{RestClient, accept, decode, refusal};
use loading::{LoadResponse, load};
use vended::TableStorages;

/// The ways in which servers say that they have no such route.
const UNSUPPORTED: [u16; 4] = [404, 405, 406, 501];

pub(super) struct RestCatalog {
    client: Arc<RestClient>,
    storages: TableStorages,
    is_s3_tables: bool,
}

impl RestCatalog {
    pub fn new(config: &CatalogConfig, storage: Arc<dyn Storage>, env: Env) -> Result<Self> {
        let client = Arc::new(RestClient::new(config, env)?);
        let through_glue =
            config.option("warehouse").is_some_and(|name| name.contains("s3tablescatalog/"));
        let is_s3_tables = through_glue || client.auth.aws_service() == Some("s3tables");
        Ok(Self {
            storages: TableStorages::new(client.clone(), config, storage),
            client,
            is_s3_tables,
        })
    }

    /// Some catalogs give a table the folder of its name, whatever lies there. `None` leaves the
    /// choice to the catalog, also where that folder cannot be seen.
    async fn own_location(&self, name: &TableName) -> Option<String> {
        let url = self.client.service().await.ok()?.namespace(&name.namespace, &[]);
        let namespace = self.client.get::<Value>(url).await.ok()??;
        let root = namespace["properties"]["location"].as_str()?.trim_end_matches('/');
        let usual = format!("{root}/{}", name.name);
        instead_of_folder(&usual, &*self.storages.plain, &self.client.env).await.ok()?
    }

    async fn send_commit(&self, name: &TableName, body: &Value) -> Result<Response, NoResponse> {
        let url = self.client.service().await.and_then(|service| service.entry("tables", name));
        let url = url.map_err(|error| NoResponse { error, was_sent: false })?;
        self.client.exchange(Method::POST, url, Some(body)).await
    }
}

/// Only a refusal that the catalog itself gave proves that a commit did not land.
fn judge(base: &LoadedTable, answer: Result<Response, NoResponse>) -> CommitOutcome {
    let response = match answer {
        Ok(response) => response,
        Err(NoResponse { error, was_sent: true }) => return CommitOutcome::Unknown(error),
        Err(NoResponse { error, was_sent: false }) => return CommitOutcome::Rejected(error),
    };
    match response.status.as_u16() {
        // A 404 means that the table was dropped, which the reload will show.
        404 | 409 => CommitOutcome::Conflict,
        400..=407 | 410..=498 => CommitOutcome::Rejected(refusal(&response)),
        _ => match decode::<LoadResponse>(&response) {
            Ok(loaded) => {
                CommitOutcome::Committed(loaded.into_table(&base.name, base.storage.clone()))
            }
            Err(error) => CommitOutcome::Unknown(error),
        },
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load_table(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        let Some(response) = load(&self.client, name).await? else { return Ok(None) };
        let storage = self.storages.for_table(name, &response).await?;
        Ok(Some(response.into_table(name, storage)))
    }

    async fn create_table(&self, name: &TableName, table: NewTable) -> Result<LoadedTable> {
        if let Some(existing) = self.load_table(name).await? {
            return Ok(existing);
        }
        // Building it here first checks it, and numbers its fields as servers expect.
        let draft = metadata::first_version(table, String::new(), &self.client.env)?;
        let mut properties = json!(draft.properties());
        properties["format-version"] = (draft.format_version() as u8).to_string().into();
        let body = json!({
            "name": name.name,
            "schema": draft.current_schema(),
            "partition-spec": draft.default_partition_spec(),
            "write-order": draft.default_sort_order(),
            "stage-create": false,
            "properties": properties,
        });
        self.create_namespace(&name.namespace).await?;
        let url = self.client.service().await?.namespace(&name.namespace, &["tables"]);
        let location = self.own_location(name).await;
        let mut placed = body.clone();
        if let Some(location) = &location {
            placed["location"] = json!(location);
        }
        let mut created = self.client.request(Method::POST, url.clone(), Some(&placed)).await;
        // A catalog may insist on choosing.
        let is_refusal = |it: &Response| matches!(it.status.as_u16(), 400 | 403 | 422 | 501);
        if location.is_some() && created.as_ref().is_ok_and(is_refusal) {
            created = self.client.request(Method::POST, url, Some(&body)).await;
        }
        // Whoever made the table, and whether or not the answer arrived, it is the one to use.
        match self.load_table(name).await? {
            Some(table) => Ok(table),
            None => accept(&created?, &[409]).and(Err(name_taken(name))),
        }
    }

    async fn commit(
        &self,
        base: &LoadedTable,
        requirements: Vec<TableRequirement>,
        mut updates: Vec<TableUpdate>,
    ) -> CommitOutcome {
        if let Err(error) = metadata::keep_time_rising(&base.metadata, &mut updates) {
            return CommitOutcome::Rejected(error);
        }
        let TableName { namespace, name } = &base.name;
        let identifier =
            json!({"namespace": namespace.split('.').collect::<Vec<_>>(), "name": name});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        judge(base, self.send_commit(&base.name, &body).await)
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let mut url = self.client.service().await?.entry("tables", name)?;
        url.query_pairs_mut().append_pair("purgeRequested", &self.is_s3_tables.to_string());
        accept(&self.client.request(Method::DELETE, url, None).await?, &[404])
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.create_namespace(&to.namespace).await?;
        let identifier = |it: &TableName| json!({"namespace": Vec::from_iter(it.namespace.split('.')), "name": it.name});
        let body = json!({"source": identifier(from), "destination": identifier(to)});
        let url = self.client.service().await?.renames();
        accept(&self.client.request(Method::POST, url, Some(&body)).await?, &[]).map(|()| true)
    }

    /// The protocol can add a table, and cannot move one.
    async fn point(&self, name: &TableName, from: Option<&str>, to: &str) -> Result<bool> {
        if from.is_some() {
            return Err(super::cannot_point(to));
        }
        self.create_namespace(&name.namespace).await?;
        let url = self.client.service().await?.namespace(&name.namespace, &["register"]);
        let body = json!({"name": name.name, "metadata-location": to});
        let response = self.client.request(Method::POST, url, Some(&body)).await?;
        if UNSUPPORTED.contains(&response.status.as_u16()) {
            return Err(super::cannot_point(to));
        }
        accept(&response, &[409]).map(|()| response.status.is_success())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let service = self.client.service().await?;
        // Look first, so that a role needs no right to create a namespace that exists.
        if self.client.get::<Value>(service.namespace(namespace, &[])).await?.is_some() {
            return Ok(());
        }
        let body = json!({"namespace": namespace.split('.').collect::<Vec<_>>(), "properties": {}});
        accept(&self.client.request(Method::POST, service.namespaces(), Some(&body)).await?, &[409])
    }

    async fn list_namespaces(&self) -> Result<Vec<String>> {
        let namespaces =
            self.client.list(self.client.service().await?.namespaces(), "namespaces").await?;
        let dotted = |levels: &Value| {
            Some(levels.as_array()?.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("."))
        };
        Ok(sorted(namespaces.iter().filter_map(dotted).collect()))
    }

    async fn list_tables(&self, namespace: &str) -> Result<Vec<TableName>> {
        let url = self.client.service().await?.namespace(namespace, &["tables"]);
        let tables = self.client.list(url, "identifiers").await?;
        Ok(sorted(
            tables
                .iter()
                .filter_map(|table| Some(TableName::new(namespace, table["name"].as_str()?)))
                .collect(),
        ))
    }

    async fn publish_view(&self, name: &TableName, published: &PublishedView) -> Result<bool> {
        let service = self.client.service().await?;
        if !service.may_have_views {
            return Ok(false);
        }
        for _ in 0..super::VIEW_ATTEMPTS {
            let wanted = view::Definition::new(name, published, &self.client.env)?;
            let url = service.entry("views", name)?;
            let found = self.client.request(Method::GET, url.clone(), None).await?;
            accept(&found, &UNSUPPORTED)?;
            let (url, body) = match found.json().get("metadata") {
                Some(old) if wanted.is_current_in(old) => return Ok(true),
                Some(old) => (url, wanted.into_replacement(old)),
                None if self.load_table(name).await?.is_some() => return Err(name_taken(name)),
                None => {
                    self.create_namespace(&name.namespace).await?;
                    let view::Definition { schema, version } = wanted;
                    let body = json!({"name": name.name, "schema": schema, "view-version": version, "properties": {}});
                    (service.namespace(&name.namespace, &["views"]), body)
                }
            };
            let response = self.client.request(Method::POST, url, Some(&body)).await?;
            if response.status != 409 {
                return accept(&response, &UNSUPPORTED).map(|()| response.status.is_success());
            }
        }
        Err(super::view_contended(name))
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        let service = self.client.service().await?;
        if !service.may_have_views {
            return Ok(());
        }
        accept(
            &self.client.request(Method::DELETE, service.entry("views", name)?, None).await?,
            &UNSUPPORTED,
        )
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { maintains_tables: self.is_s3_tables }
    }
}
