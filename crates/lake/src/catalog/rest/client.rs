//! Requests to a REST catalog: addresses, retries and errors.
//!
//! Invariant: a request that changes something is sent again only if it surely had no effect.

use std::collections::BTreeMap;

use frazil_base::aws::is_throttled;
use frazil_base::http::{Http, NoResponse, Response, error_kind, retrying};
use frazil_base::{Context, Env, Error, ErrorKind, Result};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::auth::Auth;
use crate::catalog::{CatalogConfig, TableName};

const ATTEMPTS: usize = 6;
const LEVEL_SEPARATOR: &str = "\u{1f}";

pub(super) struct RestClient {
    pub auth: Auth,
    pub env: Env,
    uri: Url,
    warehouse: Option<String>,
    prefix: Option<String>,
    headers: BTreeMap<String, String>,
    http: Http,
    service: OnceCell<Service>,
}

/// What the catalog says about itself.
pub(super) struct Service {
    /// Every route starts with it.
    base: Url,
    pub properties: BTreeMap<String, String>,
    pub may_have_views: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigResponse {
    defaults: Option<BTreeMap<String, String>>,
    overrides: Option<BTreeMap<String, String>>,
    endpoints: Option<Vec<String>>,
}

impl Service {
    pub fn namespaces(&self) -> Url {
        extended(&self.base, ["namespaces"])
    }

    pub fn renames(&self) -> Url {
        extended(&self.base, ["tables", "rename"])
    }

    /// A route under a namespace. Dots separate its levels.
    pub fn namespace(&self, namespace: &str, rest: &[&str]) -> Url {
        extended(&self.namespaces(), [&[&*namespace.replace('.', LEVEL_SEPARATOR)], rest].concat())
    }

    /// `collection` is `tables` or `views`.
    pub fn entry(&self, collection: &str, name: &TableName) -> Result<Url> {
        // A URL would read these as the folder itself, or the one above.
        if name.namespace.is_empty() || ["", ".", ".."].contains(&name.name.as_str()) {
            return Err(Error::invalid(format_args!(
                "a REST catalog cannot hold the name '{name}'"
            )));
        }
        Ok(self.namespace(&name.namespace, &[collection, &name.name]))
    }
}

impl RestClient {
    pub fn new(config: &CatalogConfig, env: Env) -> Result<Self> {
        let uri = Url::parse(config.option("uri").unwrap_or_default())
            .or_invalid("the catalog's 'uri'")?;
        let mut headers = BTreeMap::from([(
            "x-iceberg-access-delegation".to_owned(),
            "vended-credentials".to_owned(),
        )]);
        headers.extend(config.options().iter().filter_map(|(option, value)| {
            Some((option.strip_prefix("header.")?.to_ascii_lowercase(), value.clone()))
        }));
        headers.retain(|_, value| !value.is_empty());
        Ok(Self {
            auth: Auth::new(config, &uri),
            env,
            uri,
            warehouse: config.option("warehouse").map(str::to_owned),
            prefix: config.option("prefix").map(str::to_owned),
            headers,
            http: Http::default(),
            service: OnceCell::new(),
        })
    }

    pub async fn service(&self) -> Result<&Service> {
        self.service.get_or_try_init(|| self.ask_config()).await
    }

    async fn ask_config(&self) -> Result<Service> {
        let mut url = extended(&self.uri, ["v1", "config"]);
        if let Some(warehouse) = &self.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config: ConfigResponse = self.get(url).await?.ok_or_else(|| {
            Error::invalid(format_args!(
                "{} has no such Iceberg catalog. Check the path in 'uri', which ends before /v1, \
                 and 'warehouse'.",
                self.uri.origin().ascii_serialization()
            ))
        })?;
        let mut properties = config.defaults.unwrap_or_default();
        properties.extend(self.prefix.clone().map(|prefix| ("prefix".to_owned(), prefix)));
        properties.extend(config.overrides.unwrap_or_default());
        // The prefix comes percent-encoded already. A `uri` among the overrides is not followed:
        // credentials go only where the user sent them.
        let mut base = extended(&self.uri, ["v1"]);
        if let Some(prefix) = properties.get("prefix").map(|prefix| prefix.trim_matches('/')) {
            base.set_path(&format!("{}/{prefix}", base.path()));
        }
        let is_aws = matches!(self.auth.aws_service(), Some("glue" | "s3tables"));
        let lists_views =
            |routes: Vec<String>| routes.iter().any(|route| route.ends_with("/views"));
        Ok(Service {
            base,
            properties,
            may_have_views: !is_aws && config.endpoints.is_none_or(lists_views),
        })
    }

