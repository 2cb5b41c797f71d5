//! The region and credentials to call AWS with, found as the AWS CLI finds them.

use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, ConnectorBuilder};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use tokio::sync::{Mutex, OnceCell};

use crate::{Error, Result, Secret};

const DEFAULT_REGION: &str = "us-east-1";
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(240);
/// Keys in a profile have no expiry, but people replace them.
const REREAD_AFTER: Duration = Duration::from_secs(900);

/// Whatever is left out comes from the environment, the profile or the machine's role.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AwsSettings {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub keys: Option<AwsKeys>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: Secret,
    pub session_token: Option<Secret>,
}

impl AwsSettings {
    /// Takes the region from the ARN of the thing to call.
    pub fn for_arn(arn: &str) -> Self {
        let region = arn.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2));
        Self {
            region: region.filter(|region| !region.is_empty()).map(str::to_owned),
            ..Self::default()
        }
    }

    /// The setting, or else `AWS_ENDPOINT_URL_<service>`, or else `AWS_ENDPOINT_URL`.
    pub fn custom_endpoint(&self, service: &str) -> Option<String> {
        self.endpoint
            .clone()
            .or_else(|| variable(&format!("AWS_ENDPOINT_URL_{service}")))
            .or_else(|| variable("AWS_ENDPOINT_URL"))
    }
}

pub struct AwsIdentity {
    settings: AwsSettings,
    region: OnceCell<String>,
    /// With the time at which to fetch them again.
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

impl AwsIdentity {
    pub fn new(settings: AwsSettings) -> Self {
        Self { settings, region: OnceCell::new(), credentials: Mutex::default() }
    }

    pub fn settings(&self) -> &AwsSettings {
        &self.settings
    }

    pub async fn region(&self) -> &str {
        let find = || async {
            let named = self.settings.region.clone();
            let named =
                named.or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
            // Other stores than AWS's rarely care, and asking the machine takes seconds off AWS.
            let region = match named {
                None if self.settings.endpoint.is_none() => {
                    let loader =
                        ConfigLoader::default().behavior_version(BehaviorVersion::latest());
                    let found = loader.no_credentials().http_client(sdk_http_client()).load();
                    Box::pin(found).await.region().map(Region::to_string)
                }
                named => named,
            };
            region.unwrap_or_else(|| DEFAULT_REGION.to_owned())
        };
        self.region.get_or_init(find).await
    }

    pub async fn credentials(&self) -> Result<Credentials> {
        if let Some(keys) = &self.settings.keys {
            return Ok(keys.to_credentials());
        }
        let mut cached = self.credentials.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = cached.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(credentials.clone());
        }
        let credentials = Box::pin(self.find_credentials()).await?;
        let renew_at =
            credentials.expiry().map_or(now + REREAD_AFTER, |expiry| expiry - RENEW_BEFORE_EXPIRY);
        *cached = Some((credentials.clone(), renew_at));
        Ok(credentials)
    }

    async fn find_credentials(&self) -> Result<Credentials> {
        let region = Region::new(self.region().await.to_owned());
        let config = ProviderConfig::without_region().with_http_client(sdk_http_client());
        let chain =
            DefaultCredentialsChain::builder().configure(config).region(region).build().await;
        chain.provide_credentials().await.map_err(|error| {
            Error::denied(format_args!(
                "found no AWS credentials ({}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or AWS_PROFILE, or run under a role.",
                crate::http::root_cause(&error).lines().next().unwrap_or_default()
            ))
            .caused_by(error)
        })
    }
}

impl AwsKeys {
    pub fn to_credentials(&self) -> Credentials {
        let token = self.session_token.as_ref().map(|token| token.expose().to_owned());
        Credentials::new(
            &self.access_key_id,
            self.secret_access_key.expose(),
            token,
            None,
            "frazil",
        )
    }
}

/// The client for AWS's own libraries. Theirs would bring a second cryptographic library.
pub fn sdk_http_client() -> SharedHttpClient {
    Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector =
            ConnectorBuilder::default().tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.proxy_config(ProxyConfig::from_env()).build()
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
