//! Finds a table's missing and damaged files, and what is left of its snapshots without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_base::{Error, Result, SnapshotId};
use futures::TryStreamExt;
use iceberg::spec::{ManifestContentType, ManifestFile, SnapshotRef};

use crate::ancestry::id_of;
use crate::manifests::Entry;
use crate::storage::{canonical_uri, is_damage};
use crate::{Read, ScanFile, Table};

/// How closely to look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// At the sizes of the current snapshot's files.
    Current,
    /// At those of every snapshot.
    History,
    /// Also at every value of the current one.
    Rows,
}

pub struct Damage {
    /// By the object's URI.
    pub faults: BTreeMap<String, Error>,
    /// Set if the current snapshot is not whole.
    pub loss: Option<Loss>,
    /// The newest ancestor that is.
    pub last_whole: Option<SnapshotId>,
    /// The sequence number of the newest snapshot that is not.
    pub(crate) last_broken: Option<i64>,
}

/// A snapshot, parted into what can still be read and what cannot.
pub struct Loss {
    /// How many rows cannot, counting deleted ones.
    pub rows: u64,
    /// The data files that are known to be unreadable.
    pub files: Vec<ScanFile>,
    /// A manifest or a delete file is among the faults, so whole data files are cut off too.
    pub cuts_off_files: bool,
    pub(crate) kept_files: Vec<ScanFile>,
    /// Of those, and of their deletes.
    pub(crate) kept: Vec<Arc<Entry>>,
}

struct Survey<'a> {
    table: &'a Table,
    sizes: BTreeMap<String, u64>,
    faults: BTreeMap<String, Error>,
    /// Whether each manifest and all of its files are whole.
    manifests: BTreeMap<String, bool>,
}

impl Table {
    pub async fn damage(&self, depth: Depth) -> Result<Damage> {
        self.damage_besides(BTreeMap::new(), depth).await
    }

    pub(crate) async fn damage_besides(
        &self,
        faults: BTreeMap<String, Error>,
        depth: Depth,
    ) -> Result<Damage> {
        // The listing only saves requests: what it lacks is looked for by name.
        let listed = self.storage().list(&self.uri("")).await.unwrap_or_default();
        let sizes = listed.into_iter().map(|file| (canonical_uri(&file.uri), file.size)).collect();
        let mut survey = Survey { table: self, sizes, faults, manifests: BTreeMap::new() };
        if depth == Depth::Rows {
            survey.read_rows().await?;
        }
        let line = crate::ancestry::ancestors(self.metadata(), self.snapshot()).map(id_of);
        let line = BTreeSet::from_iter(line);
        let mut snapshots = Vec::from_iter(self.metadata().snapshots().cloned());
        snapshots.retain(|it| depth > Depth::Current || Some(it) == self.snapshot());
        snapshots.sort_by_key(|it| std::cmp::Reverse(it.sequence_number()));
        let (mut loss, mut last_whole, mut last_broken) = (None, None, None);
        for snapshot in &snapshots {
            if survey.is_whole(snapshot).await? {
                last_whole = last_whole.or(Some(id_of(snapshot)).filter(|id| line.contains(id)));
                continue;
            }
            last_broken = last_broken.or(Some(snapshot.sequence_number()));
            if Some(snapshot) == self.snapshot() {
                loss = Some(survey.loss().await?);
            }
        }
        Ok(Damage { faults: survey.faults, loss, last_whole, last_broken })
    }

    /// The data files and the delete files of this version's snapshot.
    pub(crate) async fn live_entries(&self) -> Result<Vec<Arc<Entry>>> {
        self.all_entries(self.manifests_of(self.snapshot()).await?.to_vec()).await
    }

    /// Fails unless a file is there, and as long as its table says.
    pub(crate) async fn check_length(&self, uri: &str, bytes: u64) -> Result<()> {
        match self.storage().get_range(uri, bytes.saturating_sub(1)..bytes).await {
            Ok(last) if last.is_empty() => Err(self.too_short(uri, bytes)),
            outcome => outcome.map(drop).map_err(|error| self.damaged(uri, error)),
        }
    }
}

