//! How one of a pipeline's many tables differs from the others.

use serde::{Deserialize, Serialize};

use super::{Column, Sink};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub pipeline: String,
    /// As the source names it, or as a record's field does.
    pub table: String,
    /// Those of its source.
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// Only what its `options` and its partitioning state counts.
    pub sink: Sink,
    pub query: Option<String>,
}

impl Sink {
    /// Takes what `own` states.
    pub(crate) fn overlay(&mut self, own: &Sink) {
        fn take<T: Clone>(is_stated: bool, shared: &mut T, own: &T) {
            if is_stated {
                shared.clone_from(own);
            }
        }
        fn or<T: Clone>(shared: &mut Option<T>, own: &Option<T>) {
            take(own.is_some(), shared, own);
        }
        let states = |end: &str| own.options.keys().any(|name| name.to_lowercase().ends_with(end));
        take(states("enabled"), &mut self.upsert, &own.upsert);
        take(states("only"), &mut self.append_only, &own.append_only);
        let (layout, own) = (&mut self.layout, &own.layout);
        take(!own.partitioning.is_empty(), &mut layout.partitioning, &own.partitioning);
        take(!own.sort_order.is_empty(), &mut layout.sort_order, &own.sort_order);
        layout.iceberg_properties.extend(own.iceberg_properties.clone());
        let (settings, own) = (&mut layout.settings, &own.settings);
        or(&mut settings.retention_ms, &own.retention_ms);
        or(&mut settings.changelog_retention_ms, &own.changelog_retention_ms);
        or(&mut settings.snapshot_retention_ms, &own.snapshot_retention_ms);
        or(&mut settings.consumer_retention_ms, &own.consumer_retention_ms);
        or(&mut settings.cleanup_grace_ms, &own.cleanup_grace_ms);
        or(&mut settings.schedule, &own.schedule);
        or(&mut settings.format_version, &own.format_version);
        take(states("mode"), &mut settings.is_copy_on_write, &own.is_copy_on_write);
        let (keeping, own) = (&mut settings.keeping, &own.keeping);
        take(states("deletes"), &mut keeping.has_soft_deletes, &own.has_soft_deletes);
        take(states("history"), &mut keeping.has_history, &own.has_history);
        take(states("keep"), &mut keeping.keeps_first, &own.keeps_first);
        or(&mut keeping.history_retention_ms, &own.history_retention_ms);
        or(&mut keeping.order_by, &own.order_by);
    }
}
