//! Lists the files of a snapshot and reads them.

mod appended;
mod bounds;
mod deletes;
mod difference;
mod file;
mod keys;
mod locate;
mod parallel;
mod reader;
mod width;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use frazil_base::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, ManifestContentType, ManifestFile, SnapshotRef};

pub use self::appended::Appended;
pub use self::bounds::Bounds;
pub(crate) use self::deletes::{delete_schema, parse as parse_deletes, vector_in};
pub use self::difference::{Difference, Slice};
pub(crate) use self::file::id_of_file;
pub use self::file::{DeleteFile, ScanFile};
pub use self::keys::{Key, KeyId, KeyIndex, SortedKeys, encode_rows};
pub use self::locate::Locator;
pub use self::reader::{BatchStream, OpenFile, Read};
pub(crate) use self::width::width_suffix;
use crate::Table;
use crate::manifests::Entry;
use crate::storage::is_damage;

const MANIFESTS_AT_ONCE: usize = 16;

impl Table {
    /// Every live data file, oldest first.
    pub async fn files(&self) -> Result<Vec<ScanFile>> {
        self.files_after(-1).await
    }

    /// Skips whole manifests that are no newer than `sequence`.
    pub(crate) async fn files_after(&self, sequence: i64) -> Result<Vec<ScanFile>> {
        self.files_in(&self.manifests_of(self.snapshot()).await?, sequence).await
    }

    pub(crate) async fn files_in(
        &self,
        manifests: &[ManifestFile],
        sequence: i64,
    ) -> Result<Vec<ScanFile>> {
        let newer = manifests.iter().filter(|manifest| manifest.sequence_number > sequence);
        let (delete_manifests, data_manifests): (Vec<_>, Vec<_>) =
            newer.cloned().partition(|manifest| manifest.content == ManifestContentType::Deletes);

        let mut for_one_file: HashMap<String, Vec<Arc<DeleteFile>>> = HashMap::new();
        let mut for_several = Vec::new();
        for entry in self.all_entries(delete_manifests).await? {
            if entry.file.content_type() == DataContentType::EqualityDeletes {
                return Err(Error::invalid(format_args!(
                    "table {} has equality deletes, which Frazil does not read. Have the engine \
                     that wrote them rewrite the table's data files.",
                    self.name()
                )));
            }
            let delete = Arc::new(DeleteFile::new(entry));
            match delete.only_target() {
                Some(path) => for_one_file.entry(path).or_default().push(delete),
                None => for_several.push(delete),
            }
        }

        let mut entries = self.all_entries(data_manifests).await?;
        entries.retain(|entry| entry.sequence > sequence);
        entries.sort_by(|a, b| {
            (a.sequence, a.file.file_path()).cmp(&(b.sequence, b.file.file_path()))
        });
        let with_deletes = |entry: Arc<Entry>| {
            let own = for_one_file.get(entry.file.file_path()).into_iter().flatten();
            let deletes = own.chain(&for_several).filter(|delete| delete.may_apply_to(&entry));
            ScanFile { deletes: deletes.cloned().collect(), entry }
        };
        Ok(entries.into_iter().map(with_deletes).collect())
    }

    pub(crate) async fn all_entries(
        &self,
        manifests: Vec<ManifestFile>,
    ) -> Result<Vec<Arc<Entry>>> {
        let reads =
            stream::iter(manifests).map(|manifest| async move { self.entries_of(&manifest).await });
        let lists: Vec<_> = reads.buffered(MANIFESTS_AT_ONCE).try_collect().await?;
        Ok(lists.iter().flat_map(|entries| entries.iter().cloned()).collect())
    }

    pub async fn manifest_count(&self) -> Result<usize> {
        Ok(self.manifests_of(self.snapshot()).await?.len())
    }

    /// Every file that this version's metadata leads to, in any snapshot, as it is spelt there.
    pub async fn reachable_files(&self) -> Result<BTreeSet<String>> {
        let metadata = self.metadata();
        let mut reachable = BTreeSet::from([self.loaded().metadata_location.clone()]);
        reachable.extend(metadata.metadata_log().iter().map(|log| log.metadata_file.clone()));
        reachable.extend(metadata.statistics_iter().map(|file| file.statistics_path.clone()));
        reachable
            .extend(metadata.partition_statistics_iter().map(|file| file.statistics_path.clone()));
        let snapshots = self.kept_snapshots().into_iter().cloned().collect::<Vec<_>>();
        let list = |snapshot: SnapshotRef| async move {
            (self.manifests_of(Some(&snapshot)).await, snapshot)
        };
        let mut lists = stream::iter(snapshots).map(list).buffered(MANIFESTS_AT_ONCE);
        while let Some((manifests, snapshot)) = lists.next().await {
            reachable.insert(snapshot.manifest_list().to_owned());
            let follow = async {
                let mut manifests = manifests?.to_vec();
                manifests.retain(|manifest| !reachable.contains(&manifest.manifest_path));
                Ok::<_, Error>((self.all_entries(manifests.clone()).await?, manifests))
            };
            let is_held = metadata.snapshot_by_id(snapshot.snapshot_id()).is_none();
            let (entries, manifests) = match follow.await {
                // Another engine's cleanup took it, and its reader is told so.
                Err(error) if is_held && is_damage(&error) => continue,
                followed => followed?,
            };
            reachable.extend(manifests.into_iter().map(|manifest| manifest.manifest_path));
            reachable.extend(entries.iter().map(|entry| entry.file.file_path().to_owned()));
        }
        Ok(reachable)
    }
}
