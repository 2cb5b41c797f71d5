//! The DataFusion session that every query and every pipeline runs in.

use std::sync::Arc;

use chrono::DateTime;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::prelude::{SessionConfig, SessionContext};
use frazil_base::Env;

use super::exact::Exact;
use super::{functions, pushdown, series, types};

/// A session with Frazil's types and functions, UTC as its time zone, and no tables.
pub fn base_context(env: &Env) -> SessionContext {
    context_with(env, Arc::default())
}

pub(crate) fn context_with(env: &Env, runtime: Arc<RuntimeEnv>) -> SessionContext {
    let mut config = SessionConfig::new()
        .with_target_partitions(env.parallelism())
        .with_extension(Arc::new(env.clone()));
    let options = config.options_mut();
    options.execution.time_zone = Some(types::UTC.to_owned());
    // `names::respell` has already matched each name to a column.
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.parse_float_as_decimal = true;
    // It compares the metadata of fields too, which matters only until a plan is analyzed.
    options.execution.skip_physical_aggregate_schema_check = true;

    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_expr_planners(vec![Arc::new(types::Operands)])
        .with_default_features()
        .with_physical_optimizer_rules(crate::physical::rules())
        .with_type_planner(Arc::new(types::SqlTypes));
    state.scalar_functions().get_or_insert_default().extend(functions::all());
    let analyzer = state.analyzer().get_or_insert_default();
    analyzer.rules = vec![Arc::new(ResolveGroupingFunction::new()), Arc::new(Exact)];
    pushdown::bound_pushdown(&mut state);
    let context = SessionContext::new_with_state(state.build());
    series::bound_series(&context);
    context
}

/// The state for one query, in which `now()` is the time of the context's [`Env`].
pub(super) fn start_query(context: &SessionContext) -> SessionState {
    let mut state = context.state();
    if let Some(env) = state.config().get_extension::<Env>() {
        let now = DateTime::from_timestamp_millis(env.now_ms());
        state.execution_props_mut().query_execution_start_time = now;
    }
    state
}
