//! Objects in this process's memory, for tests and simulation.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Env, Result};
use parking_lot::Mutex;

use super::{ObjectInfo, Storage};

pub struct MemoryStorage {
    env: Env,
    objects: Mutex<BTreeMap<String, Object>>,
}

struct Object {
    content: Bytes,
    modified_ms: i64,
}

impl MemoryStorage {
    /// Objects are dated by the clock of `env`.
    pub fn new(env: Env) -> Self {
        Self { env, objects: Mutex::default() }
    }

    fn object(&self, content: Bytes) -> Object {
        Object { content, modified_ms: self.env.now_ms() }
    }
}

#[async_trait]
impl Storage for MemoryStorage {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        Ok(self.objects.lock().get(uri).map(|object| object.content.clone()))
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        let content = self.get_existing(uri).await?;
        let end = range.end.min(content.len() as u64);
        Ok(content.slice(range.start.min(end) as usize..end as usize))
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.objects.lock().insert(uri.to_owned(), self.object(content));
        Ok(())
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        let mut objects = self.objects.lock();
        let absent = !objects.contains_key(uri);
        if absent {
            objects.insert(uri.to_owned(), self.object(content));
        }
        Ok(absent)
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let objects = self.objects.lock();
        let inside =
            objects.range(folder.to_owned()..).take_while(|(uri, _)| uri.starts_with(folder));
        let describe = |(uri, object): (&String, &Object)| ObjectInfo {
            uri: uri.clone(),
            size: object.content.len() as u64,
            modified_ms: object.modified_ms,
        };
        Ok(inside.map(describe).collect())
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        let mut objects = self.objects.lock();
        for uri in uris {
            objects.remove(uri);
        }
        Ok(())
    }
}
