//! Manifests and manifest lists never change, so recent ones are kept.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_base::SnapshotId;
use iceberg::spec::{DataFile, ManifestFile};
use parking_lot::Mutex;

/// A live file, with what it inherits from its manifest filled in.
#[derive(Debug)]
pub(crate) struct Entry {
    pub file: DataFile,
    pub spec_id: i32,
    pub snapshot_id: SnapshotId,
    pub sequence: i64,
    pub file_sequence: i64,
}

#[derive(Default)]
pub(crate) struct ManifestCache {
    pub lists: Recent<ManifestFile, 4_000>,
    pub manifests: Recent<Arc<Entry>, 8_000>,
}

/// Holds between one and two times `ITEMS` items, of the lists used most recently.
pub(crate) struct Recent<T, const ITEMS: usize>(Mutex<Generations<T>>);

struct Generations<T> {
    young: HashMap<String, Arc<[T]>>,
    young_items: usize,
    old: HashMap<String, Arc<[T]>>,
}

impl<T, const ITEMS: usize> Default for Recent<T, ITEMS> {
    fn default() -> Self {
        Self(Mutex::new(Generations { young: HashMap::new(), young_items: 0, old: HashMap::new() }))
    }
}

impl<T, const ITEMS: usize> Recent<T, ITEMS> {
    pub fn get(&self, uri: &str) -> Option<Arc<[T]>> {
        let mut cache = self.0.lock();
        if let Some(items) = cache.young.get(uri) {
            return Some(items.clone());
        }
        let items = cache.old.remove(uri)?;
        drop(cache);
        Some(self.put(uri, items))
    }

    pub fn put(&self, uri: &str, items: Arc<[T]>) -> Arc<[T]> {
        let mut cache = self.0.lock();
        if cache.young_items > ITEMS {
            cache.old = std::mem::take(&mut cache.young);
            cache.young_items = 0;
        }
        cache.young_items += items.len() + 1;
        cache.young.insert(uri.to_owned(), items.clone());
        items
    }
}
