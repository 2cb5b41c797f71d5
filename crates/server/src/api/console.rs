//! The console's files, which `build.rs` embeds.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::response::{IntoResponse, Response};
use frazil_base::Error;

use super::error::Answer;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console_files.rs"));

pub async fn file(method: Method, uri: Uri) -> Answer<Response> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    match FILES.iter().find(|(name, _)| *name == path) {
        Some((_, content)) if method.is_safe() => {
            Ok(([(CONTENT_TYPE, media_type(path))], *content).into_response())
        }
        _ => Err(Error::not_found(format_args!(
            "there is no route {method} {}. /openapi.json lists the routes.",
            uri.path()
        ))
        .into()),
    }
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    }
}
