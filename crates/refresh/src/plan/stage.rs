//! One part of a view's query, and the table that keeps its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::logical_expr::LogicalPlan;
use frazil_definitions::TableRef;
use frazil_keyed::Keeping;
use frazil_lake::Table;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_query::output::column_type;
use frazil_query::scan::{LiveRows, Versions};
use sha2::{Digest, Sha256};

use super::grouping::Grouping;
use super::inputs;
use super::windows::Windowing;

#[derive(Clone)]
pub(crate) struct Stage {
    pub target: TableRef,
    /// The columns of the target.
    pub columns: Fields,
    pub work: Work,
    /// The SQL of the view and of the plain views that it reads. A printed plan abbreviates values.
    pub(super) sql: Arc<str>,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// A plan whose changes [`delta`] can work out.
    Rows(LogicalPlan),
    Groups(Box<Grouping>),
    Windows(Box<Windowing>),
    History(Box<Versions>),
    /// A copy of a live view, in the columns of `plan`.
    Live {
        rows: Box<LiveRows>,
        plan: LogicalPlan,
    },
    /// Any other plan. `reads` is `None` if its result can change while its inputs do not.
    Recompute {
        plan: LogicalPlan,
        reason: String,
        reads: Option<Vec<TableRef>>,
    },
}

impl Stage {
    /// The plan that this stage evaluates over its inputs.
    pub fn plan(&self) -> Option<&LogicalPlan> {
        match &self.work {
            Work::Rows(plan) | Work::Live { plan, .. } | Work::Recompute { plan, .. } => Some(plan),
            Work::Groups(grouping) => Some(&grouping.input),
            Work::Windows(windowing) => Some(&windowing.input),
            Work::History(_) => None,
        }
    }

    pub fn inputs(&self) -> Vec<TableRef> {
        match &self.work {
            Work::History(versions) => vec![versions.name.with_suffix(CHANGELOG_SUFFIX)],
            Work::Live { rows, .. } => vec![rows.name.with_suffix(CHANGELOG_SUFFIX)],
            Work::Recompute { reads: Some(reads), .. } => reads.clone(),
            _ => self.plan().map(inputs::names).unwrap_or_default(),
        }
    }

    /// Changes whenever the same input rows could give other stored rows.
    pub fn fingerprint(&self, known: &BTreeMap<TableRef, Table>, own: &Table) -> String {
        let Some(plan) = self.plan() else { return "history by the fold".to_owned() };
        let mut digest = Sha256::new();
        let (edition, schema) = (frazil_query::exact::EDITION, own.schema().schema_id());
        digest.update(format!("{edition} {schema} {}", plan.display_indent()));
        digest.update(&*self.sql);
        if let Work::Groups(grouping) = &self.work {
            digest.update(grouping.to_string());
        }
        if let Work::Live { rows, .. } = &self.work {
            let (table, keeping) = (rows.live.table(), Keeping::of(rows.live.changelog()));
            digest.update(format!("{} {} {keeping:?}", table.uuid(), table.position().epoch));
        }
        let used = inputs::used_columns(plan);
        for (name, table) in self.inputs().iter().filter_map(|name| known.get_key_value(name)) {
            digest.update(name.to_string());
            let columns = table.schema().as_struct().fields().iter();
            for (column, field) in columns.zip(table.arrow_schema().fields()) {
                if used.contains(&column.name) {
                    digest.update(format!("{} {}", column.id, column_type(field)));
                }
            }
        }
        hex::encode(&digest.finalize()[..12])
    }
}
