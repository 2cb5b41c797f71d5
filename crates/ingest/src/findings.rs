//! Tells when a table is no whole mirror, though every record has landed.

use frazil_base::Result;
use frazil_formats::Shape;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Amendment, Input, Table};

use crate::route::Route;

const SNAPSHOT: &str = "Have Debezium take a snapshot of the table";

/// The changelog of a topic, with what its records have shown.
pub(crate) struct Mirror<'a> {
    route: &'a Route,
    changelog: Table,
    pub shape: Shape,
}

impl<'a> Mirror<'a> {
    pub fn of(route: &'a Route, table: Option<&Table>) -> Result<Option<Self>> {
        let Some(changelog) =
            table.filter(|_| route.spec.is_keyed() && route.spec.postgres().is_none()).cloned()
        else {
            return Ok(None);
        };
        let shape = route.stored_shape(&changelog)?.unwrap_or_default();
        Ok(Some(Self { route, changelog, shape }))
    }

    /// Why the table lacks rows or changes, and the remedy. `all` are the pipeline's tables.
    pub async fn fault(&self, all: &[&Mirror<'_>]) -> Result<Option<String>> {
        let (name, beginning) = (self.route.spec.table(), self.shape.beginning());
        if self.route.spec.sink.append_only {
            return Ok(None);
        }
        if self.changelog.name() == &name.name {
            return Ok(Some(format!(
                "table {name} holds changes and not rows, since its source has no key. Take its topic \
                 out of the pattern, drop the table, and put the topic back: it is then made as \
                 {name}{CHANGELOG_SUFFIX}, with its rows in {name} under REPLICA IDENTITY FULL."
            )));
        }
        let twins = all.iter().filter(|it| {
            it.route.topic() != self.route.topic() && it.shape.is_twin_of(&self.shape)
        });
        if let Some(child) = twins.clone().find(|twin| self.is_parent_of(twin)) {
            return Ok(Some(format!(
                "table {name} has had no change since its snapshot, while {} has, which seems to be a \
                 partition of it. Set publish.via.partition.root=true on the connector and its \
                 publication, and take a new snapshot. Or take its topic out of the pattern.",
                child.route.spec.table()
            )));
        }
        let is_backfilled = self
            .changelog
            .position()
            .source_ids()
            .any(|id| matches!(id.input, Input::Backfill | Input::Amendment(Amendment::Kept)));
        if beginning.has_snapshot || beginning.is_unknown || is_backfilled {
            return Ok(None);
        }
        for twin in twins.filter(|twin| !twin.is_parent_of(self)) {
            if self.continues(twin).await? {
                return Ok(Some(format!(
                    "table {name} began with no snapshot as {} fell silent, so it may be that table \
                     renamed, without its older rows. {SNAPSHOT}, and drop the old one if it is gone.",
                    twin.route.spec.table()
                )));
            }
        }
        Ok(beginning.is_midway.then(|| {
            format!(
                "table {name} began with changes to rows that it never had, as after a rename at the \
                 source, so it lacks the rows that have not changed since. {SNAPSHOT}, or backfill it."
            )
        }))
    }

    /// PostgreSQL's snapshot reads a partitioned table, and its log names only the partitions.
    fn is_parent_of(&self, other: &Mirror<'_>) -> bool {
        let beginning = self.shape.beginning();
        (beginning.has_snapshot && beginning.first_change_ms.is_none())
            && other.shape.beginning().first_change_ms.is_some()
            && other.route.topic().starts_with(self.route.topic())
    }

    /// Whether its changes began after the last of `older`, and with other keys.
    async fn continues(&self, older: &Mirror<'_>) -> Result<bool> {
        let last_ms =
            older.changelog.position().partitions().filter_map(|(.., at)| at.newest_ms).max();
        if last_ms.is_none() || last_ms > self.shape.beginning().first_change_ms {
            return Ok(false);
        }
        let keys = self.key_range().await?.zip(older.key_range().await?);
        Ok(keys.is_none_or(|(own, older)| own.0 > older.1) && !self.shape.key().is_empty())
    }

    /// The lowest and the highest value of the key's first column, if it is a whole number.
    async fn key_range(&self) -> Result<Option<(i64, i64)>> {
        let Some(key) = self.changelog.key().into_iter().next() else { return Ok(None) };
        let (column, files) = (self.changelog.column(&key)?, self.changelog.files().await?);
        let ranges = files.iter().filter_map(|file| file.bounds(column).integers());
        Ok(ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))))
    }
}
