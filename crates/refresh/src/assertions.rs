//! An assertion is a materialized view that must have no rows. One that holds back keeps the views
//! which read its tables from taking in what it has not passed.

use std::collections::BTreeSet;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, MaterializedView, Scope, TableRef};
use frazil_lake::Table;
use frazil_lake::columns::LIVE_SUFFIX;
use frazil_query::parse_query;

use crate::order::with_upstream;

/// The assertions that must pass before `view` is refreshed. None holds back a view that it reads itself.
pub(crate) fn guards<'a>(
    all: &'a Definitions,
    view: &MaterializedView,
) -> Vec<&'a MaterializedView> {
    let holds_back = |it: &&MaterializedView| it.assertion.is_some_and(|it| it.holds_back);
    let mut guards = Vec::from_iter(all.materialized_views.values().filter(holds_back));
    guards.retain(|guard| {
        view.assertion.is_none()
            && with_upstream(all, guard)
                .is_ok_and(|read| read.iter().all(|it| it.table != view.table))
            && !tables_read(all, &guard.query, &guard.scope).is_disjoint(&tables_read(
                all,
                &view.query,
                &view.scope,
            ))
    });
    guards
}

/// Directly or through plain views, which form no circle. A live view stands for its table.
fn tables_read(all: &Definitions, query: &str, scope: &Scope) -> BTreeSet<TableRef> {
    let (mut read, mut waiting, mut seen) =
        (BTreeSet::new(), vec![(query, scope)], BTreeSet::new());
    while let Some((query, scope)) = waiting.pop() {
        for used in parse_query(query).iter().flat_map(|it| it.tables()) {
            let Ok(mut name) = all.resolve(scope, &used.folded_name()) else { continue };
            if let Some(view) = all.view(&name) {
                waiting.extend(seen.insert(name).then_some((view.query.as_str(), &view.scope)));
            } else {
                name.name.name = name.name.name.trim_end_matches(LIVE_SUFFIX).to_lowercase();
                read.insert(name);
            }
        }
    }
    read
}

/// Fails if `view` is an assertion, and its table has rows.
pub(crate) fn check(view: &MaterializedView, table: &Table) -> Result<()> {
    let total = |name| table.total(name).unwrap_or(0);
    match total("total-records").saturating_sub(total("total-position-deletes")) {
        rows @ 1.. if view.assertion.is_some() => Err(Error::invalid(format_args!(
            "assertion {} fails for {rows} row{}. See them with SELECT * FROM {}.",
            view.table,
            if rows == 1 { "" } else { "s" },
            view.table.to_sql()
        ))),
        _ => Ok(()),
    }
}
