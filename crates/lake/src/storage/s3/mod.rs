//! Objects on S3, or on any store with its API and conditional puts.

mod client;
mod multipart;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;
use frazil_base::http::root_cause;
use frazil_base::{Context, Error, ErrorKind, Result};
use tokio::sync::OnceCell;

use super::{ObjectInfo, Storage};
use client::{ATTEMPT_TIMEOUT, Object, failure, status};

pub(crate) use client::CredentialSource;
pub use client::S3Settings;

/// For the two failures that the SDK does not retry: a broken body, and a conditional put that
/// met another in flight.
const OWN_ATTEMPTS: u32 = 4;
const KEYS_PER_DELETE: usize = 1000;

pub struct S3Storage {
    settings: S3Settings,
    credentials: Option<Arc<dyn CredentialSource>>,
    client: OnceCell<Client>,
}

impl S3Storage {
    pub fn new(settings: S3Settings) -> Self {
        Self { settings, credentials: None, client: OnceCell::new() }
    }

    pub(crate) fn with_credentials(self, credentials: Arc<dyn CredentialSource>) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    async fn client(&self) -> &Client {
        self.client
            .get_or_init(|| Box::pin(client::start(&self.settings, self.credentials.clone())))
            .await
    }

    async fn download(&self, uri: &str, range: Option<String>) -> Result<Option<Bytes>> {
        let Object { bucket, key, .. } = Object::at(uri)?;
        let request = self.client().await.get_object().bucket(bucket).key(key).set_range(range);
        let mut attempt = 1;
        loop {
            let response = match request.clone().send().await {
                Ok(response) => response,
                Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
                Err(error) if status(&error) == Some(416) => return Ok(Some(Bytes::new())),
                Err(error) => return Err(failure("read", uri, error)),
            };
            match receive(response.body, response.content_length).await {
                Ok(content) => return Ok(Some(content)),
                Err(cause) if attempt == OWN_ATTEMPTS => {
                    return Err(Error::unavailable(format_args!("cannot read {uri}: {cause}")));
                }
                Err(_) => attempt += 1,
            }
        }
    }

    async fn delete_keys(&self, bucket: &str, keys: &[&str]) -> Result<()> {
        let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(*key).build());
        let objects = objects.collect::<Result<_, _>>().or_internal("a key to delete")?;
        let delete = Delete::builder().set_objects(Some(objects)).quiet(true).build();
        let request = self.client().await.delete_objects().bucket(bucket);
        let sent = request.delete(delete.or_internal("the keys to delete")?).send().await;
        let answer =
            sent.map_err(|error| failure("delete from", &format!("s3://{bucket}"), error))?;
        let Some(refused) = answer.errors().iter().find(|error| error.code() != Some("NoSuchKey"))
        else {
            return Ok(());
        };
        let (key, code) = (refused.key().unwrap_or_default(), refused.code().unwrap_or_default());
        let kind = if code == "AccessDenied" { ErrorKind::Denied } else { ErrorKind::Unavailable };
        Err(Error::new(kind, format_args!("cannot delete s3://{bucket}/{key}: S3 answered {code}")))
    }
}

/// Gives up when nothing arrives for a while, however long the whole takes.
async fn receive(mut body: ByteStream, length: Option<i64>) -> Result<Bytes, String> {
    let mut content = Vec::with_capacity(length.unwrap_or(0).clamp(0, 1 << 28) as usize);
    loop {
        match tokio::time::timeout(ATTEMPT_TIMEOUT, body.try_next()).await {
            Ok(Ok(Some(chunk))) => content.extend_from_slice(&chunk),
            Ok(Ok(None)) => return Ok(content.into()),
            Ok(Err(error)) => return Err(root_cause(&error)),
            Err(_) => return Err("the download stalled".to_owned()),
        }
    }
}

#[async_trait]
impl Storage for S3Storage {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.download(uri, None).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        // HTTP has no empty range, so ask for a byte and drop it.
        let last = range.end.saturating_sub(1).max(range.start);
        let content = self.download(uri, Some(format!("bytes={}-{last}", range.start))).await?;
        let content = content.ok_or_else(|| super::missing(uri))?;
        Ok(if range.is_empty() { Bytes::new() } else { content })
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        let (client, object) = (self.client().await, Object::at(uri)?);
        if content.len() > 2 * multipart::PART_BYTES {
            return multipart::upload(client, object, content).await;
        }
        let request = client.put_object().bucket(object.bucket).key(object.key);
        request.body(content.into()).send().await.map_err(|error| failure("write", uri, error))?;
        Ok(())
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        let Object { bucket, key, .. } = Object::at(uri)?;
        let mut attempt = 1;
        loop {
            let request = self.client().await.put_object().bucket(bucket).key(key);
            match request.if_none_match("*").body(content.clone().into()).send().await {
                Ok(_) => return Ok(true),
                Err(error) if status(&error) == Some(412) => return Ok(false),
                Err(error) if status(&error) == Some(409) && attempt < OWN_ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(25 << attempt)).await;
                    attempt += 1;
                }
                Err(error) => return Err(failure("write", uri, error)),
            }
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let Object { bucket, key: prefix, .. } = Object::at(folder)?;
        let request = self.client().await.list_objects_v2().bucket(bucket).prefix(prefix);
        let mut pages = request.into_paginator().send();
        let mut objects = Vec::new();
        while let Some(page) = pages.next().await {
            for object in page.map_err(|error| failure("list", folder, error))?.contents() {
                // Consoles and some stores show a folder as an empty object that ends in `/`.
                let name = object.key().filter(|key| !key.ends_with('/'));
                let Some(name) = name.and_then(|key| key.strip_prefix(prefix)) else { continue };
                let modified = object.last_modified().and_then(|time| time.to_millis().ok());
                objects.push(ObjectInfo {
                    uri: format!("{folder}{name}"),
                    size: object.size().unwrap_or(0).unsigned_abs(),
                    modified_ms: modified.ok_or_else(|| {
                        Error::internal(format_args!("S3 lists {folder}{name} without a date"))
                    })?,
                });
            }
        }
        // Directory buckets, and stores built on a file system, list in another order.
        objects.sort_by(|a, b| a.uri.cmp(&b.uri));
        Ok(objects)
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        let mut keys_by_bucket = BTreeMap::<_, Vec<_>>::new();
        for uri in uris {
            let Object { bucket, key, .. } = Object::at(uri)?;
            keys_by_bucket.entry(bucket).or_default().push(key);
        }
        for (bucket, keys) in keys_by_bucket {
            for keys in keys.chunks(KEYS_PER_DELETE) {
                self.delete_keys(bucket, keys).await?;
            }
        }
        Ok(())
    }
}
