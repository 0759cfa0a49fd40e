//! DataFusion's settings, and its physical plan for a stage.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use deltasplit_common::Result;

use super::leaves::{SMALL_BATCH_ROWS, halves};
use crate::errors::Ours;
use crate::syntax::with_deep_stack;

/// Each sort sets this aside for merging its spilled runs, and a plan may have dozens of sorts.
const MERGE_RESERVE_BYTES: usize = 1 << 20;

/// A plan that `is_frugal` is slower, but can spill more: it sorts a join's sides where another would hash one, sorts
/// all rows where another would keep the top ones, and has small batches.
pub fn settings(threads: usize, is_frugal: bool) -> SessionConfig {
    let mut config = SessionConfig::new().with_target_partitions(threads).with_create_default_catalog_and_schema(false);
    if is_frugal {
        config = config.with_batch_size(SMALL_BATCH_ROWS);
    }
    let options = config.options_mut();
    options.execution.skip_physical_aggregate_schema_check = true;
    options.execution.sort_spill_reservation_bytes = MERGE_RESERVE_BYTES;

    options.optimizer.prefer_hash_join = !is_frugal;
    // Otherwise all threads probe one hash table, and the larger side is not moved between them.
    options.optimizer.repartition_joins = is_frugal;
    options.optimizer.join_reordering = false;
    options.optimizer.enable_round_robin_repartition = false;
    // These keep what one task has seen in the plan, which another task may share.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.optimizer.enable_leaf_expression_pushdown = false;
    config
}

/// Drops the half of an aggregate that merges. It comes before the other rules, which would make one of the two.
#[derive(Debug)]
struct FirstHalf;

impl PhysicalOptimizerRule for FirstHalf {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(halves(&plan)?.1.clone())
    }

    fn name(&self) -> &str {
        "first half"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn without_top_k(plan: Arc<dyn ExecutionPlan>) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
    let rewritten = plan.transform_up(|node| match node.downcast_ref::<SortExec>().zip(node.fetch()) {
        Some((sort, rows)) => {
            Ok(Transformed::yes(Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), rows)) as _))
        }
        None => Ok(Transformed::no(node)),
    });
    Ok(rewritten?.data)
}

/// It has one partition. If it `is_partial`, `plan` is an aggregate, whose last half is left out.
pub fn lower(
    plan: &LogicalPlan,
    is_partial: bool,
    config: &SessionConfig,
    runtime: &Arc<RuntimeEnv>,
) -> Result<Arc<dyn ExecutionPlan>> {
    with_deep_stack(|| {
        let first_half = is_partial.then(|| Arc::new(FirstHalf) as _);
        let rules = first_half.into_iter().chain(PhysicalOptimizer::new().rules).collect();
        let session = SessionStateBuilder::new()
            .with_config(config.clone())
            .with_runtime_env(runtime.clone())
            .with_physical_optimizer_rules(rules)
            .build();
        let plan = futures::executor::block_on(DefaultPhysicalPlanner::default().create_physical_plan(plan, &session))
            .ours()?;
        let plan = if config.batch_size() == SMALL_BATCH_ROWS { without_top_k(plan).ours()? } else { plan };
        Ok(if plan.output_partitioning().partition_count() > 1 {
            Arc::new(CoalescePartitionsExec::new(plan))
        } else {
            plan
        })
    })
}
