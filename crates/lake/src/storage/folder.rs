//! Objects as local files.
//!
//! Invariant: a file gets its name only once its content is on disk, and a put returns only once
//! that name is on disk too. So a commit never refers to a file that a power cut can take away.

use std::fs::{self, File};
use std::io::{self, ErrorKind as IoKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use frazil_base::{Context, Error, Result, ThreadPool};
use tempfile::NamedTempFile;

use super::{ObjectInfo, Storage, local_path};

/// Starts the name of a file that is still being written. Listings leave such files out.
const DRAFT_PREFIX: &str = ".frazil-draft-";
/// A draft this old was left by a killed process, and the next listing removes it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Dead letters hold records as they came, so the users who may read tables may not read these.
const PRIVATE_FOLDER: &str = "_frazil/dead-letters";

/// More than the cores, since they also wait for the disk.
static DISK_THREADS: ThreadPool = ThreadPool::with_spare(4);

pub struct FolderStorage;

#[async_trait]
impl Storage for FolderStorage {
    async fn get(&self, uri: &str) -> Result<Option<Bytes>> {
        on_disk("read", uri, |path| Ok(unless_missing(fs::read(path))?.map(Bytes::from))).await
    }

    async fn get_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        on_disk("read", uri, move |path| {
            let mut file = File::open(path)?;
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut content = vec![0; length as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut content)?;
            Ok(content.into())
        })
        .await
    }

    async fn put(&self, uri: &str, content: Bytes) -> Result<()> {
        on_disk("write", uri, move |path| {
            draft_beside(path, &content)?.persist(path)?;
            sync_name(path)
        })
        .await
    }

    async fn put_if_absent(&self, uri: &str, content: Bytes) -> Result<bool> {
        on_disk("write", uri, move |path| {
            if path.exists() {
                return Ok(false);
            }
            match draft_beside(path, &content)?.persist_noclobber(path) {
                Ok(_) => sync_name(path).map(|()| true),
                Err(failure) if failure.error.kind() == IoKind::AlreadyExists => Ok(false),
                Err(failure) => Err(failure.error),
            }
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<ObjectInfo>> {
        let folder_uri = folder.trim_end_matches('/').to_owned();
        on_disk("list", folder, move |path| {
            keep_private(path);
            let mut objects = Vec::new();
            walk(path, &folder_uri, &mut objects)?;
            objects.sort_by(|a, b| a.uri.cmp(&b.uri));
            Ok(objects)
        })
        .await
    }

    async fn remove_if_empty(&self, folder: &str) {
        on_disk("remove", folder, remove_empty).await.ok();
    }

    async fn delete(&self, uris: &[String]) -> Result<()> {
        for uri in uris {
            on_disk("delete", uri, |path| unless_missing(fs::remove_file(path))).await?;
        }
        Ok(())
    }
}

async fn on_disk<T: Send + 'static>(
    verb: &str,
    uri: &str,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let path = local_path(uri)
        .filter(|path| !path.components().any(|part| part == Component::ParentDir))
        .ok_or_else(|| Error::invalid(format_args!("{uri} is not an absolute path without `..`")))?
        .to_owned();
    let outcome = DISK_THREADS.spawn(move || work(&path)).await;
    outcome.or_internal("a file thread")?.map_err(|error| {
        let cause = format!("cannot {verb} {uri}: {error}");
        match error.kind() {
            IoKind::NotFound => Error::not_found(cause),
            IoKind::PermissionDenied | IoKind::ReadOnlyFilesystem => Error::denied(cause),
            IoKind::StorageFull | IoKind::QuotaExceeded => {
                Error::unavailable(format_args!("{cause}. Free some space and run again."))
            }
            IoKind::InvalidFilename | IoKind::InvalidInput | IoKind::NotADirectory => {
                Error::invalid(cause)
            }
            _ => Error::unavailable(cause),
        }
    })
}

fn remove_empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == IoKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes and syncs `content` under a temporary name in the folder of `path`.
fn draft_beside(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(IoKind::InvalidInput)?;
    create_folder(folder)?;
    keep_private(folder);
    // Unlike an ordinary temporary file, this one gets the user's usual permissions.
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .make_in(folder, |path| File::create_new(path))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    if let Some(parent) = folder.parent() {
        create_folder(parent)?;
    }
    match fs::create_dir(folder) {
        Err(error) if error.kind() != IoKind::AlreadyExists => Err(error),
        _ => sync_name(folder),
    }
}

/// Rights that its owner gives to a group afterwards stay.
fn keep_private(folder: &Path) {
    let is_open =
        |it: &&Path| fs::metadata(it).is_ok_and(|it| it.permissions().mode() & 0o007 != 0);
    let private = folder.ancestors().find(|it| it.ends_with(PRIVATE_FOLDER));
    if let Some(open) = private.filter(is_open)
        && let Err(error) = fs::set_permissions(open, fs::Permissions::from_mode(0o700))
    {
        tracing::warn!(folder = %open.display(), %error, "other users can read the dead letters");
    }
}

fn sync_name(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Files may vanish while this runs. Links are not followed, so cleanup never leaves the folder.
fn walk(folder: &Path, folder_uri: &str, objects: &mut Vec<ObjectInfo>) -> io::Result<()> {
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let Some(metadata) = unless_missing(entry.metadata())? else { continue };
        let Ok(name) = entry.file_name().into_string() else { continue };
        let uri = format!("{folder_uri}/{name}");
        let modified = metadata.modified()?;
        if metadata.is_dir() {
            walk(&entry.path(), &uri, objects)?;
        } else if !name.starts_with(DRAFT_PREFIX) {
            let modified_ms = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            objects.push(ObjectInfo { uri, size: metadata.len(), modified_ms: modified_ms as i64 });
        } else if modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            // A reader may lack the right to delete; a writer's listing will do it.
            fs::remove_file(entry.path()).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn drafts_are_never_listed_and_abandoned_ones_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let [fresh, old] = ["a", "b"].map(|end| folder.path().join(format!("{DRAFT_PREFIX}{end}")));
        File::create(&fresh).unwrap();
        File::create(&old).unwrap().set_modified(UNIX_EPOCH).unwrap();
        let listed = FolderStorage.list(&format!("{}/", folder.path().display())).await.unwrap();
        assert_eq!(listed, []);
        assert!(fresh.exists() && !old.exists());
    }

    #[tokio::test]
    async fn only_their_owner_reads_dead_letters_also_in_a_folder_that_was_open() {
        let lake = tempfile::tempdir().unwrap();
        let folder = lake.path().join(PRIVATE_FOLDER);
        let (uri, mode) =
            (folder.display(), || fs::metadata(&folder).unwrap().permissions().mode());
        FolderStorage.put(&format!("{uri}/t/0/a.json"), Bytes::new()).await.unwrap();
        assert_eq!(mode() & 0o007, 0);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        FolderStorage.list(&format!("{uri}/t/0/")).await.unwrap();
        assert_eq!(mode() & 0o777, 0o700);
    }

    #[tokio::test]
    async fn a_path_cannot_climb_out_of_its_folder() {
        let folder = tempfile::tempdir().unwrap();
        let uri = format!("file://{}/lake/../outside", folder.path().display());
        FolderStorage.put(&uri, Bytes::new()).await.unwrap_err();
        assert!(!folder.path().join("outside").exists());
    }
}
