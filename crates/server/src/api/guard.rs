//! Decides who may talk to the API.
//!
//! A server without a token trusts whoever can reach its loopback port, and so can any page in
//! a local browser. The `Origin` check keeps those pages out, and the `Host` check keeps out a
//! page whose own domain name has been pointed at this machine.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use frazil_base::{Error, Result, Secret};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::{Answer, ApiError};

// The editor positions its parts with inline styles. Scripts get no such exception.
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

const RESPONSE_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Clone, Debug)]
pub struct Access {
    token: Option<Secret>,
    hosts: Hosts,
}

#[derive(Clone, Debug)]
enum Hosts {
    Any,
    Own { loopback_only: bool, names: Vec<String> },
}

impl Access {
    /// For a server on `address`, which also answers to the host names in `names`.
    pub fn listening_on(
        address: SocketAddr,
        token: Option<Secret>,
        names: Vec<String>,
    ) -> Result<Self> {
        let token = token.filter(|token| !token.expose().is_empty());
        let loopback_only = address.ip().is_loopback();
        if token.is_none() && !loopback_only {
            return Err(Error::invalid(format_args!(
                "other machines can reach {address}, and there is no token. \
                 Set FRAZIL_TOKEN to a long random text, or listen on 127.0.0.1."
            )));
        }
        Ok(Self { token, hosts: Hosts::Own { loopback_only, names } })
    }

    /// For a function URL, where AWS has checked the host name, and with IAM auth the caller.
    pub fn behind_gateway(token: Option<Secret>) -> Self {
        Self { token: token.filter(|token| !token.expose().is_empty()), hosts: Hosts::Any }
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let host = text(headers, header::HOST).unwrap_or_default();
        if !self.hosts.include(host) {
            return Err(Error::denied(format_args!(
                "this server does not answer to the host {host:?}. \
                 If that name is its own, add it to FRAZIL_HOSTS."
            )));
        }
        let Some(origin) = text(headers, header::ORIGIN) else { return Ok(()) };
        match origin.split_once("://") {
            Some(("http" | "https", site)) if site.eq_ignore_ascii_case(host) => Ok(()),
            _ => Err(Error::denied(format_args!(
                "a page from {origin:?} may not call this server. Use its own console."
            ))),
        }
    }

    fn check_token(&self, headers: &HeaderMap) -> Answer<()> {
        // A link or an image on another site sends no `Origin`.
        if text(headers, HeaderName::from_static("sec-fetch-site")) == Some("cross-site") {
            return Err(Error::denied("a page from another site may not call this server.").into());
        }
        let Some(token) = &self.token else { return Ok(()) };
        let given = text(headers, header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, given)| given.trim());
        // Comparing digests hides the token's length too.
        if Sha256::digest(given).ct_eq(&Sha256::digest(token.expose())).into() {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "the token is missing or wrong. Send FRAZIL_TOKEN as `Authorization: Bearer …`.",
        ))
    }
}

impl Hosts {
    fn include(&self, host_header: &str) -> bool {
        let Self::Own { loopback_only, names } = self else { return true };
        let Ok(authority) = host_header.parse::<Authority>() else { return false };
        let host = authority.host();
        let is_own = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || !loopback_only,
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        };
        is_own || names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }
}

/// A header that is not text counts as present and empty, which no check accepts.
fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn same_site(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match access.check_site(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => ApiError::from(error).into_response(),
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn authorized(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    match access.check_token(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response(),
    }
}
