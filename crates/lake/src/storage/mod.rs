//! Objects by full URI: `file:///folder/name`, `s3://bucket/key` or `memory://name`.
//!
//! An object appears whole or not at all, and is durable when its put returns.

mod confined;
mod folder;
mod memory;
mod router;
mod s3;
mod uri;

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Error, Result};

pub(crate) use confined::Confined;
pub use folder::FolderStorage;
pub use memory::MemoryStorage;
pub(crate) use router::Router;
pub(crate) use s3::CredentialSource;
pub use s3::{S3Settings, S3Storage};
pub use uri::{canonical_uri, path_segment};
pub(crate) use uri::{local_path, root_uri};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectInfo {
    pub uri: String,
    pub size: u64,
    pub modified_ms: i64,
}

#[async_trait]
pub trait Storage: Send + Sync {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>>;

    /// Fails with `NotFound` when the object is missing. A range is cut at the object's end.
    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes>;

    async fn put(&self, uri: &str, content: Bytes) -> Result<()>;

    /// Returns `false`, and changes nothing, when the object exists. After a retry inside the
    /// call, the object that exists may be this call's own.
    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool>;

    /// Every object at any depth under `folder`, which ends in `/`, in order of URI.
    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>>;

    /// Missing objects are no error.
    async fn delete(&self, uris: &[String]) -> Result<()>;

    async fn get_existing(&self, uri: &str) -> Result<Bytes> {
        let content = self.get(uri).await?;
        content.ok_or_else(|| missing(uri))
    }
}

fn missing(uri: &str) -> Error {
    Error::not_found(format_args!("{uri} does not exist"))
}

fn unreachable_scheme(uri: &str) -> Error {
    Error::invalid(format_args!(
        "cannot reach {uri}: Frazil works with folders and s3:// locations"
    ))
}
