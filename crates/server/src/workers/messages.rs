//! What a server and a worker say to each other, as lines of JSON on the worker's standard input,
//! which is a socket: first a [`Setup`], and then for each [`Call`] a [`Reply`].

use std::path::PathBuf;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::response::Response;
use frazil_base::{Context, Result};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};

use crate::api::Limits;

/// The only argument of a worker.
pub(super) const ARGUMENT: &str = "--worker";
pub(super) const EXIT_OUT_OF_MEMORY: i32 = 3;

/// The arguments of `Lake::open`. The catalog's URL may hold a password.
#[derive(Clone, Serialize, Deserialize)]
pub struct LakeAddress {
    pub location: String,
    pub catalog: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Priority {
    Normal,
    /// It gets about a tenth of a core that a pipeline wants too.
    Low,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    pub address: LakeAddress,
    pub limits: Limits,
    pub is_served: bool,
    pub priority: Priority,
    pub server_id: u32,
    /// The worker's own folder for temporary files.
    pub scratch: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Call {
    pub method: String,
    pub uri: String,
    pub body: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: u16,
    headers: Vec<(String, Vec<u8>)>,
    pub body: String,
    /// The worker must get no further call.
    pub(super) is_last: bool,
}

impl Call {
    pub(super) async fn answered_by(self, handlers: Router) -> Result<Reply> {
        let request = Request::builder().method(self.method.as_str()).uri(self.uri);
        let request = request.body(Body::from(self.body)).or_invalid("cannot read the request")?;
        let Ok(response) = TowerToHyperService::new(handlers).call(request).await;
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.or_internal("cannot read an answer")?;
        let headers = head.headers.iter();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: headers.map(|(name, it)| (name.to_string(), it.as_bytes().into())).collect(),
            body: String::from_utf8(body.into()).or_internal("cannot read an answer")?,
            is_last: false,
        })
    }
}

impl Reply {
    pub fn into_response(self) -> Result<Response> {
        let head = Response::builder().status(self.status);
        let head = self.headers.into_iter().fold(head, |head, (name, it)| head.header(name, it));
        head.body(self.body.into()).or_internal("cannot pass on an answer")
    }
}

pub(super) fn line(message: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(message).or_internal("cannot encode a message")? + "\n")
}
