//! The storage for each table, with the settings and credentials that its catalog hands out.
//!
//! Options that the user gave win over the catalog's, which often names hosts as it sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use frazil_base::aws::AwsKeys;
use frazil_base::{Error, Result};
use parking_lot::Mutex;

use super::client::RestClient;
use super::loading::{LoadResponse, load};
use crate::catalog::config::s3_settings;
use crate::catalog::{CatalogConfig, TableName};
use crate::storage::{CredentialSource, S3Settings, S3Storage, Storage, local_path};

const RENEW_BEFORE_EXPIRY_MS: i64 = 60_000;
/// The shortest session that AWS issues. Assumed when the catalog states no expiry.
const SHORTEST_LIFETIME_MS: i64 = 900_000;

pub(super) struct TableStorages {
    client: Arc<RestClient>,
    user_options: BTreeMap<String, String>,
    /// For tables about which the catalog says nothing.
    pub plain: Arc<dyn Storage>,
    is_confined: bool,
    by_table: Mutex<BTreeMap<TableName, Access>>,
}

/// Kept between loads, so that connections are too.
struct Access {
    settings: S3Settings,
    credentials: Option<Arc<Vended>>,
    storage: Arc<dyn Storage>,
}

struct Vended {
    client: Arc<RestClient>,
    table: TableName,
    latest: Mutex<Grant>,
}

#[derive(Clone)]
struct Grant {
    keys: AwsKeys,
    expires_at_ms: i64,
}

impl TableStorages {
    pub fn new(client: Arc<RestClient>, config: &CatalogConfig, plain: Arc<dyn Storage>) -> Self {
        let (user_options, is_confined) = (config.options().clone(), config.is_confined());
        Self { client, user_options, plain, is_confined, by_table: Mutex::default() }
    }

    pub async fn for_table(
        &self,
        name: &TableName,
        response: &LoadResponse,
    ) -> Result<Arc<dyn Storage>> {
        let mut properties = properties(&self.client, response).await?;
        let own = s3_settings(&self.user_options);
        let grant =
            Grant::within(&properties, self.client.env.now_ms()).filter(|_| own.aws.keys.is_none());
        properties.extend(self.user_options.clone());
        let mut settings = s3_settings(&properties);
        settings.aws.keys = own.aws.keys.clone();
        // Without keys of the catalog's own, requests are signed with this process's.
        if self.is_confined && grant.is_none() && own.aws.keys.is_none() {
            return Ok(self.plain.clone());
        }
        if local_path(response.metadata.location()).is_some()
            || (settings == own && grant.is_none())
        {
            return Ok(self.plain.clone());
        }

        let mut by_table = self.by_table.lock();
        let fits = |access: &&Access| {
            access.settings == settings && access.credentials.is_some() == grant.is_some()
        };
        if let Some(access) = by_table.get(name).filter(fits) {
            if let Some((vended, grant)) = access.credentials.as_ref().zip(grant) {
                *vended.latest.lock() = grant;
            }
            return Ok(access.storage.clone());
        }
        let credentials = grant.map(|grant| {
            Arc::new(Vended {
                client: self.client.clone(),
                table: name.clone(),
                latest: Mutex::new(grant),
            })
        });
        let mut storage = S3Storage::new(settings.clone());
        if let Some(vended) = &credentials {
            storage = storage.with_credentials(vended.clone());
        }
        let storage = Arc::new(storage);
        by_table.insert(name.clone(), Access { settings, credentials, storage: storage.clone() });
        Ok(storage)
    }
}

/// The catalog's properties, then the table's, then those of the longest prefix that fits it.
async fn properties(
    client: &RestClient,
    response: &LoadResponse,
) -> Result<BTreeMap<String, String>> {
    let mut properties = client.service().await?.properties.clone();
    properties.extend(response.config.clone().unwrap_or_default());
    let folder = format!("{}/", response.metadata.location());
    let fitting = response
        .storage_credentials
        .iter()
        .flatten()
        .filter(|entry| folder.starts_with(&entry.prefix));
    if let Some(entry) = fitting.max_by_key(|entry| entry.prefix.len()) {
        properties.extend(entry.config.clone());
    }
    Ok(properties)
}

impl Grant {
    fn within(properties: &BTreeMap<String, String>, now_ms: i64) -> Option<Self> {
        let stated =
            properties.get("s3.session-token-expires-at-ms").and_then(|time| time.parse().ok());
        let expires_at_ms = stated.unwrap_or(now_ms + SHORTEST_LIFETIME_MS);
        Some(Self { keys: s3_settings(properties).aws.keys?, expires_at_ms })
    }
}

#[async_trait]
impl CredentialSource for Vended {
    async fn current(&self) -> Result<Credentials> {
        let now_ms = self.client.env.now_ms();
        let mut grant = self.latest.lock().clone();
        if now_ms + RENEW_BEFORE_EXPIRY_MS >= grant.expires_at_ms {
            let none = || {
                Error::denied(format_args!(
                    "the catalog gives no more credentials for {}",
                    self.table
                ))
            };
            let response = load(&self.client, &self.table).await?.ok_or_else(none)?;
            grant = Grant::within(&properties(&self.client, &response).await?, now_ms)
                .ok_or_else(none)?;
            *self.latest.lock() = grant.clone();
        }
        Ok(grant.keys.to_credentials())
    }
}
