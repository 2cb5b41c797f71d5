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
use frazil_base::stored::Stored;
use frazil_base::{Error, ErrorKind, Result};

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

    /// Where folders outlast their files. One that has any stays.
    async fn remove_if_empty(&self, _folder: &str) {}

    async fn get_existing(&self, uri: &str) -> Result<Bytes> {
        let content = self.get(uri).await?;
        content.ok_or_else(|| missing(uri))
    }
}

impl dyn Storage + '_ {
    pub(crate) async fn load<T: Stored>(&self, uri: &str) -> Result<Option<T>> {
        let read = |json: Bytes| T::from_json(&json).map_err(|cause| damaged(uri, cause));
        self.get(uri).await?.map(read).transpose()
    }
}

pub fn damaged(uri: &str, cause: Error) -> Error {
    damaged_until("frazil repair", uri, cause)
}

/// Names the object and the remedy, if `cause` says that it is missing or cannot be understood.
pub(crate) fn damaged_until(command: &str, uri: &str, cause: Error) -> Error {
    let error = match cause.kind() {
        ErrorKind::NotFound => Error::not_found(format_args!(
            "{uri} does not exist. If that stays so, run `{command}`."
        )),
        ErrorKind::Internal => {
            Error::needs_repair(format_args!("{uri} is damaged ({cause}). Run `{command}`."))
        }
        _ => return cause,
    };
    error.caused_by(cause)
}

/// For an object that another one names.
pub fn lost(uri: &str) -> Error {
    damaged(uri, missing(uri))
}

/// For the error of a read: whether the object is at fault, and not the way to it.
pub fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NeedsRepair)
}

pub fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if is_damage(&error) => Ok(None),
        read => read.map(Some),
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