impl Survey<'_> {
    /// `None` for damage, which it notes.
    fn unless_damaged<T>(&mut self, uri: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(fault) if is_damage(&fault) => {
                self.faults.entry(uri.to_owned()).or_insert(fault);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    async fn has_file(&mut self, uri: &str, bytes: u64) -> Result<bool> {
        if self.faults.contains_key(uri) {
            return Ok(false);
        } else if self.sizes.get(&canonical_uri(uri)).is_some_and(|size| *size >= bytes) {
            return Ok(true);
        }
        let outcome = self.table.check_length(uri, bytes).await;
        Ok(self.unless_damaged(uri, outcome)?.is_some())
    }

    async fn manifests_of(&mut self, snapshot: &SnapshotRef) -> Result<Option<Vec<ManifestFile>>> {
        let outcome = self.table.manifests_of(Some(snapshot)).await;
        Ok(self.unless_damaged(snapshot.manifest_list(), outcome)?.map(|all| all.to_vec()))
    }

    async fn entries_of(&mut self, manifest: &ManifestFile) -> Result<Option<Vec<Arc<Entry>>>> {
        let uri = &manifest.manifest_path;
        // Other engines also open a manifest that lists no live file.
        if !self.has_file(uri, manifest.manifest_length.unsigned_abs()).await? {
            return Ok(None);
        }
        let outcome = self.table.entries_of(manifest).await;
        Ok(self.unless_damaged(uri, outcome)?.map(|all| all.to_vec()))
    }

    async fn is_whole(&mut self, snapshot: &SnapshotRef) -> Result<bool> {
        let Some(manifests) = self.manifests_of(snapshot).await? else { return Ok(false) };
        for manifest in &manifests {
            if !self.manifests.contains_key(&manifest.manifest_path) {
                let entries = self.entries_of(manifest).await?;
                let mut is_whole = entries.is_some();
                for entry in entries.unwrap_or_default() {
                    let file = &entry.file;
                    is_whole &= self.has_file(file.file_path(), file.file_size_in_bytes()).await?;
                }
                self.manifests.insert(manifest.manifest_path.clone(), is_whole);
            }
        }
        Ok(manifests.iter().all(|manifest| self.manifests[&manifest.manifest_path]))
    }

    /// The current snapshot's manifests that can be read, and the contents of any that cannot.
    async fn readable(&mut self) -> Result<(Vec<ManifestFile>, Vec<ManifestContentType>)> {
        let Some(snapshot) = self.table.snapshot() else { return Ok(Default::default()) };
        let Some(manifests) = self.manifests_of(snapshot).await? else {
            return Ok((Vec::new(), vec![ManifestContentType::Data]));
        };
        let (mut readable, mut lost) = (Vec::new(), Vec::new());
        for manifest in manifests {
            match self.entries_of(&manifest).await? {
                Some(_) => readable.push(manifest),
                None if crate::manifests::live_count(&manifest) == Some(0) => {}
                None => lost.push(manifest.content),
            }
        }
        Ok((readable, lost))
    }

    async fn read_rows(&mut self) -> Result<()> {
        let (table, (readable, _)) = (self.table, self.readable().await?);
        for file in table.files_in(&readable, -1).await? {
            for delete in &file.deletes {
                let alone = ScanFile { deletes: vec![delete.clone()], ..file.clone() };
                let outcome = table.deleted_positions(&alone).await;
                self.unless_damaged(delete.file().file_path(), outcome)?;
            }
            let bare = ScanFile { deletes: Vec::new(), ..file };
            let batches = table.read(&bare, Read::default()).map_ok(drop);
            let outcome = batches.try_collect::<()>().await;
            self.unless_damaged(bare.path(), outcome)?;
        }
        Ok(())
    }

    async fn loss(&mut self) -> Result<Loss> {
        let (table, (readable, lost)) = (self.table, self.readable().await?);
        let is_lost = |uri: &str| self.faults.contains_key(uri);
        let (files, mut kept_files): (Vec<_>, Vec<_>) =
            table.files_in(&readable, -1).await?.into_iter().partition(|it| is_lost(it.path()));
        let whole = kept_files.len();
        // Without its deletes, a file would bring deleted rows back.
        let knows_deletes = !lost.contains(&ManifestContentType::Deletes);
        kept_files.retain(|file| knows_deletes && !file.delete_paths().into_iter().any(is_lost));
        let mut kept = table.all_entries(readable).await?;
        let paths =
            kept_files.iter().flat_map(|it| it.delete_paths().into_iter().chain([it.path()]));
        let paths = BTreeSet::from_iter(paths);
        kept.retain(|entry| paths.contains(entry.file.file_path()));
        let known = table.total("total-records");
        let rows = match known.filter(|_| !lost.is_empty() || kept_files.len() < whole) {
            Some(total) => total.saturating_sub(kept_files.iter().map(ScanFile::rows).sum()),
            None => files.iter().map(ScanFile::rows).sum(),
        };
        let cuts_off_files = !lost.is_empty() || kept_files.len() < whole;
        Ok(Loss { rows, files, cuts_off_files, kept_files, kept })
    }
}
