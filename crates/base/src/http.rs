//! HTTP calls with a time limit, whose failures say whether the request may have arrived.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Client, Request, StatusCode};

pub use crate::error::root_cause;
use crate::{Context, Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request may set its own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Servers close idle connections, and a frozen function does not notice.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(30);

/// Starts on first use, since loading the system's certificates takes a while.
#[derive(Default)]
pub struct Http(OnceLock<Result<Client>>);

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Debug)]
pub struct NoResponse {
    pub error: Error,
    /// If so, the server may have acted on the request, or may yet.
    pub was_sent: bool,
}

impl Http {
    pub fn client(&self) -> Result<&Client> {
        let build = || {
            Client::builder()
                .user_agent(concat!("frazil/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
                .pool_idle_timeout(IDLE_TIMEOUT)
                // A redirect would send credentials somewhere that nobody configured.
                .redirect(reqwest::redirect::Policy::none())
                .build()
                .or_internal("cannot start an HTTP client")
        };
        self.0.get_or_init(build).as_ref().map_err(Error::clone)
    }

    pub async fn send(&self, request: Request) -> Result<Response, NoResponse> {
        let client = self.client().map_err(|error| NoResponse { error, was_sent: false })?;
        let origin = request.url().origin().ascii_serialization();
        let failed = |error: reqwest::Error| {
            let (was_sent, error) = (!error.is_connect(), error.without_url());
            let message = format!("no answer from {origin}: {}", root_cause(&error));
            NoResponse { was_sent, error: Error::unavailable(message).caused_by(error) }
        };
        let response = client.execute(request).await.map_err(failed)?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Response { status, headers, body: response.bytes().await.map_err(failed)? })
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON, or `null` if it is anything else.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// What a caller should do about a failing status.
pub fn error_kind(status: u16) -> ErrorKind {
    match status {
        401 | 403 | 419 => ErrorKind::Denied,
        404 => ErrorKind::NotFound,
        408 | 429 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    }
}

/// The outcome of the first call that does not ask for another, or of the last.
pub async fn retrying<Outcome, Call: Future<Output = Outcome>>(
    attempts: usize,
    mut call: impl FnMut() -> Call,
    asks_for_another: impl FnMut(&Outcome) -> bool,
) -> Outcome {
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_jitter();
    // A response can ask for another call too, so every outcome goes before the judge.
    let judged = move || {
        let called = call();
        async { Err::<Infallible, _>(called.await) }
    };
    let Err(outcome) =
        judged.retry(pauses.with_max_times(attempts - 1)).when(asks_for_another).await;
    outcome
}
