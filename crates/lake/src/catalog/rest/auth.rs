//! How requests to a REST catalog prove who sends them.

use frazil_base::aws::{AwsIdentity, AwsSettings};
use frazil_base::http::{Http, error_kind};
use frazil_base::{Context, Env, Error, ErrorKind, Result, Secret};
use reqwest::Request;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use url::Url;

use crate::catalog::CatalogConfig;

const DEFAULT_TOKEN_LIFETIME_S: i64 = 3600;

pub(super) enum Auth {
    None,
    Bearer(Secret),
    OAuth2(OAuth2),
    SigV4 { identity: Box<AwsIdentity>, service: String },
}

/// The client credentials grant.
pub(super) struct OAuth2 {
    endpoint: String,
    /// `id:secret`, or a secret alone.
    credential: Secret,
    scope: String,
    /// With the time at which to renew it: by the wall clock, which runs while a function is frozen.
    token: Mutex<Option<(Secret, i64)>>,
}

impl Auth {
    pub fn new(config: &CatalogConfig, uri: &Url) -> Self {
        let option = |name| config.option(name).map(str::to_owned);
        let (service, region) = aws_endpoint(uri).unzip();
        let signs = config.option("sigv4").map(|flag| flag.eq_ignore_ascii_case("true"));
        let service = option("signing-name").or(service);
        if signs.unwrap_or(service.is_some()) && !config.is_confined() {
            let keys = config.s3_settings().aws.keys;
            let identity = AwsIdentity::new(AwsSettings {
                region: option("region").or(region),
                endpoint: None,
                keys,
            });
            // Iceberg's default, for a catalog behind API Gateway.
            let service = service.unwrap_or_else(|| "execute-api".to_owned());
            return Self::SigV4 { identity: Box::new(identity), service };
        }
        match (option("credential"), option("token")) {
            (Some(credential), _) => Self::OAuth2(OAuth2 {
                endpoint: option("oauth2-server-uri").unwrap_or_else(|| {
                    format!("{}/v1/oauth/tokens", uri.as_str().trim_end_matches('/'))
                }),
                credential: Secret::new(credential),
                scope: option("scope").unwrap_or_else(|| "catalog".to_owned()),
                token: Mutex::default(),
            }),
            (None, Some(token)) => Self::Bearer(Secret::new(token)),
            (None, None) => Self::None,
        }
    }

    /// The AWS service that requests are signed for.
    pub fn aws_service(&self) -> Option<&str> {
        match self {
            Self::SigV4 { service, .. } => Some(service),
            _ => None,
        }
    }

    pub async fn authorize(&self, request: &mut Request, http: &Http, env: &Env) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Bearer(token) => set_bearer(request, token),
            Self::OAuth2(oauth) => set_bearer(request, &oauth.token(http, env).await?),
            Self::SigV4 { identity, service } => {
                let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
                let digest = HeaderValue::from_str(&format!("{:x}", Sha256::digest(body)));
                request
                    .headers_mut()
                    .insert("x-amz-content-sha256", digest.or_internal("a digest")?);
                identity.sign(request, service).await
            }
        }
    }

    /// Forgets a token that the catalog refused. Returns whether another can be had.
    pub async fn renew(&self) -> bool {
        let Self::OAuth2(oauth) = self else { return false };
        *oauth.token.lock().await = None;
        true
    }
}

impl OAuth2 {
    async fn token(&self, http: &Http, env: &Env) -> Result<Secret> {
        let mut cached = self.token.lock().await;
        let now_ms = env.now_ms();
        if let Some((token, _)) = cached.as_ref().filter(|(_, renew_at_ms)| now_ms < *renew_at_ms) {
            return Ok(token.clone());
        }
        let (token, lifetime_s) =
            self.fetch(http).await.map_err(|error| error.during("cannot get an OAuth2 token"))?;
        // Renew when four fifths of its life have passed.
        *cached = Some((token.clone(), now_ms.saturating_add(lifetime_s.saturating_mul(800))));
        Ok(token)
    }

    async fn fetch(&self, http: &Http) -> Result<(Secret, i64)> {
        let credential = self.credential.expose();
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", &self.scope),
        ];
        let form: Vec<_> = form.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let request = http
            .client()?
            .post(&self.endpoint)
            .form(&form)
            .build()
            .or_invalid("'oauth2-server-uri'")?;
        let response = http.send(request).await.map_err(|silence| silence.error)?;
        let answer = response.json();
        if let Some(token) = answer["access_token"].as_str() {
            return Ok((
                Secret::new(token),
                answer["expires_in"].as_i64().unwrap_or(DEFAULT_TOKEN_LIFETIME_S),
            ));
        }
        let cause = format!(
            "the server answered {} {}",
            response.status.as_u16(),
            answer["error"].as_str().unwrap_or_default()
        );
        Err(match error_kind(response.status.as_u16()) {
            ErrorKind::Unavailable => Error::unavailable(cause),
            _ => Error::denied(format_args!(
                "{cause}. Check 'credential', 'scope' and 'oauth2-server-uri'."
            )),
        })
    }
}

fn set_bearer(request: &mut Request, token: &Secret) -> Result<()> {
    let mut value = HeaderValue::from_str(&format!("Bearer {}", token.expose().trim()))
        .or_invalid("the catalog's token")?;
    value.set_sensitive(true);
    request.headers_mut().insert(AUTHORIZATION, value);
    Ok(())
}

/// The service and region of Glue's and S3 Tables' own endpoints.
fn aws_endpoint(uri: &Url) -> Option<(String, String)> {
    let host = uri.host_str()?.trim_end_matches(".cn").strip_suffix(".amazonaws.com")?;
    let (service @ ("glue" | "s3tables"), region) = host.split_once('.')? else { return None };
    Some((service.to_owned(), region.to_owned()))
}
