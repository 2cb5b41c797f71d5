//! What a dry run says of each change: how the definition differs, and what follows from that.

use frazil_base::Result;
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, Definitions, IngestSpec, TableRef};
use frazil_ingest::given_columns;
use frazil_query::QueryEngine;
use frazil_refresh::Refresher;
use similar::{ChangeTag, TextDiff};

use crate::reconcile::Reconciler;
use crate::view_inputs::{all_views, reached};
use crate::views::is_view;

fn missing_from(others: &[String], own: &[String]) -> Option<String> {
    let names = Vec::from_iter(own.iter().filter(|it| !others.contains(it)).map(String::as_str));
    (!names.is_empty()).then(|| names.join(", "))
}

impl Reconciler {
    pub(crate) async fn explain(&self, changes: &mut [Change]) -> Result<()> {
        for change in changes.iter_mut() {
            let mut details =
                Vec::from_iter(change.renamed.iter().map(|(_, to)| format!("to {to}")));
            if change.action == Action::Updated {
                details.extend(self.difference(change));
                details.extend(self.of_views(change).await);
            } else if change.action == Action::Dropped
                && change.kind == ObjectKind::MaterializedView
            {
                details.push("its rows and its helper tables go".to_owned());
            } else if change.action == Action::Dropped && change.kind == ObjectKind::Override {
                details.push(
                    "its table gets the pipeline's own query, and so loses any mask".to_owned(),
                );
            }
            change.details = Some(details);
        }
        for name in self.after.pipelines.keys() {
            let (Ok(before), Ok(after)) =
                (self.before.ingest_spec(name), self.after.ingest_spec(name))
            else {
                continue;
            };
            let own = [name, &after.pipeline.source, &after.pipeline.sink];
            let is_cause = |it: &&mut Change| {
                matches!(it.action, Action::Created | Action::Updated | Action::Dropped)
                    && (own.contains(&&it.name)
                        || it.name.starts_with(&format!("{name}."))
                        || it.kind == ObjectKind::Function)
            };
            if let Some(cause) = changes.iter_mut().rfind(is_cause).filter(|_| before != after) {
                cause
                    .details
                    .get_or_insert_default()
                    .extend(self.of_pipeline(&before, &after).await?);
            }
        }
        Ok(())
    }

    fn difference(&self, change: &Change) -> Vec<String> {
        let shown = |all: &Definitions| {
            all.show_create(change.kind, &change.name).unwrap_or_default() + "\n"
        };
        let (before, after) = (shown(&self.before), shown(&self.after));
        let lines = TextDiff::from_lines(&before, &after);
        let changed = lines.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
        changed.map(|line| format!("{} {}", line.tag(), line.value().trim_end())).collect()
    }

    /// The views whose own text it changes, and then those that read them.
    async fn of_views(&self, change: &Change) -> Vec<String> {
        let text = |all: &Definitions, table: &TableRef| {
            all_views(all).find(|it| it.table == table).and_then(|it| all.expanded(it.query).ok())
        };
        let written = |all: &Definitions, table: &TableRef| {
            all_views(all).find(|it| it.table == table).map(|it| it.query.to_owned())
        };
        let is_its = |table: &TableRef| match change.kind {
            ObjectKind::Function => written(&self.before, table) == written(&self.after, table),
            kind => is_view(kind) && table.to_string() == change.name,
        };
        let views = all_views(&self.after).map(|view| view.table);
        let changed = Vec::from_iter(views.filter(|it| {
            is_its(it)
                && text(&self.before, it).is_some_and(|old| Some(old) != text(&self.after, it))
        }));
        let mut lines = Vec::new();
        for view in changed.iter().filter(|it| self.after.materialized_view(it).is_some()) {
            let old = QueryEngine::new(self.lake.clone(), self.before.clone()).relation(view).await;
            if let (Ok(old), Some(new)) = (old, self.foreseen_columns(view).await) {
                let old = Vec::from_iter(old.schema.fields().iter().map(|it| it.name().clone()));
                lines.extend(missing_from(&old, &new).map(|it| format!("{view} gains {it}")));
                lines.extend(missing_from(&new, &old).map(|it| format!("{view} loses {it}")));
            }
            lines.push(format!("{view} is recomputed by its next refresh"));
        }
        let stored = self.after.materialized_views.values().filter(|view| {
            let reached = reached(&self.after, &view.query, &view.scope).unwrap_or_default();
            !changed.contains(&&view.table) && changed.iter().any(|it| reached.contains(it))
        });
        lines.extend(stored.map(|view| format!("{} follows, and may be recomputed", view.table)));
        lines
    }

    /// With each view under it taken as it is defined, whatever its table has.
    async fn foreseen_columns(&self, view: &TableRef) -> Option<Vec<String>> {
        let (refresher, mut foreseen) =
            (Refresher::new(self.lake.clone(), self.after.clone()), frazil_query::Foreseen::new());
        let own = self.after.materialized_view(view)?;
        let reached = reached(&self.after, &own.query, &own.scope).ok()?;
        for next in refresher
            .in_dependency_order()
            .into_iter()
            .filter(|it| reached.contains(&it.table))
            .chain([own])
        {
            let columns =
                refresher.clone().foreseeing(foreseen.clone()).columns(&next.table).await.ok()?;
            foreseen.insert(next.table.clone(), arrow::datatypes::Schema::new(columns).into());
        }
        Some(foreseen[view].fields().iter().map(|it| it.name().clone()).collect())
    }

    async fn of_pipeline(&self, before: &IngestSpec, after: &IngestSpec) -> Result<Vec<String>> {
        let (name, mut lines) = (&after.pipeline.name, Vec::new());
        let old = given_columns(&self.lake, &self.before, name).await.unwrap_or_default();
        for (table, new) in given_columns(&self.lake, &self.after, name).await.unwrap_or_default() {
            let Some(old) = old.get(&table) else { continue };
            lines.extend(
                missing_from(old, &new)
                    .map(|it| format!("{table} gains {it}, which is NULL in earlier rows")),
            );
            lines.extend(
                missing_from(&new, old)
                    .map(|it| format!("{table} leaves {it} behind, which is NULL in new rows")),
            );
        }
        let shaping = |spec: &IngestSpec| {
            let overrides =
                spec.overrides.iter().filter(|it| it.query.is_some() || !it.columns.is_empty());
            let overrides = Vec::from_iter(
                overrides.map(|it| (it.table.clone(), it.query.clone(), it.columns.clone())),
            );
            (spec.pipeline.query.clone(), spec.source.columns.clone(), overrides)
        };
        let topics = |spec: &IngestSpec| spec.kafka().map(|it| it.topics.as_str().to_owned());
        if topics(before) != topics(after) {
            lines.push(format!(
                "pipeline {name} reads a topic that is new to it from its start position"
            ));
        }
        if before.table() != after.table() {
            lines.push(format!(
                "{} keeps its rows, and new ones go to {}",
                before.table(),
                after.table()
            ));
        } else if shaping(before) != shaping(after) {
            lines.push(match after.postgres() {
                Some(_) => format!(
                    "pipeline {name} copies again the tables that this changes. Their former values \
                     stay in changelogs and snapshots until those expire"
                ),
                None => format!(
                    "stored rows stay as they are, unless you rewind or rebuild pipeline {name}"
                ),
            });
        }
        Ok(lines)
    }
}
