//! Deletes the files in a table's folder that its metadata no longer leads to.
//!
//! Invariant: a file is deleted only after it has been unreachable for the grace period. A survey
//! records such files in a list. Once the list is that old, a snapshot fences suspended writers,
//! the table is checked again, and the files go. A lost list only delays that.
//!
//! Writers are fenced before a file is recorded, too. Else one could still commit it, and it would
//! go as soon as its snapshot expired, with its grace period long spent.
//!
//! To a catalog that went back in time, all that newer commits wrote looks unreachable. Nothing is
//! recorded or deleted then.

use std::collections::BTreeSet;
use std::fmt;

use frazil_base::Result;
use frazil_base::stored::Stored;
use frazil_keyed::shuffled_before_erasure;
use frazil_lake::registry::is_table_file;
use frazil_lake::storage::{ObjectInfo, canonical_uri};
use frazil_lake::{Kind, Table};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::report::{TableReport, count};

const DELETES_AT_ONCE: usize = 1_000;
const READS_AT_ONCE: usize = 32;

/// The files that one survey found unreachable.
#[derive(Serialize, Deserialize)]
struct Candidates {
    /// Relative to the table's folder.
    files: Vec<String>,
}

impl Stored for Candidates {
    const NAME: &'static str = "list of unreachable files";
    const FORMAT: u32 = Kind::CleanupList.format();
}

pub(crate) async fn run(table: &Table, options: &Options, report: &mut TableReport) -> Result<()> {
    if !table.allows_cleanup() {
        return Ok(());
    }
    let (storage, grace_ms) = (table.lake().storage(), table.grace_ms());
    let lists = storage.list(&lists_folder(table)).await?;
    let now_ms = table.env().now_ms();
    let age_ms = |list: &ObjectInfo| now_ms - recorded_ms(list);
    if !options.force && lists.iter().any(|list| age_ms(list) < grace_ms / 2) {
        return Ok(());
    }
    if options.deadline.has_passed() {
        report.is_cut_short = true;
        return Ok(());
    }

    let (mut ripe, mut waiting, mut spent) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for list in &lists {
        let Some(Candidates { files }) = table.lake().load(&list.uri).await? else { continue };
        let is_ripe = age_ms(list) >= grace_ms;
        if is_ripe || files.is_empty() {
            spent.push(list.uri.clone());
        }
        if is_ripe { &mut ripe } else { &mut waiting }.extend(files);
    }
    let survey = Survey::of(table).await?;
    let is_listed =
        |among: &BTreeSet<String>, file: &ObjectInfo| among.contains(survey.name_of(file));
    let (mut doomed, mut new): (Vec<_>, Vec<_>) =
        survey.unreachable.iter().cloned().partition(|file| is_listed(&ripe, file));
    // A younger file may yet be committed, and its grace period must not start before that.
    new.retain(|file| !is_listed(&waiting, file) && now_ms - file.modified_ms >= grace_ms);
    if let Some(other) = survey.metadata_of_another_table(&new).await? {
        report.notes.push(Spared::SharesFolder(other).to_string());
        return Ok(());
    }
    survey.table.check_is_newest(&survey.unreachable).await?;

    if !options.dry_run && doomed.iter().chain(&new).any(|file| survey.needs_fence(file)) {
        let fenced = survey.table.fence().await?;
        doomed = unreachable_in(&fenced, doomed).await?;
        new = unreachable_in(&fenced, new).await?;
    }
    report.files_to_delete_later += new.len() as u64;
    if options.dry_run {
        tally(&doomed, report);
        return Ok(());
    }
    survey.record(&new).await?;
    survey.delete(doomed, options, report).await?;
    table.release_lapsed_holds().await?;
    delete_erased_shuffles(table).await?;
    storage.delete(&spent).await
}

