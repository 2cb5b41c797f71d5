//! The storage of a catalog that was named over HTTP. Such a catalog says where its tables' files
//! are, and must not be able to point at this machine's files or at Frazil's own objects.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Error, Result};

use super::{ObjectInfo, Storage, local_path};
use crate::registry::INTERNAL_FOLDER;

pub(crate) struct Confined(pub Arc<dyn Storage>);

impl Confined {
    fn admit(&self, uri: &str) -> Result<&dyn Storage> {
        if local_path(uri).is_some()
            || uri.split('/').any(|part| [INTERNAL_FOLDER, ".."].contains(&part))
        {
            return Err(Error::denied(format_args!(
                "a catalog that was defined over HTTP cannot reach {uri}. Define it with `frazil apply`."
            )));
        }
        Ok(&*self.0)
    }
}

#[async_trait]
impl Storage for Confined {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        self.admit(uri)?.get(uri).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.admit(uri)?.get_range(uri, range).await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        self.admit(uri)?.put(uri, content).await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        self.admit(uri)?.put_if_absent(uri, content).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        self.admit(folder)?.list(folder).await
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        uris.iter().try_for_each(|uri| self.admit(uri).map(drop))?;
        self.0.delete(uris).await
    }
}

#[cfg(test)]
mod tests {
    use frazil_base::{Env, ErrorKind};

    use super::*;
    use crate::storage::MemoryStorage;

    #[tokio::test]
    async fn local_files_and_internal_objects_are_out_of_reach() {
        let storage = Confined(Arc::new(MemoryStorage::new(Env::system())));
        for uri in
            ["file:///data/a.parquet", "/data/a.parquet", "s3://bucket/_frazil/definitions/1.json"]
        {
            assert_eq!(storage.get(uri).await.unwrap_err().kind(), ErrorKind::Denied, "{uri}");
        }
        assert_eq!(storage.get("s3://bucket/shop/orders/a.parquet").await.unwrap(), None);
    }
}
