//! Signed calls to AWS, without an SDK for each service: Lambda limits the size of a function.

mod identity;
mod signing;

use std::sync::Arc;

use reqwest::Method;
use serde_json::Value;

use crate::http::{Http, Response, error_kind, retrying};
use crate::{Context, Error, ErrorKind, Result};

pub use identity::{AwsIdentity, AwsKeys, AwsSettings, sdk_http_client};
pub use signing::MskToken;

const ATTEMPTS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Starts its host name, and names it in signatures.
    name: &'static str,
    /// Ends the name of its `AWS_ENDPOINT_URL_…` variable.
    variable: &'static str,
    /// Starts the `X-Amz-Target` of its JSON calls.
    target: &'static str,
}

impl Service {
    pub const GLUE: Self = Self { name: "glue", variable: "GLUE", target: "AWSGlue" };
    pub const LAMBDA: Self = Self { name: "lambda", variable: "LAMBDA", target: "" };
    pub const SECRETS_MANAGER: Self =
        Self { name: "secretsmanager", variable: "SECRETS_MANAGER", target: "secretsmanager" };
}

#[derive(Clone, Debug)]
pub struct AwsError {
    /// Such as `EntityNotFoundException`. Empty if AWS did not answer.
    pub code: String,
    pub error: Error,
}

impl From<AwsError> for Error {
    fn from(failure: AwsError) -> Self {
        failure.error
    }
}

impl From<Error> for AwsError {
    fn from(error: Error) -> Self {
        Self { code: String::new(), error }
    }
}

/// Outages and throttling are retried, so a call may take effect twice. Making a client costs
/// nothing; clones share credentials and connections.
#[derive(Clone)]
pub struct AwsClient {
    identity: Arc<AwsIdentity>,
    http: Arc<Http>,
}

impl Default for AwsClient {
    fn default() -> Self {
        Self::new(AwsSettings::default())
    }
}

impl AwsClient {
    pub fn new(settings: AwsSettings) -> Self {
        Self { identity: Arc::new(AwsIdentity::new(settings)), http: Arc::default() }
    }

    pub fn identity(&self) -> &AwsIdentity {
        &self.identity
    }

    /// Calls an operation of a service with the JSON protocol, such as Glue's `GetTable`.
    pub async fn call(
        &self,
        service: Service,
        operation: &str,
        input: &Value,
    ) -> Result<Value, AwsError> {
        let target = format!("{}.{operation}", service.target);
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &*target)];
        let sent = self.rest(service, Method::POST, "/", &headers, input.to_string().into()).await;
        let response = sent.map_err(|AwsError { code, error }| AwsError {
            code,
            error: error.during(operation),
        })?;
        if response.body.is_empty() {
            return Ok(Value::Null);
        }
        Ok(serde_json::from_slice(&response.body)
            .or_internal(format_args!("the answer to {operation}"))?)
    }

    /// Calls a service with the REST protocol, such as Lambda. `path` is percent-encoded. A body is
    /// JSON. The response is a success.
    pub async fn rest(
        &self,
        service: Service,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: bytes::Bytes,
    ) -> Result<Response, AwsError> {
        let url = format!("{}{path}", self.endpoint(service).await.trim_end_matches('/'));
        let call = || async {
            let request = self.http.client()?.request(method.clone(), &url).body(body.clone());
            let request =
                headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
            let mut request =
                request.build().or_invalid(format_args!("cannot call {}", service.name))?;
            self.identity.sign(&mut request, service.name).await?;
            let response = self.http.send(request).await.map_err(|silence| silence.error)?;
            if response.status.is_success() {
                Ok(response)
            } else {
                Err(refusal(service, &response))
            }
        };
        let is_outage = |outcome: &Result<_, AwsError>| {
            outcome.as_ref().is_err_and(|failure| failure.error.kind() == ErrorKind::Unavailable)
        };
        retrying(ATTEMPTS, call, is_outage).await
    }

    async fn endpoint(&self, service: Service) -> String {
        if let Some(endpoint) = self.identity.settings().custom_endpoint(service.variable) {
            return endpoint;
        }
        let region = self.identity.region().await;
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{}.{region}.amazonaws.com{suffix}", service.name)
    }
}

