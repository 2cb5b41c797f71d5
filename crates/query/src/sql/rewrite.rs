//! One pass over a syntax tree that leaves only what DataFusion and [`super::relations`] can plan.
//!
//! It refuses everything but queries, and replaces the name of each table with its number.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join,
    JoinConstraint, JoinOperator, ObjectName, Query, Select, SelectFlavor, SelectItem, SetExpr,
    Statement, TableFactor, TableFunctionArgs, TableVersion, Value, VisitMut, VisitorMut,
    visit_expressions,
};
use frazil_base::{Error, Result};

use super::{AsOf, TableUse, VALID_FROM, VALID_TO, dialect, refusals, synonyms, unnest};

/// Starts the name that stands for a table. No unquoted name can.
pub(super) const TABLE_NUMBER: char = '\0';

/// DataFusion walks expressions by recursion, on whatever stack the caller has.
const MAX_EXPRESSION_DEPTH: usize = 100;
/// Thirty `WITH` names that each read the last one twice would be a plan of a billion scans.
const MAX_READS: usize = 1000;

pub(super) fn rewrite(statement: &mut Statement) -> Result<Vec<TableUse>> {
    let mut rewriter = Rewriter::default();
    match statement.visit(&mut rewriter) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(rewriter.tables),
    }
}

#[derive(Default)]
struct Rewriter {
    tables: Vec<TableUse>,
    scopes: Vec<Scope>,
    expression_depth: usize,
}

/// The names that one query's `WITH` defines, in lower case. Each is visible after its definition.
#[derive(Default)]
struct Scope {
    /// Each with the `reads` of its definition.
    visible: Vec<(String, usize)>,
    coming: VecDeque<String>,
    /// How many tables the query reads once its `WITH` names are written out.
    reads: usize,
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn not_a_query() -> ControlFlow<Error> {
    ControlFlow::Break(Error::invalid(
        "expected a query (SELECT, WITH, VALUES or EXPLAIN). \
         Rows reach tables through pipelines and materialized views.",
    ))
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        match statement {
            Statement::Query(_) | Statement::Explain { .. } => ControlFlow::Continue(()),
            _ => not_a_query(),
        }
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut scope = Scope::default();
        if let Some(with) = &query.with {
            let names = with.cte_tables.iter().map(|cte| cte.alias.name.value.to_lowercase());
            scope.coming.extend(names);
            if with.recursive {
                scope.visible.extend(scope.coming.iter().map(|name| (name.clone(), 1)));
            }
        }
        self.scopes.push(scope);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        let reads = self.scopes.pop().map_or(1, |scope| scope.reads.max(1));
        if reads > MAX_READS {
            return ControlFlow::Break(Error::invalid(format_args!(
                "the query reads tables more than {MAX_READS} times, counting each use of a WITH \
                 name. Move parts of it into materialized views."
            )));
        }
        if let Some(outer) = self.scopes.last_mut() {
            match outer.coming.pop_front() {
                Some(name) => outer.visible.push((name, reads)),
                None => outer.reads += reads,
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return not_a_query();
        }
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        // DataFusion names a cast as its operand, and then cannot tell the two apart.
        for item in select.projection.iter_mut().filter(|_| self.scopes.len() == 1) {
            if let SelectItem::UnnamedExpr(cast @ Expr::Cast { .. }) = item {
                let alias = Ident::with_quote('"', cast.to_string());
                *item = SelectItem::ExprWithAlias { expr: cast.clone(), alias };
            }
        }
        let mut joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
        flow(joins.try_for_each(temporal_join).and_then(|()| unnest::bracket(select)))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(window_table(factor).and_then(|()| self.number_table(factor)))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        self.expression_depth += 1;
        match self.expression_depth > MAX_EXPRESSION_DEPTH {
            true => ControlFlow::Break(Error::invalid(format_args!(
                "an expression chains or nests more than {MAX_EXPRESSION_DEPTH} operators. \
                 Write long chains of OR as IN (…), or group their parts in parentheses."
            ))),
            false => flow(refusals::check(expression)),
        }
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        self.expression_depth -= 1;
        flow(synonyms::replace(expression))
    }
}

impl Rewriter {
    /// `None` if no `WITH` defines the name here.
    fn reads_of(&self, name: &str) -> Option<usize> {
        let mut visible = self.scopes.iter().flat_map(|scope| &scope.visible);
        visible.rfind(|(defined, _)| defined == name).map(|(_, reads)| *reads)
    }

