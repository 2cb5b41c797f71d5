//! Drops that no statement spells out: what depends on a dropped thing, and what a project no longer has.

use std::collections::BTreeSet;

use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX, LIVE_SUFFIX};

use super::{Action, Change, Editor};
use crate::syntax::{ObjectKind, Placed, calls};
use crate::{Connector, LineColumn};

type Key = (ObjectKind, String);

impl Editor {
    /// Each definition, after those that may use it.
    fn keys(&self) -> Vec<Key> {
        use ObjectKind::*;
        let all = &self.definitions;
        let stored = all.materialized_views.iter().map(|(name, view)| (view.kind(), name));
        let of = |kind| all.names(kind).into_iter().map(move |name| (kind, name));
        let declared = all.sinks.iter().filter(|(_, sink)| !sink.is_undeclared());
        let sinks = declared.map(|(name, sink)| {
            (if sink.target.table().to_string() == *name { Table } else { Sink }, name)
        });
        let keys = stored.chain([View, Override, Pipeline].into_iter().flat_map(of)).chain(sinks);
        let keys = keys.chain([Source, Connection, Catalog, Function].into_iter().flat_map(of));
        keys.map(|(kind, name)| (kind, name.clone())).collect()
    }

    /// The definitions that no statement so far has stated.
    pub fn unstated(&self) -> Vec<Key> {
        self.keys().into_iter().filter(|key| !self.created.contains(key)).collect()
    }

    pub(super) fn drop_each(&mut self, keys: Vec<Key>, place: LineColumn) -> Vec<Change> {
        let mut changes = Vec::new();
        for (kind, name) in keys {
            self.definitions.remove(kind, &name);
            self.created.remove(&(kind, name.clone()));
            let warning = (kind == ObjectKind::Table).then(|| super::drop::rows_stay(&name));
            let change = Change::new(kind, Placed { value: name, place }, Action::Dropped);
            changes.push(change.with_warnings(Vec::from_iter(warning)));
        }
        changes
    }

    /// All that uses a definition or a table, directly or through others.
    pub(super) fn dependents(&self, key: Key) -> Vec<Key> {
        let (mut all, mut waiting, mut gone) = (self.keys(), vec![key], BTreeSet::new());
        while let Some(used) = waiting.pop() {
            let users =
                all.iter().filter(|user| self.uses(user, &used) && gone.insert((*user).clone()));
            waiting.extend(users.cloned());
        }
        all.retain(|key| gone.contains(key));
        all
    }

    fn uses(&self, (kind, name): &Key, (used_kind, used): &Key) -> bool {
        use ObjectKind::*;
        let all = &self.definitions;
        let is_it = |table: &crate::TableRef| {
            let rest = table.to_string().strip_prefix(used).map(str::to_owned);
            rest.is_some_and(|rest| {
                ["", LIVE_SUFFIX, CHANGELOG_SUFFIX, HISTORY_SUFFIX].contains(&rest.as_str())
            })
        };
        let view = (all.views.get(name).map(|it| (&it.query, &it.scope)))
            .or(all.materialized_views.get(name).map(|it| (&it.query, &it.scope)));
        match (kind, used_kind) {
            (View | MaterializedView | Assertion, Table | View | MaterializedView | Assertion) => {
                view.is_some_and(|(query, scope)| {
                    (self.inputs)(all, query, scope).is_ok_and(|it| it.iter().any(is_it))
                })
            }
            (View | MaterializedView | Assertion, Function) => {
                view.is_some_and(|(query, _)| calls(query, used))
            }
            (Function, Function) => calls(&all.functions[name].body, used),
            (Override, Pipeline) => all.overrides[name].pipeline == *used,
            // Without its override, a table would get the values that it masks.
            (Pipeline, Function) => {
                let overrides = all.overrides.values().filter(|it| it.pipeline == *name);
                overrides
                    .flat_map(|it| &it.query)
                    .chain([&all.pipelines[name].query])
                    .any(|it| calls(it, used))
            }
            (Pipeline, Source) => all.pipelines[name].source == *used,
            (Pipeline, Sink) => all.pipelines[name].sink == *used,
            (Pipeline, Table) => all.ingest_spec(name).is_ok_and(|spec| {
                is_it(spec.table())
                    || matches!(&spec.source.connector, Connector::Iceberg(it) if is_it(&it.table))
            }),
            (Source, Connection) => {
                matches!(&all.sources[name].connector, Connector::Kafka(it) if it.connection.as_ref() == Some(used))
            }
            _ => false,
        }
    }
}
