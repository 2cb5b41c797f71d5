//! Definitions back to SQL, with literal secrets hidden.

use crate::syntax::ObjectKind;
use crate::{Column, Definitions, Function, Layout, Options, quote_identifier};

impl crate::MaterializedView {
    pub fn kind(&self) -> ObjectKind {
        if self.assertion.is_some() { ObjectKind::Assertion } else { ObjectKind::MaterializedView }
    }
}

impl Definitions {
    /// The statement that creates an object, by the name that it is kept under.
    pub fn show_create(&self, kind: ObjectKind, name: &str) -> Option<String> {
        let quoted = quote_identifier(name);
        Some(match kind {
            ObjectKind::Catalog => {
                format!("CREATE CATALOG {quoted}{}", with(self.catalogs.get(name)?))
            }
            ObjectKind::Connection => {
                format!("CREATE CONNECTION {quoted}{}", with(&self.connections.get(name)?.options))
            }
            ObjectKind::Source => {
                let source = self.sources.get(name)?;
                let columns = column_list(&source.columns, &source.primary_key);
                format!("CREATE TABLE {quoted}{columns}{}", with(&source.options))
            }
            ObjectKind::Sink | ObjectKind::Table => {
                let sink = self.sinks.get(name)?;
                let columns = column_list(&sink.columns, &sink.primary_key);
                let clauses = partitioned_by(&sink.layout) + &with(&sink.options);
                let contents =
                    sink.contents.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
                format!("CREATE TABLE {}{columns}{clauses}{contents}", self.sink_name(name))
            }
            ObjectKind::Pipeline => {
                let pipeline = self.pipelines.get(name)?;
                let (options, sink) = (with(&pipeline.options), self.sink_name(&pipeline.sink));
                let columns = match pipeline.insert_columns.as_slice() {
                    [] => String::new(),
                    columns => format!(" ({})", name_list(columns)),
                };
                let query = &pipeline.query;
                format!(
                    "CREATE STREAMING PIPELINE {quoted}{options}\nAS INSERT INTO {sink}{columns}\n{query}"
                )
            }
            ObjectKind::View => {
                let view = self.views.get(name)?;
                format!("CREATE VIEW {} AS\n{}", view.table.to_sql(), view.query)
            }
            ObjectKind::Override => {
                let own = self.overrides.get(name)?;
                let name = [&own.pipeline, &own.table].map(|part| quote_identifier(part)).join(".");
                let clauses = partitioned_by(&own.sink.layout) + &with(&own.sink.options);
                let query = own.query.as_ref().map(|it| format!(" AS\n{it}")).unwrap_or_default();
                format!(
                    "CREATE OVERRIDE {name}{}{clauses}{query}",
                    column_list(&own.columns, &own.primary_key)
                )
            }
            ObjectKind::Function => {
                let Function { parameters, returns, body } = self.functions.get(name)?;
                let typed = |word: &str, it: &Option<String>| {
                    it.as_ref().map(|it| format!(" {word}{it}")).unwrap_or_default()
                };
                let parameters = parameters
                    .iter()
                    .map(|it| quote_identifier(&it.name) + &typed("", &it.sql_type));
                let parameters = Vec::from_iter(parameters).join(", ");
                format!(
                    "CREATE FUNCTION {quoted}({parameters}){} AS\n{body}",
                    typed("RETURNS ", returns)
                )
            }
            ObjectKind::MaterializedView | ObjectKind::Assertion => {
                let view = self.materialized_views.get(name)?;
                let kind = view.kind().to_string().to_uppercase();
                let clauses = partitioned_by(&view.layout) + &with(&view.options);
                format!("CREATE {kind} {}{clauses} AS\n{}", view.table.to_sql(), view.query)
            }
            ObjectKind::Namespace | ObjectKind::Setting => return None,
        })
    }

    fn sink_name(&self, name: &str) -> String {
        let table = self.sinks.get(name).map(|sink| sink.target.table());
        table
            .filter(|table| table.to_string() == name)
            .map_or_else(|| quote_identifier(name), |table| table.to_sql())
    }
}

fn name_list(names: &[String]) -> String {
    names.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

fn block(opening: &str, lines: Vec<String>) -> String {
    if lines.is_empty() {
        String::new()
    } else {
        format!("{opening}(\n  {}\n)", lines.join(",\n  "))
    }
}

fn column_list(columns: &[Column], key: &[String]) -> String {
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", name_list(key)));
    block(" ", columns.iter().map(Column::to_string).chain(key).collect())
}

fn partitioned_by(layout: &Layout) -> String {
    block(" PARTITIONED BY ", layout.partitioning.iter().map(ToString::to_string).collect())
}

fn with(options: &Options) -> String {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let line =
        |(name, value): (String, String)| format!("{} = {}", literal(&name), literal(&value));
    block(" WITH ", options.redacted().into_iter().map(line).collect())
}
