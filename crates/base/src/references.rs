//! `${env:NAME}` and `${secret:ARN}`, which keep secrets out of stored definitions.
//!
//! A value is never searched for further references, and never appears in an error.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::aws::{AwsClient, AwsSettings, Service};
use crate::{Env, Error, Result, Secret};

/// How long a rotated secret can go unnoticed.
const KEEP_SECRET_MS: i64 = 300_000;

/// Secrets by id, with the time at which each was fetched.
static FETCHED: Mutex<BTreeMap<String, (Secret, i64)>> = Mutex::new(BTreeMap::new());

/// Replaces each `${env:NAME}` by that variable, each `${secret:ID}` by that Secrets Manager
/// secret, and each `${secret:ID#key}` by one member of a JSON secret. Other text stays.
pub async fn resolve_references(text: &str) -> Result<String> {
    let mut resolved = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        resolved.push_str(before);
        rest = after;
        let Some((source @ ("env" | "secret"), after)) = after.split_once(':') else {
            resolved.push_str("${");
            continue;
        };
        let (name, after) = after.split_once('}').ok_or_else(|| {
            Error::invalid(format_args!(
                "a reference that starts with ${{{source}: lacks its closing }}"
            ))
        })?;
        resolved.push_str(&if source == "env" { variable(name)? } else { secret(name).await? });
        rest = after;
    }
    Ok(resolved + rest)
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        Error::denied(format_args!("${{env:{name}}} has no value. Set that environment variable."))
    })
}

async fn secret(reference: &str) -> Result<String> {
    let Some((id, key)) = reference.split_once('#') else {
        return Ok(fetch(reference).await?.expose().to_owned());
    };
    member(&fetch(id).await?, key).ok_or_else(|| {
        Error::invalid(format_args!("the secret {id} is not a JSON object with a member '{key}'"))
    })
}

fn member(secret: &Secret, key: &str) -> Option<String> {
    match serde_json::from_str::<Value>(secret.expose()).ok()?.get(key)? {
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

async fn fetch(id: &str) -> Result<Secret> {
    let now_ms = Env::system().now_ms();
    let known = FETCHED.lock().get(id).cloned();
    if let Some((secret, _)) = known.filter(|(_, fetched_ms)| now_ms - fetched_ms < KEEP_SECRET_MS)
    {
        return Ok(secret);
    }
    let client = AwsClient::new(AwsSettings::for_arn(id));
    let answer =
        client.call(Service::SECRETS_MANAGER, "GetSecretValue", &json!({"SecretId": id})).await;
    let answer = answer
        .map_err(|failure| failure.error.during(format_args!("cannot read the secret {id}")))?;
    let secret = answer["SecretString"].as_str().map(Secret::new).ok_or_else(|| {
        Error::invalid(format_args!("the secret {id} is binary. Store it as text."))
    })?;
    FETCHED.lock().insert(id.to_owned(), (secret.clone(), now_ms));
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remember(id: &str, value: &str) {
        FETCHED.lock().insert(id.into(), (Secret::new(value), Env::system().now_ms()));
    }

    #[tokio::test]
    async fn references_are_replaced_once_and_other_text_stays() {
        remember("db", r#"{"password": "${env:PATH}", "port": 5432}"#);
        let text = "${x} ${secret:db#password}:${secret:db#port} ${env:PATH} ${";
        let path = std::env::var("PATH").unwrap();
        assert_eq!(
            resolve_references(text).await.unwrap(),
            format!("${{x}} ${{env:PATH}}:5432 {path} ${{")
        );
    }

    #[tokio::test]
    async fn a_broken_reference_is_named_without_any_value() {
        remember("plain", "hunter2");
        for (text, named) in [
            ("hunter2 ${env:FRAZIL_NEVER_SET}", "FRAZIL_NEVER_SET"),
            ("${secret:plain#key}", "'key'"),
            ("${env:hunter2", "closing }"),
        ] {
            let message = resolve_references(text).await.unwrap_err().to_string();
            assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
        }
    }
}
