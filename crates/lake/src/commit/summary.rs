//! A snapshot's operation and totals, worked out from its files so that they cannot be wrong.

use std::collections::HashMap;

use iceberg::spec::{
    DataContentType, DataFile, ManifestContentType, ManifestFile, Operation, SnapshotRef, Summary,
};

use crate::manifests::{Line, live_count};

#[derive(Default)]
struct Counts {
    data_files: u64,
    records: u64,
    delete_files: u64,
    /// Those of `delete_files` that are deletion vectors.
    vectors: u64,
    deletes: u64,
    bytes: u64,
}

impl Counts {
    fn add(&mut self, file: &DataFile) {
        let (files, rows) = match file.content_type() {
            DataContentType::Data => (&mut self.data_files, &mut self.records),
            _ => (&mut self.delete_files, &mut self.deletes),
        };
        *files += 1;
        *rows += file.record_count();
        self.vectors += u64::from(file.content_offset().is_some());
        self.bytes +=
            file.content_size_in_bytes().map_or(file.file_size_in_bytes(), i64::unsigned_abs);
    }
}

#[derive(Default)]
pub(super) struct Tally {
    added: Counts,
    removed: Counts,
    kept: Counts,
}

impl Tally {
    pub(super) fn of<'a>(lines: impl Iterator<Item = &'a Line>) -> Self {
        let mut tally = Self::default();
        for line in lines {
            match line {
                Line::Added(file, _) => tally.added.add(file),
                Line::Removed(entry) => tally.removed.add(&entry.file),
                Line::Kept(entry) => tally.kept.add(&entry.file),
            }
        }
        tally
    }

    fn operation(&self, keeps_rows: bool) -> Operation {
        let takes_rows =
            self.removed.data_files + self.added.delete_files + self.removed.delete_files > 0;
        match (keeps_rows, takes_rows, self.added.data_files > 0) {
            (true, ..) => Operation::Replace,
            (_, false, _) => Operation::Append,
            (_, true, false) => Operation::Delete,
            (_, true, true) => Operation::Overwrite,
        }
    }

    /// Without a `parent` to carry totals from, the tally must be of every live file.
    pub(super) fn summary(
        &self,
        keeps_rows: bool,
        manifests: &[ManifestFile],
        parent: Option<&SnapshotRef>,
    ) -> Summary {
        let Self { added, removed, kept } = self;
        let changes = [
            ("added-data-files", added.data_files),
            ("added-records", added.records),
            ("added-delete-files", added.delete_files),
            ("added-position-delete-files", added.delete_files - added.vectors),
            ("added-dvs", added.vectors),
            ("added-position-deletes", added.deletes),
            ("added-files-size", added.bytes),
            ("deleted-data-files", removed.data_files),
            ("deleted-records", removed.records),
            ("removed-delete-files", removed.delete_files),
            ("removed-position-delete-files", removed.delete_files - removed.vectors),
            ("removed-dvs", removed.vectors),
            ("removed-position-deletes", removed.deletes),
            ("removed-files-size", removed.bytes),
        ];
        let sum = |content, count: fn(&ManifestFile) -> Option<u64>| {
            manifests
                .iter()
                .filter(|manifest| manifest.content == content)
                .map(count)
                .sum::<Option<u64>>()
        };
        let rows = |manifest: &ManifestFile| {
            Some(manifest.added_rows_count? + manifest.existing_rows_count?)
        };
        // A total that the parent lacks stays unknown.
        let carried = |name: &str, kept: u64, plus: u64, minus: u64| match parent {
            Some(parent) => {
                (parent.summary().additional_properties.get(name)?.parse::<u64>().ok()? + plus)
                    .checked_sub(minus)
            }
            None => Some(kept + plus),
        };
        let totals = [
            ("total-data-files", sum(ManifestContentType::Data, live_count)),
            ("total-records", sum(ManifestContentType::Data, rows)),
            ("total-delete-files", sum(ManifestContentType::Deletes, live_count)),
            (
                "total-position-deletes",
                carried("total-position-deletes", kept.deletes, added.deletes, removed.deletes),
            ),
            ("total-equality-deletes", carried("total-equality-deletes", 0, 0, 0)),
            (
                "total-files-size",
                carried("total-files-size", kept.bytes, added.bytes, removed.bytes),
            ),
        ];
        let changes = changes.into_iter().filter(|(_, count)| *count > 0);
        let totals = totals.into_iter().filter_map(|(name, total)| Some((name, total?)));
        let additional_properties: HashMap<_, _> = changes
            .chain(totals)
            .map(|(name, count)| (name.to_owned(), count.to_string()))
            .collect();
        Summary { operation: self.operation(keeps_rows), additional_properties }
    }
}
