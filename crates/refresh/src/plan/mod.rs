//! Cuts a view's query into stages. No I/O.
//!
//! Each `GROUP BY` or `DISTINCT` becomes a stage that keeps counts, sums and extremes by group, a ranking or a
//! session one that keeps its rows, each temporal join one that keeps the keyed table's history, and each live view
//! one that keeps a copy. What is left between them treats every row by itself, so its changes follow from those of its inputs ([`delta`]).

mod aggregates;
pub(crate) mod build;
mod cutter;
pub(crate) mod delta;
pub(crate) mod grouping;
pub(crate) mod inputs;
mod obstacles;
mod stage;
pub(crate) mod windows;

use std::collections::BTreeMap;

use cutter::Cutter;
pub(crate) use cutter::{helper_name, history_part};
use datafusion::logical_expr::LogicalPlan;
use frazil_base::{Error, Result};
use frazil_definitions::TableRef;
use frazil_lake::Table;
use frazil_query::OrQueryError;
pub(crate) use stage::{Stage, Work};

use crate::Strategy;

pub(crate) struct ViewPlan {
    /// Each after those that it reads. The last is the view.
    pub stages: Vec<Stage>,
    /// The version of each table that the query reads.
    pub tables: BTreeMap<TableRef, Table>,
}

impl ViewPlan {
    pub fn new(
        view: &TableRef,
        query: LogicalPlan,
        tables: BTreeMap<TableRef, Table>,
        sql: &[String],
    ) -> Result<Self> {
        if matches!(query, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
            return Err(Error::invalid("a materialized view needs a query, not an EXPLAIN"));
        }
        let columns =
            build::stored_columns(query.schema().fields().iter().map(|it| (**it).clone()))?;
        let mut cutter = Cutter { view, sql: sql.join(";").into(), stages: Vec::new() };
        let query = cutter.cut_histories(query).or_query_error()?;
        let mut groups = cutter.clone();
        // A live view counts as its table and its changelog.
        let copied = groups.cut_live_views(query.clone(), tables.len() == 2).or_query_error()?;
        let staged = match obstacles::find(&copied) {
            None => groups.cut_groups(copied).map_err(|error| error.message().into_owned()),
            Some(reason) => Err(reason),
        };
        let stages = match staged {
            Ok(rest) => groups.finish(columns, rest),
            Err(reason) => {
                let helpers = cutter.stages.iter().map(|stage| &stage.target);
                let reads = tables.keys().chain(helpers).cloned().collect();
                let reads = (!obstacles::is_volatile(&query)).then_some(reads);
                let work = Work::Recompute { plan: query, reason, reads };
                cutter.add(view.clone(), columns, work);
                cutter.stages
            }
        };
        Ok(Self { stages, tables })
    }

    pub fn view_stage(&self) -> &Stage {
        &self.stages[self.stages.len() - 1]
    }

    pub fn explain(&self) -> (Strategy, String) {
        if let Work::Recompute { reason, .. } = &self.view_stage().work {
            return (Strategy::Full, reason.clone());
        }
        let mut methods = vec!["only rows that changed are read".to_owned()];
        for stage in &self.stages {
            let method = match &stage.work {
                Work::History(versions) => {
                    format!("the view keeps the history of {}", versions.name)
                }
                Work::Live { rows, .. } => {
                    format!("the view keeps a copy of the columns that it uses of {}", rows.name)
                }
                Work::Groups(grouping) if grouping.may_reread() => {
                    "they update their groups, and a group that loses its minimum or maximum, \
                     or most of a floating-point sum, is read again"
                        .to_owned()
                }
                Work::Groups(_) => "they update their groups".to_owned(),
                Work::Windows(windowing) if windowing.form == windows::Form::Sessions => "they update the sessions of their keys".to_owned(),
                Work::Windows(_) => "they are ranked with the first rows of their groups, and a group that loses one is read again".to_owned(),
                _ => continue,
            };
            methods.extend((!methods.contains(&method)).then_some(method));
        }
        (Strategy::Incremental, methods.join("; "))
    }
}
