//! Every failure of the API has one JSON shape, also those of reading the request.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use frazil_base::{Context, Error, ErrorKind};
use frazil_definitions::ScriptError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub type Answer<T> = Result<T, ApiError>;

#[derive(Clone, Debug, Serialize)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub kind: &'static str,
    pub message: String,
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into(), line: None, column: None }
    }

    pub fn limit(status: StatusCode, message: impl Into<String>) -> Self {
        Self::new(status, "limit", message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, kind) = match error.kind() {
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorKind::Denied => (StatusCode::FORBIDDEN, "denied"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            ErrorKind::NeedsRepair => (StatusCode::CONFLICT, "needs_repair"),
            ErrorKind::HistoryLost => (StatusCode::GONE, "history_lost"),
            ErrorKind::Internal => {
                tracing::error!(%error, "a request failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
        };
        Self::new(status, kind, error.to_string())
    }
}

impl From<ScriptError> for ApiError {
    fn from(ScriptError { error, place }: ScriptError) -> Self {
        let (line, column) = place.map(|place| (place.line, place.column)).unzip();
        Self { line, column, ..error.into() }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self }))).into_response();
        // The Iceberg routes restate it in their own shape.
        response.extensions_mut().insert(self);
        response
    }
}

pub struct Text(pub String);

impl<S: Send + Sync> FromRequest<S> for Text {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|rejection| ApiError::limit(rejection.status(), rejection.body_text()))?;
        Ok(Self(String::from_utf8(bytes.into()).or_invalid("cannot read the body as JSON")?))
    }
}

/// A JSON body, whatever its `Content-Type`: the guard has already refused other sites' forms.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let Text(text) = Text::from_request(request, state).await?;
        let json = text.trim_start_matches('\u{feff}');
        Ok(Self(serde_json::from_str(json).or_invalid("cannot read the body as JSON")?))
    }
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| Error::invalid(rejection.body_text()))?.0))
    }
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = axum::extract::Path::<T>::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| Error::invalid(rejection.body_text()))?.0))
    }
}

pub async fn wrong_method(method: Method) -> ApiError {
    let message = format!("this route does not take {method}. /openapi.json lists the methods.");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", message)
}