/// AWS reports throttling as a 400, and tells it apart only by this code.
pub fn is_throttled(response: &Response) -> bool {
    let code = error_code(response);
    code.starts_with("Throttl")
        || code == "TooManyRequestsException"
        || code == "RequestLimitExceeded"
}

/// The code may come as `Code:detail` in a header, or as `namespace#Code` in the body.
fn error_code(response: &Response) -> String {
    let body = response.json();
    let code = response.header("x-amzn-errortype").or(body["__type"].as_str()).unwrap_or_default();
    let code = code.split(':').next().unwrap_or(code);
    code.rsplit('#').next().unwrap_or(code).to_owned()
}

fn refusal(service: Service, response: &Response) -> AwsError {
    let code = error_code(response);
    let mentions = |words: &[&str]| words.iter().any(|word| code.contains(word));
    let kind = if is_throttled(response) || mentions(&["InternalService", "OperationTimeout"]) {
        ErrorKind::Unavailable
    } else if mentions(&["AccessDenied", "UnrecognizedClient", "ExpiredToken", "Signature"]) {
        ErrorKind::Denied
    } else if mentions(&["NotFound"]) {
        ErrorKind::NotFound
    } else {
        error_kind(response.status.as_u16())
    };
    let body = response.json();
    // A complaint about a signature quotes the request, session token included.
    let message =
        body["message"].as_str().or(body["Message"].as_str()).and_then(|text| text.lines().next());
    let (name, status) = (service.name, response.status.as_u16());
    let error = Error::new(
        kind,
        format_args!("{name} answered {status} {code}: {}", message.unwrap_or("no details")),
    );
    AwsError { code, error }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use axum::http::{HeaderMap, StatusCode};
    use serde_json::json;

    use super::*;
    use crate::Secret;

    pub(crate) fn settings(endpoint: Option<String>) -> AwsSettings {
        let keys = AwsKeys {
            access_key_id: "AKID".into(),
            secret_access_key: Secret::new("secret"),
            session_token: None,
        };
        AwsSettings { region: Some("eu-west-1".into()), endpoint, keys: Some(keys) }
    }

    /// A service that answers its nth call, counted from 0, with `answer(n)`.
    async fn service(answer: fn(u32) -> (u16, Value)) -> (AwsClient, Arc<AtomicU32>) {
        let calls = Arc::new(AtomicU32::new(0));
        let counter = calls.clone();
        let handler = move |headers: HeaderMap| async move {
            assert_eq!(headers["x-amz-target"], "AWSGlue.GetTable");
            assert!(
                headers["authorization"].to_str().unwrap().contains("/eu-west-1/glue/aws4_request")
            );
            let (status, body) = answer(counter.fetch_add(1, Ordering::SeqCst));
            (StatusCode::from_u16(status).unwrap(), body.to_string())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        (AwsClient::new(settings(Some(endpoint))), calls)
    }

    #[tokio::test]
    async fn throttling_and_outages_are_retried() {
        let (client, _) = service(|call| match call {
            0 => (400, json!({"__type": "com.amazon#ThrottlingException"})),
            1 => (503, Value::Null),
            _ => (200, json!({"ok": true})),
        })
        .await;
        assert_eq!(
            client.call(Service::GLUE, "GetTable", &json!({})).await.unwrap(),
            json!({"ok": true})
        );
    }

    #[tokio::test]
    async fn a_refusal_keeps_its_code_and_is_not_retried() {
        let (client, calls) =
            service(|_| (400, json!({"__type": "AccessDeniedException", "Message": "not you"})))
                .await;
        let failure = client.call(Service::GLUE, "GetTable", &json!({})).await.unwrap_err();
        assert_eq!(
            (&*failure.code, failure.error.kind()),
            ("AccessDeniedException", ErrorKind::Denied)
        );
        assert!(failure.error.to_string().ends_with("not you"));
        assert_eq!(calls.load(Ordering::SeqCst), 1);
    }
}
