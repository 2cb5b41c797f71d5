//! Runs a query with joins that sort their sides. They are slower than those that hash, but spill.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{JoinType, LogicalPlan};
use parking_lot::Mutex;

/// With one, DataFusion always hashes.
const PARTITIONS: usize = 2;
/// A join holds rows where each side of each partition is dealt out, and where it is sorted.
const SHARES_A_JOIN: usize = 4 * PARTITIONS;
const BATCH_ROWS: usize = 1024;

/// `None` if `plan` has no join, or one that only hashing is known to get right.
pub(crate) fn with_sorting_joins(
    state: &SessionState,
    plan: &LogicalPlan,
) -> Result<Option<SessionState>> {
    let mut can_sort = Vec::new();
    state.optimize(plan)?.apply_with_subqueries(|node| {
        if let LogicalPlan::Join(join) = node
            && !join.on.is_empty()
        {
            // Sorted, NOT IN would take no notice of NULLs.
            let is_plain = join.filter.is_none() || join.join_type == JoinType::Inner;
            can_sort.push(is_plain && !join.null_aware);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let MemoryLimit::Finite(limit) = state.runtime_env().memory_pool.memory_limit() else {
        return Ok(None);
    };
    if can_sort.is_empty() || can_sort.contains(&false) {
        return Ok(None);
    }
    let share = limit / (SHARES_A_JOIN * can_sort.len());
    let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
        .with_memory_pool(Arc::new(EqualShares { share, held: Mutex::default() }))
        .build_arc()?;
    let config = (state.config().clone())
        .with_target_partitions(PARTITIONS)
        .with_batch_size(BATCH_ROWS)
        .with_sort_spill_reservation_bytes(share / 4)
        .set_bool("datafusion.optimizer.prefer_hash_join", false);
    let sorting = SessionStateBuilder::new_from_existing(state.clone());
    Ok(Some(sorting.with_runtime_env(runtime).with_config(config).build()))
}

/// In DataFusion's own pools, the sort that ends first takes all that is free, and the others fail.
#[derive(Debug)]
struct EqualShares {
    share: usize,
    /// By consumer.
    held: Mutex<HashMap<usize, usize>>,
}

impl MemoryPool for EqualShares {
    fn name(&self) -> &str {
        "equal shares"
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.held.lock().remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        *self.held.lock().entry(reservation.consumer().id()).or_default() += more;
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.held.lock().entry(reservation.consumer().id()).and_modify(|held| *held -= less);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let (consumer, mut all) = (reservation.consumer(), self.held.lock());
        let held = all.entry(consumer.id()).or_default();
        if *held + more > self.share {
            return Err(DataFusionError::ResourcesExhausted(consumer.name().to_owned()));
        }
        *held += more;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held.lock().values().sum()
    }
}

impl fmt::Display for EqualShares {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