    fn number_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, version, args: None, .. } = factor else { return Ok(()) };
        let parts: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let defined = match (parts.as_slice(), &version) {
            ([only], None) => self.reads_of(&only.value.to_lowercase()),
            _ => None,
        };
        if let Some(scope) = self.scopes.last_mut() {
            scope.reads += defined.unwrap_or(1);
        }
        if defined.is_some() {
            return Ok(());
        }
        let number = format!("{TABLE_NUMBER}{}", self.tables.len());
        self.tables.push(TableUse { name: parts, as_of: as_of(version.take())? });
        *name = ObjectName::from(vec![Ident::with_quote('"', number)]);
        Ok(())
    }
}

/// What [`temporal_join`] leaves in place of the time. No text parses to it.
fn each_row() -> TableVersion {
    TableVersion::Function(Expr::value(Value::Null))
}

fn as_of(version: Option<TableVersion>) -> Result<AsOf> {
    match version {
        None => Ok(AsOf::Now),
        Some(version) if version == each_row() => Ok(AsOf::EachRow),
        Some(TableVersion::VersionAsOf(id)) => match id.to_string().parse() {
            Ok(id) => Ok(AsOf::Snapshot(id)),
            Err(_) => Err(Error::invalid(format_args!("{id} is not a snapshot id"))),
        },
        Some(TableVersion::ForSystemTimeAsOf(time) | TableVersion::TimestampAsOf(time))
            if !uses_columns(&time) =>
        {
            Ok(AsOf::Time(time.to_string()))
        }
        Some(other) => Err(Error::invalid(format_args!(
            "`{other}` is not supported here. Use FOR VERSION AS OF <snapshot id>, FOR TIMESTAMP \
             AS OF <constant>, or JOIN <keyed table> FOR SYSTEM_TIME AS OF <column> ON …"
        ))),
    }
}

fn uses_columns(expression: &Expr) -> bool {
    let found = visit_expressions(expression, |part| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// Makes `JOIN t FOR SYSTEM_TIME AS OF time ON …` a join with the version that was valid then.
fn temporal_join(join: &mut Join) -> Result<()> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let TableFactor::Table { name, alias, version: Some(version), .. } = &mut join.relation else {
        return Ok(());
    };
    let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) =
        &mut join.join_operator
    else {
        return Ok(());
    };
    let table = alias.as_ref().map(|alias| &alias.name).or_else(|| name.0.last()?.as_ident());
    if let (TableVersion::ForSystemTimeAsOf(time), JoinConstraint::On(on), Some(table)) =
        (&*version, constraint, table)
        && uses_columns(time)
    {
        let column = |name| Expr::CompoundIdentifier(vec![table.clone(), Ident::new(name)]);
        let valid = synonyms::fill(
            "$2 <= $1 AND ($3 IS NULL OR $1 < $3)",
            &[time.clone(), column(VALID_FROM), column(VALID_TO)],
        )?;
        let left = Box::new(Expr::Nested(Box::new(on.clone())));
        *on = Expr::BinaryOp { left, op: BinaryOperator::And, right: Box::new(valid) };
        *version = each_row();
    }
    Ok(())
}

/// Brings `TABLE(TUMBLE(TABLE t, …))` and `TUMBLE(t, …)` to one form: `TUMBLE((FROM t), …)`.
fn window_table(factor: &mut TableFactor) -> Result<()> {
    if let TableFactor::TableFunction { expr: Expr::Function(function), alias } = factor
        && let FunctionArguments::List(list) = &function.args
    {
        let mut call = dialect::template("t", |parser| parser.parse_table_factor())?;
        if let TableFactor::Table { name, alias: call_alias, args, .. } = &mut call {
            *name = function.name.clone();
            *call_alias = alias.take();
            *args = Some(TableFunctionArgs { args: list.args.clone(), settings: None });
        }
        *factor = call;
    }
    let TableFactor::Table { name, args: Some(call), .. } = factor else { return Ok(()) };
    let is_window =
        ["tumble", "hop", "session"].contains(&name.to_string().to_lowercase().as_str());
    let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(input))) = call.args.first_mut() else {
        return Ok(());
    };
    let parts = match &*input {
        Expr::Identifier(name) if is_window => vec![name.clone()],
        Expr::CompoundIdentifier(parts) if is_window => parts.clone(),
        _ => return Ok(()),
    };
    let mut query = dialect::template("SELECT * FROM t", |parser| parser.parse_query())?;
    if let SetExpr::Select(select) = query.body.as_mut()
        && let Some(TableFactor::Table { name, .. }) =
            select.from.first_mut().map(|from| &mut from.relation)
    {
        *name = ObjectName::from(parts);
    }
    *input = Expr::Subquery(query);
    Ok(())
}
