//! Sets up the S3 SDK's client, and turns its failures into ours.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    IdentityCache, Region, RequestChecksumCalculation, ResponseChecksumValidation,
    StalledStreamProtectionConfig,
};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use frazil_base::aws::{AwsIdentity, AwsSettings, sdk_http_client};
use frazil_base::http::{error_kind, root_cause};
use frazil_base::{Error, ErrorKind, Result};

use crate::storage::unreachable_scheme;
use crate::storage::uri::bucket_and_key;

const ATTEMPTS: u32 = 6;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Enough for one part on a slow link, and short enough to try again within a function's life.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct S3Settings {
    pub aws: AwsSettings,
    /// Whether the bucket goes in the path. By default it does with a custom endpoint.
    pub path_style: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    pub uri: &'a str,
    pub bucket: &'a str,
    pub key: &'a str,
}

impl<'a> Object<'a> {
    pub fn at(uri: &'a str) -> Result<Self> {
        let (bucket, key) = bucket_and_key(uri).ok_or_else(|| unreachable_scheme(uri))?;
        Ok(Self { uri, bucket, key })
    }
}

/// Asked before every request, so it must keep its credentials until they near their end.
#[async_trait]
pub(crate) trait CredentialSource: Send + Sync {
    async fn current(&self) -> Result<Credentials>;
}

#[async_trait]
impl CredentialSource for AwsIdentity {
    async fn current(&self) -> Result<Credentials> {
        self.credentials().await
    }
}

struct Provider(Arc<dyn CredentialSource>);

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Provider")
    }
}

impl ProvideCredentials for Provider {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.0.current().await.map_err(CredentialsError::provider_error)
        })
    }
}

pub(super) async fn start(
    settings: &S3Settings,
    credentials: Option<Arc<dyn CredentialSource>>,
) -> aws_sdk_s3::Client {
    let identity = Arc::new(AwsIdentity::new(settings.aws.clone()));
    let endpoint = settings.aws.custom_endpoint("S3");
    let retries = RetryConfig::standard()
        .with_max_attempts(ATTEMPTS)
        .with_initial_backoff(Duration::from_millis(200));
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(ATTEMPT_TIMEOUT);
    let mut config = aws_sdk_s3::Config::builder()
        .http_client(sdk_http_client())
        .region(Region::new(identity.region().await.to_owned()))
        .credentials_provider(Provider(credentials.unwrap_or(identity)))
        .identity_cache(IdentityCache::no_cache())
        .retry_config(retries)
        .timeout_config(timeouts.build())
        // It mistakes a busy CPU for a stalled connection. The timeouts cover real stalls.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .force_path_style(settings.path_style.unwrap_or(endpoint.is_some()));
    if let Some(endpoint) = endpoint {
        // Many other stores mishandle trailing checksums. The signature still covers the content.
        config = config
            .endpoint_url(endpoint)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    }
    aws_sdk_s3::Client::from_conf(config.build())
}

pub(super) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

pub(super) fn failure<E>(verb: &str, uri: &str, error: SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    let activity = format!("cannot {verb} {uri}");
    let Some(status) = status(&error).filter(|status| *status >= 300) else {
        let silence = format!("no answer from S3: {}", root_cause(&error));
        let failure = Error::within(&error);
        return failure
            .unwrap_or_else(|| Error::unavailable(silence).caused_by(error))
            .during(activity);
    };
    let code = error.code().unwrap_or_default();
    let (kind, remedy) = match code {
        // Not `NotFound`, which callers take to mean that one object is gone.
        "NoSuchBucket" => (ErrorKind::Invalid, " Create the bucket first."),
        "PermanentRedirect" | "AuthorizationHeaderMalformed" => {
            (ErrorKind::Invalid, " Set AWS_REGION or 's3.region' to the bucket's region.")
        }
        "ExpiredToken" | "InvalidToken" => (ErrorKind::Denied, " Renew the AWS credentials."),
        "RequestTimeout" | "ConditionalRequestConflict" => (ErrorKind::Unavailable, ""),
        _ => (error_kind(status), ""),
    };
    let message = error.message().unwrap_or("no details").trim_end_matches('.');
    Error::new(kind, format_args!("{activity}: S3 answered {status} {code}: {message}.{remedy}"))
}