/// Leaves the table only its current snapshot, and begins the grace period of all other files. If that
/// is waived, they go at once, and a query that reads one fails.
pub async fn purge(table: &Table, waives_grace: bool) -> Result<Option<Spared>> {
    // No file that is listed by now can be committed after the barrier.
    let (listed, erased_ms) = (table_files(table).await?, table.env().now_ms());
    let table =
        table.barrier(|position| position.erased_ms = erased_ms).await?.expire_all().await?;
    table.lake().forget_set_aside(&table).await?;
    delete_erased_shuffles(&table).await?;
    let survey = Survey::among(&table, listed).await?;
    if let Some(spared) = survey.spared().await? {
        return Ok(Some(spared));
    }
    survey.table.check_is_newest(&survey.unreachable).await?;
    if waives_grace {
        let (files, report) = (survey.unreachable.clone(), &mut TableReport::default());
        survey.delete(files, &Options::default(), report).await?;
    } else {
        survey.record(&survey.unreachable).await?;
    }
    Ok(None)
}

/// Why Frazil deletes none of a table's files.
#[derive(Debug, PartialEq)]
pub enum Spared {
    CleanedByOthers,
    /// With a metadata file of the other table.
    SharesFolder(String),
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CleanedByOthers => f.write_str(
                "Frazil deletes none of its files. The old ones go when its catalog or its owner \
                 cleans up.",
            ),
            Self::SharesFolder(other) => write!(
                f,
                "no files are deleted, since {other} belongs to another table in the same folder. \
                 Move that table, or delete its files if it was dropped."
            ),
        }
    }
}

async fn delete_erased_shuffles(table: &Table) -> Result<()> {
    let uris = Vec::from_iter(shuffled_before_erasure(table).await?.into_iter().map(|it| it.uri));
    if uris.is_empty() { Ok(()) } else { table.lake().storage().delete(&uris).await }
}

/// The files from before the last [`purge`] that are still there, and that the table no longer needs.
pub async fn unpurged(table: &Table) -> Result<Vec<ObjectInfo>> {
    let mut files = Survey::of(table).await?.unreachable;
    // Metadata files hold no values.
    files.retain(|file| {
        file.modified_ms <= table.position().erased_ms && !file.uri.ends_with(".json")
    });
    files.extend(shuffled_before_erasure(table).await?);
    Ok(files)
}

/// `None` if compaction will delete those.
pub async fn spared(table: &Table) -> Result<Option<Spared>> {
    Survey::of(table).await?.spared().await
}

/// A compaction after this deletes those, since a survey is made every half grace period.
pub fn purged_by_ms(table: &Table) -> i64 {
    table.position().erased_ms + table.grace_ms() / 2 * 3
}

async fn table_files(table: &Table) -> Result<Vec<ObjectInfo>> {
    let folder = table.folder() + "/";
    let mut files = table.storage().list(&format!("{folder}metadata/")).await?;
    files.extend(table.storage().list(&format!("{folder}data/")).await?);
    files.retain(|file| file.uri.strip_prefix(&folder).is_some_and(is_table_file));
    Ok(files)
}

fn lists_folder(table: &Table) -> String {
    table.lake().path(Kind::CleanupList, format_args!("{}/", table.uuid()))
}

/// The later of what the surveyor's clock and the storage's said.
fn recorded_ms(list: &ObjectInfo) -> i64 {
    let name = list.uri.rsplit('/').next().unwrap_or_default();
    let named = name.split('-').next().and_then(|time| time.parse().ok());
    list.modified_ms.max(named.unwrap_or(i64::MIN))
}

fn tally(files: &[ObjectInfo], report: &mut TableReport) {
    report.deleted_files += files.len() as u64;
    report.deleted_bytes += files.iter().map(|file| file.size).sum::<u64>();
}

struct Survey {
    table: Table,
    folder: String,
    unreachable: Vec<ObjectInfo>,
    /// When the current snapshot's manifest list was written, by the storage's clock.
    snapshot_ms: Option<i64>,
}

impl Survey {
    async fn of(table: &Table) -> Result<Self> {
        Self::among(table, table_files(table).await?).await
    }