    /// `None` for a 404.
    pub async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<Option<T>> {
        let response = self.request(Method::GET, url, None).await?;
        if response.status == 404 { Ok(None) } else { decode(&response).map(Some) }
    }

    /// The items of every page. A missing namespace has none.
    pub async fn list(&self, url: Url, member: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let mut page_url = url.clone();
        while let Some(page) = self.get::<Value>(page_url.clone()).await? {
            items.extend(page[member].as_array().into_iter().flatten().cloned());
            let Some(token) = page["next-page-token"].as_str().filter(|token| !token.is_empty())
            else {
                break;
            };
            let mut next_url = url.clone();
            next_url.query_pairs_mut().append_pair("pageToken", token);
            if std::mem::replace(&mut page_url, next_url) == page_url {
                return Err(Error::internal("the catalog gives the same page again and again"));
            }
        }
        Ok(items)
    }

    pub async fn request(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Response> {
        self.exchange(method, url, body).await.map_err(|silence| silence.error)
    }

    /// The last response, whatever its status.
    pub async fn exchange(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Response, NoResponse> {
        let only_reads = method == Method::GET;
        let asks_for_another = |outcome: &Result<Response, NoResponse>| match outcome {
            Ok(response) => {
                is_told_to_wait(response) || (only_reads && response.status.is_server_error())
            }
            Err(silence) => {
                silence.error.kind() == ErrorKind::Unavailable && (only_reads || !silence.was_sent)
            }
        };
        let call = || self.send(method.clone(), url.clone(), body);
        let response = retrying(ATTEMPTS, call, asks_for_another).await?;
        if matches!(response.status.as_u16(), 401 | 419) && self.auth.renew().await {
            return retrying(ATTEMPTS, call, asks_for_another).await;
        }
        Ok(response)
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Response, NoResponse> {
        let prepare = async {
            let mut request = self.http.client()?.request(method, url);
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let mut request = request.build().or_invalid("the catalog's 'header.*' options")?;
            self.auth.authorize(&mut request, &self.http, &self.env).await?;
            Ok(request)
        };
        self.http.send(prepare.await.map_err(|error| NoResponse { error, was_sent: false })?).await
    }
}

fn extended<'a>(url: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn is_told_to_wait(response: &Response) -> bool {
    response.status == 429 || (response.status == 400 && is_throttled(response))
}

/// The body of a success, or the error for anything else.
pub(super) fn decode<T: DeserializeOwned>(response: &Response) -> Result<T> {
    accept(response, &[])?;
    serde_json::from_slice(&response.body).or_internal("cannot read the catalog's answer")
}

/// Fails unless the status is a success or one of `also`.
pub(super) fn accept(response: &Response, also: &[u16]) -> Result<()> {
    if response.status.is_success() || also.contains(&response.status.as_u16()) {
        Ok(())
    } else {
        Err(refusal(response))
    }
}

pub(super) fn refusal(response: &Response) -> Error {
    let status = response.status;
    let kind = if is_told_to_wait(response) {
        ErrorKind::Unavailable
    } else {
        error_kind(status.as_u16())
    };
    let body = response.json();
    let message = body["error"]["message"].as_str().or(body["message"].as_str());
    let message =
        message.and_then(|text| text.lines().next()).unwrap_or("no details").trim_end_matches('.');
    let remedy = if kind == ErrorKind::Denied {
        " Check its 'token' or 'credential', and their rights."
    } else {
        ""
    };
    Error::new(kind, format_args!("the catalog answered {status}: {message:.500}.{remedy}"))
}
