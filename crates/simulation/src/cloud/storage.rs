//! Storage, as a process reaches it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::Result;
use frazil_lake::storage::{ObjectInfo, Storage};

use super::process::Request;
use super::{Fault, Process};

impl Process {
    /// What a request must own, since it may outlive its sender.
    fn addressed(&self, uri: &str) -> (Arc<dyn Storage>, String) {
        (self.cloud.direct.storage().clone(), uri.to_owned())
    }

    fn loses_hint(&self, uri: &str) -> bool {
        uri.contains("/_frazil/commits/") && self.meets(Fault::LostHint)
    }
}

#[async_trait]
impl Storage for Process {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        let (storage, key) = self.addressed(uri);
        self.send(Request::Get, uri, async move { storage.get(&key).await }).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        let (storage, key) = self.addressed(uri);
        self.send(Request::Get, uri, async move { storage.get_range(&key, range).await }).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        if self.loses_hint(uri) {
            return Ok(());
        }
        let (storage, key) = self.addressed(uri);
        self.send(Request::Put, uri, async move { storage.put(&key, content).await }).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        if self.loses_hint(uri) {
            return Ok(true);
        }
        let (storage, key) = self.addressed(uri);
        let put = async move { storage.put_if_absent(&key, content).await };
        Ok(self.send(Request::Put, uri, put).await? && !self.meets(Fault::FalseConflict))
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let (storage, key) = self.addressed(folder);
        self.send(Request::List, folder, async move { storage.list(&key).await }).await
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        let Some(first) = uris.first().filter(|uri| !self.loses_hint(uri)) else { return Ok(()) };
        let (cloud, uris) = (self.cloud.clone(), uris.to_vec());
        let delete = async move {
            cloud.direct.storage().delete(&uris).await?;
            cloud.deleted.lock().extend(uris);
            Ok(())
        };
        self.send(Request::Delete, first, delete).await
    }
}
