//! The change of a plan's result, as plans over the changes of its inputs.
//!
//! Invariant: the old result plus `added` is the new result plus `removed`, counting repeats. A row
//! may be on both sides.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};
use frazil_definitions::TableRef;

use super::{build, inputs};
use crate::changes::Changes;

/// `None` is no rows.
#[derive(Default)]
pub(crate) struct Delta {
    pub added: Option<LogicalPlan>,
    pub removed: Option<LogicalPlan>,
}

impl Delta {
    fn map(self, apply: impl Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        let (added, removed) = (self.added.map(&apply), self.removed.map(&apply));
        Ok(Self { added: added.transpose()?, removed: removed.transpose()? })
    }

    fn sum(parts: Vec<Self>) -> Result<Self> {
        let (added, removed): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (part.added, part.removed)).unzip();
        let added = build::union(added.into_iter().flatten())?;
        Ok(Self { added, removed: build::union(removed.into_iter().flatten())? })
    }
}

/// `plan` reads the present rows of its inputs. `changes` has those of them that changed.
pub(crate) fn of(plan: &LogicalPlan, changes: &BTreeMap<TableRef, Changes>) -> Result<Delta> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let Some(changes) = inputs::name(scan).and_then(|name| changes.get(&name)) else {
                return Ok(Delta::default());
            };
            let read = |rows: &Option<_>| rows.clone().map(|rows| inputs::reading(scan, rows));
            Ok(Delta { added: read(&changes.added), removed: read(&changes.removed) })
        }
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => Ok(Delta::default()),
        LogicalPlan::Join(join) => of_join(join, changes),
        LogicalPlan::Union(union) => {
            let shaped = |part: LogicalPlan| {
                build::shaped(part.clone(), build::columns_of(&part), &union.schema)
            };
            let parts = union.inputs.iter().map(|part| of(part, changes)?.map(shaped));
            Delta::sum(parts.collect::<Result<_>>()?)
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => {
            let over = |rows: LogicalPlan| {
                Ok(plan.clone().map_children(|_| Ok(Transformed::yes(rows.clone())))?.data)
            };
            of(plan.inputs()[0], changes)?.map(over)
        }
        other => internal_err!("the changes of {} are not known", other.display()),
    }
}

/// First the left side changes under the old right side. Then the right side changes under the new left.
fn of_join(join: &Join, changes: &BTreeMap<TableRef, Changes>) -> Result<Delta> {
    let joined = |left, right, join_type| {
        let Join { on, filter, join_constraint, null_equality, null_aware, .. } = join.clone();
        let (left, right) = (Arc::new(left), Arc::new(right));
        Join::try_new(
            left,
            right,
            on,
            filter,
            join_type,
            join_constraint,
            null_equality,
            null_aware,
        )
        .map(LogicalPlan::Join)
    };
    let (left, right, kind) = (&*join.left, &*join.right, join.join_type);
    let old_right = || inputs::bind(right, |name| changes.get(name)?.old.clone());
    let from_left = of(left, changes)?.map(|rows| joined(rows, old_right()?, kind))?;
    let right_change = of(right, changes)?;
    let from_right = match kind {
        JoinType::Inner => right_change.map(|rows| joined(left.clone(), rows, kind))?,
        // A left row may gain its first match or lose its last, so it is joined anew.
        _ => match build::union(right_change.added.into_iter().chain(right_change.removed))? {
            None => Delta::default(),
            Some(changed) => {
                let affected = joined(left.clone(), changed, JoinType::LeftSemi)?;
                Delta {
                    added: Some(joined(affected.clone(), right.clone(), kind)?),
                    removed: Some(joined(affected, old_right()?, kind)?),
                }
            }
        },
    };
    Delta::sum(vec![from_left, from_right])
}
