//! Data files and delete files, as manifests describe them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use iceberg::spec::{DataFile, Datum, PrimitiveLiteral};
use tokio::sync::OnceCell;

use crate::manifests::Entry;
use crate::partition_values::are_equal;

pub(super) const PATH_FIELD_ID: i32 = 2_147_483_546;

/// A live data file, with the delete files that may apply to it.
#[derive(Clone, Debug)]
pub struct ScanFile {
    pub(crate) entry: Arc<Entry>,
    pub deletes: Vec<Arc<DeleteFile>>,
}

impl ScanFile {
    pub fn file(&self) -> &DataFile {
        &self.entry.file
    }

    pub fn path(&self) -> &str {
        self.entry.file.file_path()
    }

    pub fn spec_id(&self) -> i32 {
        self.entry.spec_id
    }

    /// The data sequence number. Packing gives a file the highest of its inputs.
    pub fn sequence(&self) -> i64 {
        self.entry.sequence
    }

    /// Counts deleted rows too.
    pub fn rows(&self) -> u64 {
        self.entry.file.record_count()
    }

    pub fn bytes(&self) -> u64 {
        self.entry.file.file_size_in_bytes()
    }

    pub fn delete_paths(&self) -> BTreeSet<&str> {
        self.deletes.iter().map(|delete| delete.file().file_path()).collect()
    }

    pub(crate) fn delete_ids(&self) -> impl Iterator<Item = &str> {
        self.deletes.iter().map(|delete| delete.id.as_str())
    }

    /// What names those of its deletes that cover no other data file, for their removal.
    pub fn own_deletes(&self) -> impl Iterator<Item = &str> {
        let own = self.deletes.iter().filter(|delete| delete.only_target().is_some());
        own.map(|delete| delete.id.as_str())
    }
}

/// Its path, and for a deletion vector its place, since several may share a file.
pub(crate) fn id_of_file(file: &DataFile) -> Cow<'_, str> {
    match file.content_offset() {
        Some(offset) => format!("{}#{offset}", file.file_path()).into(),
        None => file.file_path().into(),
    }
}

#[derive(Debug)]
pub struct DeleteFile {
    id: String,
    entry: Arc<Entry>,
    /// Kept only where several data files share this one, so that it is read once.
    pub(super) shared: OnceCell<HashMap<String, Vec<u64>>>,
}

impl DeleteFile {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self { id: id_of_file(&entry.file).into_owned(), entry, shared: OnceCell::new() }
    }

    pub fn file(&self) -> &DataFile {
        &self.entry.file
    }

    /// The data file that it covers, if it covers just one.
    pub fn only_target(&self) -> Option<String> {
        let bounded = self.path_bounds().filter(|(lower, upper)| lower == upper);
        self.file().referenced_data_file().or_else(|| bounded.map(|(path, _)| path.to_owned()))
    }

    pub(super) fn may_apply_to(&self, data: &Entry) -> bool {
        let path = data.file.file_path();
        let same_partition = self.entry.spec_id == data.spec_id
            && are_equal(self.file().partition(), data.file.partition());
        self.entry.sequence >= data.sequence
            && (same_partition || self.only_target().is_some())
            && self.path_bounds().is_none_or(|(lower, upper)| (lower..=upper).contains(&path))
    }

    fn path_bounds(&self) -> Option<(&str, &str)> {
        fn path(bounds: &HashMap<i32, Datum>) -> Option<&str> {
            match bounds.get(&PATH_FIELD_ID)?.literal() {
                PrimitiveLiteral::String(path) => Some(path),
                _ => None,
            }
        }
        path(self.file().lower_bounds()).zip(path(self.file().upper_bounds()))
    }
}
