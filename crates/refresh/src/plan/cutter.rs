//! Takes histories, live views, groups and windows out of a query, and leaves scans of their tables in their place.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, ident};
use frazil_definitions::TableRef;
use frazil_keyed::{Cut, is_counted};
use frazil_lake::catalog::TableName;
use frazil_query::scan::{LiveRows, Versions};

use super::stage::{Stage, Work};
use super::windows::limit_of;
use super::{build, inputs};

/// Of one of a view's helper tables.
pub(crate) fn helper_name(view: &TableRef, part: &str) -> TableRef {
    let namespace = TableName::helper_namespace(&view.name.namespace);
    TableRef {
        name: TableName::new(namespace, format!("{}__{part}", view.name.name)),
        ..view.clone()
    }
}

pub(crate) fn history_part(keyed: &TableRef) -> String {
    format!("history_{keyed}").replace('.', "_")
}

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

    pub fn helper(&self, part: &str) -> TableRef {
        helper_name(self.view, part)
    }

    /// A history outlives the definition that began it, so it is named after its keyed table.
    pub fn cut_histories(&mut self, query: LogicalPlan) -> PlanResult<LogicalPlan> {
        let cut = query.transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some(versions) = inputs::provider::<Versions>(scan) else {
                return Ok(Transformed::no(node));
            };

            let (target, columns) =
                (self.helper(&history_part(&versions.name)), scan.source.schema().fields().clone());
            let stored = inputs::helper_scan(scan.table_name.clone(), &target, &columns)?;
            if !self.stages.iter().any(|stage| stage.target == target) {
                self.add(target, columns, Work::History(Box::new(versions)));
            }
            Ok(Transformed::yes(stored))
        });
        Ok(cut?.data)
    }

    /// `is_alone` says that the query reads no other table.
    pub fn cut_live_views(
        &mut self,
        query: LogicalPlan,
        is_alone: bool,
    ) -> PlanResult<LogicalPlan> {
        // These take columns by their places, and name none.
        let takes_all = |node: &LogicalPlan| {
            matches!(node, LogicalPlan::Union(_) | LogicalPlan::Distinct(_)).then_some(())
        };
        let (used, uses_all) =
            (inputs::used_columns(&query), inputs::find(&query, takes_all).is_some());
        let cut = query.transform_up(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            // A database's tables that are read together take turns at being behind.
            let can_follow = |rows: &LiveRows| {
                let table = rows.live.table();
                !is_counted(table) && (is_alone || table.property(Cut::PROPERTY).is_none())
            };
            let Some(rows) = inputs::provider::<LiveRows>(scan).filter(can_follow) else {
                return Ok(Transformed::no(node));
            };
            let is_kept =
                |name: &String| uses_all || used.contains(name) || rows.live.key().contains(name);
            let all = scan.projected_schema.fields();
            let columns: Fields = all.iter().filter(|it| is_kept(it.name())).cloned().collect();
            let value = |it: &FieldRef| match is_kept(it.name()) {
                true => Ok(ident(it.name())),
                false => build::null(it.data_type()),
            };
            let values = all.iter().map(value).collect::<PlanResult<Vec<_>>>()?;

            let copies = Vec::from_iter(self.stages.iter().filter_map(|stage| match &stage.work {
                Work::Live { rows, .. } => Some(rows.name.clone()),
                _ => None,
            }));
            let number = copies.iter().position(|name| *name == rows.name).unwrap_or(copies.len());
            let target = self.helper(&format!("live{}", number + 1));
            let stored = inputs::helper_scan(TableReference::bare("live"), &target, &columns)?;
            if number == copies.len() {
                let plan = LogicalPlanBuilder::from(node.clone());
                let plan = plan.project(columns.iter().map(|it| ident(it.name())))?.build()?;
                self.add(target, columns, Work::Live { rows: Box::new(rows), plan });
            }
            let values = values.into_iter().map(|value| normalize_col(value, &stored));
            let values = values.collect::<PlanResult<_>>()?;
            build::shaped(stored, values, &scan.projected_schema).map(Transformed::yes)
        });
        Ok(cut?.data)
    }

    pub fn cut_groups(&mut self, query: LogicalPlan) -> PlanResult<LogicalPlan> {
        let (used, limits) = (inputs::used_columns(&query), RefCell::new(Vec::new()));
        let mut limit = None;
        // Nothing branches between a filter and the ranking that it limits.
        let note_limit = |node: LogicalPlan| {
            match &node {
                LogicalPlan::Filter(filter) => limit = limit_of(filter).or(limit),
                LogicalPlan::Window(_) => limits.borrow_mut().push(limit.take()),
                _ => {}
            }
            Ok(Transformed::no(node))
        };
        let cut = query.transform_down_up_with_subqueries(note_limit, |node| {
            let schema = node.schema().clone();
            Ok(Transformed::yes(match node.recompute_schema()? {
                LogicalPlan::Aggregate(it) => {
                    self.aggregate(&it.input, &it.group_expr, &it.aggr_expr, &schema)?
                }
                LogicalPlan::Distinct(Distinct::All(input)) => {
                    let keys: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
                    self.aggregate(&input, &keys, &[], &schema)?
                }
                LogicalPlan::Window(window) => {
                    let limit = limits.borrow_mut().pop().flatten();
                    self.window(window, limit, &used, &schema)?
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
