//! Confluent's schema registry, and the others that speak its API.

use std::collections::BTreeSet;

use frazil_base::http::{Http, Response, error_kind, retrying};
use frazil_base::{Error, ErrorKind, Result, Secret};
use serde_json::Value;
use url::Url;

use crate::fault::excerpt;
use crate::schema::{SchemaText, syntax_in_registry};
use crate::settings::Credentials;
use crate::wire::SchemaId;

const ATTEMPTS: usize = 4;
const MAX_REFERENCES: usize = 1000;
/// Tells an unknown id from an address that is no registry.
const SCHEMA_NOT_FOUND: i64 = 40403;

pub(super) struct Confluent {
    /// One or more, with commas between.
    urls: Secret,
    credentials: Option<Credentials>,
    http: Http,
}

impl Confluent {
    pub fn new(urls: Secret, credentials: Option<Credentials>) -> Self {
        Self { urls, credentials, http: Http::default() }
    }

    /// `None` if the registry says that it has no such schema.
    pub async fn fetch(&self, id: SchemaId, subject: Option<&str>) -> Result<Option<SchemaText>> {
        let collection = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let path = ["schemas", collection, &id.to_string()];
        let subject = subject.filter(|_| collection == "ids");
        let mut response = self.get(&path, subject.map(|name| ("subject", name))).await?;
        // Subjects may be named after the record and not the topic.
        if subject.is_some() && matches!(response.status.as_u16(), 403 | 404) {
            response = self.get(&path, None).await?;
        }
        if response.status == 404
            && (response.json()["error_code"] == SCHEMA_NOT_FOUND || self.has_no_route(id).await?)
        {
            return Ok(None);
        }
        let (text, schema) = read_schema(&response)?;
        let syntax = syntax_in_registry(schema["schemaType"].as_str())?;
        Ok(Some(SchemaText {
            syntax,
            text,
            references: self.references(&schema).await?,
            folder: None,
        }))
    }

    /// Stray bytes can look like a GUID, which older registries lack, or like an id past 31 bits.
    /// Those get the 404 of a wrong address, and must not stop a partition for good.
    async fn has_no_route(&self, id: SchemaId) -> Result<bool> {
        let is_usual = matches!(id, SchemaId::Number(number) if i32::try_from(number).is_ok());
        Ok(!is_usual && self.get(&["schemas", "types"], None).await?.status.is_success())
    }

    /// Depth first, so that each schema comes after those that it needs.
    async fn references(&self, schema: &Value) -> Result<Vec<(String, String)>> {
        let needs = |schema: &Value| {
            let listed = schema["references"].as_array().into_iter().flatten();
            listed
                .rev()
                .map(|reference| (in_context_of(schema, reference), None))
                .collect::<Vec<_>>()
        };
        let (mut pending, mut visited, mut texts) = (needs(schema), BTreeSet::new(), Vec::new());
        while let Some((reference, fetched)) = pending.pop() {
            let part = |name: &str| reference[name].as_str().unwrap_or_default();
            if let Some(text) = fetched {
                texts.push((part("name").to_owned(), text));
            } else if visited.len() == MAX_REFERENCES {
                return Err(Error::invalid(format_args!(
                    "it has over {MAX_REFERENCES} references"
                )));
            } else if visited.insert(part("name").to_owned()) {
                let version = reference["version"].to_string();
                let path = ["subjects", part("subject"), "versions", &version];
                let (text, schema) = read_schema(
                    &self.get(&path, Some(("deleted", "true"))).await?,
                )
                .map_err(|e| e.during(format_args!("its reference `{}`", excerpt(part("name")))))?;
                pending.push((reference, Some(text)));
                pending.extend(needs(&schema));
            }
        }
        Ok(texts)
    }

    async fn get(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<Response> {
        let urls: Vec<_> = self.urls.expose().split(',').map(str::trim).collect();
        let mut turn = 0;
        let call = || {
            turn += 1;
            self.get_from(urls[(turn - 1) % urls.len()], path, query)
        };
        let is_outage = |answer: &Result<Response>| match answer {
            Ok(response) => error_kind(response.status.as_u16()) == ErrorKind::Unavailable,
            Err(error) => error.kind() == ErrorKind::Unavailable,
        };
        retrying(ATTEMPTS, call, is_outage).await
    }

    async fn get_from(
        &self,
        base: &str,
        path: &[&str],
        query: Option<(&str, &str)>,
    ) -> Result<Response> {
        // The address is never shown, since it may hold a password.
        let invalid =
            || Error::invalid("`schema_registry.url` must be an http(s) address or 'glue'");
        let url = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(invalid)?;
        url.path_segments_mut().map_err(|()| invalid())?.pop_if_empty().extend(path);
        let request = self.http.client()?.get(url).query(query.as_slice());
        let request = match &self.credentials {
            Some(Credentials::Basic { user, password }) => {
                request.basic_auth(user, Some(password.expose()))
            }
            Some(Credentials::Bearer(token)) => request.bearer_auth(token.expose()),
            None => request,
        };
        let request = (request.build())
            .map_err(|_| Error::invalid("the registry's credentials cannot be sent in a header"))?;
        self.http.send(request).await.map_err(|silence| silence.error)
    }
}

/// A subject such as `:.staging:orders-value` has a context, and so have the subjects that it names.
fn in_context_of(schema: &Value, reference: &Value) -> Value {
    let qualified = schema["subject"].as_str().and_then(|subject| subject.strip_prefix(":."));
    let mut reference = reference.clone();
    if let Some((context, _)) = qualified.and_then(|rest| rest.split_once(':'))
        && let Some(Value::String(subject)) = reference.get_mut("subject")
        && !subject.starts_with(":.")
    {
        *subject = format!(":.{context}:{subject}");
    }
    reference
}

/// The schema's text, and the whole answer.
fn read_schema(response: &Response) -> Result<(String, Value)> {
    let (status, answer) = (response.status, response.json());
    if let Some(text) = answer["schema"].as_str().filter(|_| status.is_success()) {
        return Ok((text.to_owned(), answer));
    }
    let kind = error_kind(status.as_u16());
    let remedy = match kind {
        ErrorKind::Denied => "Check `schema_registry.username` and `.password`, or `.token`",
        ErrorKind::Unavailable => "The next run tries again",
        _ => "Check `schema_registry.url`",
    };
    Err(Error::new(kind, format_args!("the answer was {status}, with no schema. {remedy}")))
}