    async fn among(table: &Table, mut files: Vec<ObjectInfo>) -> Result<Self> {
        let folder = table.folder() + "/";

        // Loaded after the listing, so that it knows every listed file that was committed by then.
        let (uuid, table) = (table.uuid(), table.reload().await?);
        let list = table.snapshot().map(|snapshot| canonical_uri(snapshot.manifest_list()));
        let list = files.iter().find(|file| Some(&file.uri) == list.as_ref());
        let snapshot_ms = list.map(|file| file.modified_ms);
        if table.uuid() != uuid {
            files.clear();
        }
        Ok(Self { unreachable: unreachable_in(&table, files).await?, table, folder, snapshot_ms })
    }

    async fn spared(&self) -> Result<Option<Spared>> {
        if !self.table.allows_cleanup()
            || self.table.lake().catalog().capabilities().maintains_tables
        {
            return Ok(Some(Spared::CleanedByOthers));
        }
        Ok(self.metadata_of_another_table(&self.unreachable).await?.map(Spared::SharesFolder))
    }

    async fn record(&self, files: &[ObjectInfo]) -> Result<()> {
        let (files, env) =
            (files.iter().map(|file| self.name_of(file).to_owned()).collect(), self.table.env());
        let list = format!("{}{}-{}.json", lists_folder(&self.table), env.now_ms(), env.uuid());
        self.table.lake().store(&list, &Candidates { files }).await
    }

    fn name_of<'a>(&self, file: &'a ObjectInfo) -> &'a str {
        &file.uri[self.folder.len()..]
    }

    /// A table that was renamed, and another that took its name, can share a folder in some
    /// catalogs. A first version alone is what the loser of a race to create the table leaves.
    async fn metadata_of_another_table(&self, files: &[ObjectInfo]) -> Result<Option<String>> {
        let is_later_version = |file: &&ObjectInfo| {
            file.uri.ends_with(".json") && !self.name_of(file).starts_with("metadata/00000-")
        };
        let uris: Vec<_> =
            files.iter().filter(is_later_version).map(|file| file.uri.clone()).collect();
        let table = self.table.clone();
        let look = move |uri: String| {
            let table = table.clone();
            async move { (table.is_another_tables(&uri).await, uri) }
        };
        let mut looks = stream::iter(uris).map(look).buffered(READS_AT_ONCE).boxed();
        while let Some((is_another_tables, uri)) = looks.next().await {
            if is_another_tables? {
                return Ok(Some(uri));
            }
        }
        Ok(None)
    }

    async fn delete(
        &self,
        files: Vec<ObjectInfo>,
        options: &Options,
        report: &mut TableReport,
    ) -> Result<()> {
        for (index, part) in files.chunks(DELETES_AT_ONCE).enumerate() {
            let (done, total) =
                (index * DELETES_AT_ONCE, count(files.len() as u64, "unreachable file"));
            options.tell(&self.table, format_args!("deleted {done} of {total}"));
            let uris: Vec<_> = part.iter().map(|file| file.uri.clone()).collect();
            self.table.storage().delete(&uris).await?;
            tally(part, report);
        }
        Ok(())
    }

    /// Metadata is written for one attempt on one snapshot, so any later snapshot has fenced it.
    /// Were it otherwise, each fence would leave a file that needs the next, and no table would rest.
    fn needs_fence(&self, file: &ObjectInfo) -> bool {
        self.name_of(file).starts_with("data/")
            || self.snapshot_ms.is_none_or(|snapshot_ms| file.modified_ms >= snapshot_ms)
    }
}

async fn unreachable_in(table: &Table, mut files: Vec<ObjectInfo>) -> Result<Vec<ObjectInfo>> {
    let reachable = table.reachable_files().await?;
    let reachable: BTreeSet<_> = reachable.iter().map(|uri| canonical_uri(uri)).collect();
    files.retain(|file| !reachable.contains(&canonical_uri(&file.uri)));
    Ok(files)
}
