//! Takes histories and groups out of a query, and leaves scans of their tables in their place.

use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use frazil_definitions::TableRef;
use frazil_query::scan::Versions;

use super::inputs;
use super::stage::{Stage, Work};

#[derive(Clone)]
pub(super) struct Cutter<'a> {
    pub view: &'a TableRef,
    pub sql: Arc<str>,
    pub stages: Vec<Stage>,
}

impl Cutter<'_> {
    pub fn add(&mut self, target: TableRef, columns: Fields, work: Work) {
        self.stages.push(Stage { target, columns, work, sql: self.sql.clone() });
    }

    /// A history outlives the definition that began it, so it is named after its keyed table.
    pub fn cut_histories(&mut self, query: LogicalPlan) -> PlanResult<LogicalPlan> {
        let cut = query.transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some(versions) = inputs::provider::<Versions>(scan) else {
                return Ok(Transformed::no(node));
            };
            let suffix = format!("__history_{}", versions.name).replace('.', "_");
            let (target, columns) =
                (self.view.with_suffix(&suffix), scan.source.schema().fields().clone());
            let stored = inputs::helper_scan(scan.table_name.clone(), &target, &columns)?;
            if !self.stages.iter().any(|stage| stage.target == target) {
                self.add(target, columns, Work::History(Box::new(versions)));
            }
            Ok(Transformed::yes(stored))
        });
        Ok(cut?.data)
    }

    pub fn cut_groups(&mut self, query: LogicalPlan) -> PlanResult<LogicalPlan> {
        let cut = query.transform_up_with_subqueries(|node| {
            let schema = node.schema().clone();
            Ok(Transformed::yes(match node.recompute_schema()? {
                LogicalPlan::Aggregate(it) => {
                    self.aggregate(&it.input, &it.group_expr, &it.aggr_expr, &schema)?
                }
                LogicalPlan::Distinct(Distinct::All(input)) => {
                    let keys: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
                    self.aggregate(&input, &keys, &[], &schema)?
                }
                // A table keeps no order.
                LogicalPlan::Sort(sort) => (*sort.input).clone(),
                other => other,
            }))
        });
        Ok(cut?.data)
    }

    /// Where the view shows just what the last groups hold, they need no table of their own.
    pub fn finish(mut self, columns: Fields, rest: LogicalPlan) -> Vec<Stage> {
        if let Some(last) = self.stages.last_mut()
            && let Work::Groups(grouping) = &mut last.work
            && let Some(shown) = inputs::plain_columns(&rest, &last.target)
            && shown.len() == last.columns.len()
            && (0..shown.len()).all(|index| shown.contains(&index))
        {
            for (field, index) in columns.iter().zip(shown) {
                grouping.names[index].clone_from(field.name());
            }
            (last.target, last.columns) = (self.view.clone(), columns);
            return self.stages;
        }
        self.add(self.view.clone(), columns, Work::Rows(rest));
        self.stages
    }
}
