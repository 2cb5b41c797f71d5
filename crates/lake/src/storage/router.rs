//! Sends each URI to the storage for its scheme, since a catalog may keep tables anywhere.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::Result;

use super::{FolderStorage, ObjectInfo, S3Settings, S3Storage, Storage, local_path};

pub(crate) struct Router {
    s3: S3Storage,
}

impl Router {
    pub(crate) fn new(settings: S3Settings) -> Self {
        Self { s3: S3Storage::new(settings) }
    }

    fn route(&self, uri: &str) -> &dyn Storage {
        if local_path(uri).is_some() { &FolderStorage } else { &self.s3 }
    }
}

#[async_trait]
impl Storage for Router {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.route(uri).get(uri).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.route(uri).get_range(uri, range).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.route(uri).put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.route(uri).put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        self.route(folder).list(folder).await
    }

    async fn remove_if_empty(&self, folder: &str) {
        self.route(folder).remove_if_empty(folder).await;
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        let (local, remote): (Vec<_>, Vec<_>) =
            uris.iter().cloned().partition(|uri| local_path(uri).is_some());
        FolderStorage.delete(&local).await?;
        self.s3.delete(&remote).await
    }
}
