//! Which materialized views read which. It needs the definitions only.

use std::collections::BTreeSet;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, MaterializedView, Scope, TableRef};
use frazil_query::parse_query;

/// `view` and all the materialized views that it reads, each after those that it reads itself.
pub(crate) fn with_upstream<'a>(
    definitions: &'a Definitions,
    view: &'a MaterializedView,
) -> Result<Vec<&'a MaterializedView>> {
    let mut walk = Walk { definitions, path: Vec::new(), done: BTreeSet::new(), order: Vec::new() };
    walk.visit(&view.table, &view.query, &view.scope)?;
    Ok(walk.order)
}

struct Walk<'a> {
    definitions: &'a Definitions,
    path: Vec<&'a TableRef>,
    done: BTreeSet<&'a TableRef>,
    order: Vec<&'a MaterializedView>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, view: &'a TableRef, sql: &str, scope: &Scope) -> Result<()> {
        if self.path.contains(&view) {
            let cycle: Vec<_> = self.path.iter().chain([&view]).map(|it| it.to_string()).collect();
            return Err(Error::invalid(format_args!(
                "views may not read themselves, as these do: {}",
                cycle.join(" reads ")
            )));
        }
        if !self.done.insert(view) {
            return Ok(());
        }
        self.path.push(view);
        for used in parse_query(sql)?.tables() {
            let name = self.definitions.resolve(scope, &used.folded_name())?;
            if let Some((name, sql, scope)) = self.view_named(&name) {
                self.visit(name, sql, scope)?;
            }
        }
        self.path.pop();
        self.order.extend(self.definitions.materialized_view(view));
        Ok(())
    }

    /// As in a query, another letter case will do where no name is exact.
    fn view_named(&self, name: &TableRef) -> Option<(&'a TableRef, &'a str, &'a Scope)> {
        let Definitions { views, materialized_views, .. } = self.definitions;
        let plain = views.values().map(|it| (&it.table, it.query.as_str(), &it.scope));
        let stored =
            materialized_views.values().map(|it| (&it.table, it.query.as_str(), &it.scope));
        let namesakes = plain.chain(stored).filter(|it| folded(it.0).eq(folded(name)));
        namesakes.max_by_key(|it| it.0 == name)
    }
}

/// The last part comes first, where names differ soonest.
fn folded(table: &TableRef) -> impl Iterator<Item = char> {
    let parts = [&table.name.name, &table.name.namespace].into_iter().chain(&table.catalog);
    parts.flat_map(|part| part.chars().chain(['.'])).flat_map(char::to_lowercase)
}
