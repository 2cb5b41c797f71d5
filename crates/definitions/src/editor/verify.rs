//! Checks that definitions fit together, after a run of statements that may have changed any.

use super::{Action, Change};
use crate::syntax::ObjectKind;
use crate::{
    Connector, Definitions, IngestSpec, Override, ScriptError, ScriptResult, TableRef, Topics,
    UNROUTED, did_you_mean, table_word,
};

/// What is wrong, and the names of the objects that it involves.
struct Fault {
    message: String,
    involved: Vec<String>,
}

fn fault<T>(involved: &[&str], message: String) -> Result<T, Fault> {
    Err(Fault { message, involved: involved.iter().map(|name| (*name).to_owned()).collect() })
}

/// Blames the last statement that touched an object which the fault involves.
pub(super) fn verify(all: &Definitions, changes: &[Change]) -> ScriptResult<()> {
    let changed = || changes.iter().rev().filter(|change| change.action != Action::Using);
    if changed().next().is_none() {
        return Ok(());
    }
    let dropped = changes.iter().filter_map(|change| change.dropped_table.as_ref());
    let checked = (check_references(all))
        .and_then(|()| check_names(all))
        .and_then(|()| check_pipelines(all, &dropped.collect::<Vec<_>>()));
    checked.map_err(|Fault { message, involved }| {
        let culprit = changed().find(|change| involved.contains(&change.name)).or(changed().next());
        ScriptError {
            error: frazil_base::Error::invalid(message),
            place: culprit.map(|change| change.place),
        }
    })
}

fn check_references(all: &Definitions) -> Result<(), Fault> {
    let require = |kind: ObjectKind, name: &String, exists: bool, user: &str| match exists {
        true => Ok(()),
        false => fault(&[name], format!("{kind} {name} is still used by {user}. Drop that first.")),
    };
    let require_catalog = |catalog: &Option<String>, user: &str| match catalog {
        Some(name) => require(ObjectKind::Catalog, name, all.catalog_options(name).is_some(), user),
        None => Ok(()),
    };
    for (name, pipeline) in &all.pipelines {
        let user = format!("pipeline {name}");
        require(
            ObjectKind::Source,
            &pipeline.source,
            all.sources.contains_key(&pipeline.source),
            &user,
        )?;
        require(ObjectKind::Sink, &pipeline.sink, all.sinks.contains_key(&pipeline.sink), &user)?;
    }
    for (name, own) in &all.overrides {
        let exists = all.pipelines.contains_key(&own.pipeline);
        require(ObjectKind::Pipeline, &own.pipeline, exists, &format!("override {name}"))?;
    }
    for (name, source) in &all.sources {
        let user = format!("source {name}");
        match &source.connector {
            Connector::Kafka(kafka) => kafka.connection.iter().try_for_each(|connection| {
                require(
                    ObjectKind::Connection,
                    connection,
                    all.connections.contains_key(connection),
                    &user,
                )
            })?,
            Connector::Iceberg(iceberg) => require_catalog(&iceberg.table.catalog, &user)?,
            Connector::Postgres(_) => {}
        }
    }
    all.defined_tables().try_for_each(|table| require_catalog(&table.catalog, &table.to_string()))
}

fn check_names(all: &Definitions) -> Result<(), Fault> {
    if let Some(name) = all.sources.keys().find(|name| all.sinks.contains_key(*name)) {
        return fault(&[name], format!("'{name}' would name both a source and a sink."));
    }
    let sinks = all.sinks.iter().map(|(name, sink)| (name, &sink.own_catalog));
    let sources = all.sources.iter().map(|(name, source)| (name, &source.own_catalog));
    if let Some((name, _)) =
        sinks.chain(sources).find(|(name, own)| own.is_some() && all.catalogs.contains_key(*name))
    {
        return fault(
            &[name],
            format!(
                "'{name}' would name two catalogs: a table that describes its own catalog gives it its name."
            ),
        );
    }
    let views = all.views.values().map(|view| &view.table);
    for view in views.chain(all.materialized_views.values().map(|view| &view.table)) {
        if all.defined_tables().filter(|table| *table == view).count() > 1 {
            let name = view.to_string();
            return fault(
                &[&name],
                format!("{name} is already the name of another table or view."),
            );
        }
    }
    Ok(())
}

fn check_pipelines(all: &Definitions, dropped: &[&TableRef]) -> Result<(), Fault> {
    let specs: Vec<IngestSpec> =
        all.pipelines.keys().filter_map(|name| all.ingest_spec(name).ok()).collect();
    let keyed: Vec<&IngestSpec> = specs.iter().filter(|spec| spec.is_keyed()).collect();
    for spec in &specs {
        let pipeline = &spec.pipeline;
        let is_dropped = |table: &&&TableRef| {
            [spec.table(), &spec.table().with_suffix("_changelog")].contains(*table)
                || table_read(spec) == Some(*table)
        };
        if let Some(table) = dropped
            .iter()
            .find(is_dropped)
            .filter(|table| !all.sinks.contains_key(&table.to_string()))
        {
            let table = table.to_string();
            return fault(
                &[&table],
                format!(
                    "table {table} is still used by pipeline {}. Drop that first.",
                    pipeline.name
                ),
            );
        }
        if let Some(why) = misfit(all, spec, &specs, &keyed) {
            let involved = [pipeline.name.as_str(), &pipeline.source, &pipeline.sink];
            return fault(&involved, format!("pipeline {}: {why}", pipeline.name));
        }
        for own in &spec.overrides {
            let name = format!("{}.{}", own.pipeline, own.table);
            let overridden = || misfit(all, &spec.clone().overridden(Some(own)), &specs, &keyed);
            if let Some(why) = unmatched(spec, own).or_else(overridden) {
                return fault(&[&name, &pipeline.source], format!("override {name}: {why}"));
            }
        }
    }
    Ok(())
}

fn unmatched(spec: &IngestSpec, own: &Override) -> Option<String> {
    if spec.routing.is_some() {
        let is_home = table_word(&own.table) == UNROUTED;
        return is_home.then(|| "the unrouted records have the pipeline's own query.".into());
    } else if !spec.has_topic_pattern() {
        return Some("its pipeline writes one table. Change the pipeline itself.".into());
    }
    let topics = spec.listed_topics()?;
    let hint = did_you_mean(&own.table, topics.iter().filter_map(|it| it.rsplit('.').next()));
    let is_matched = topics.iter().any(|topic| spec.override_of(topic) == Some(own));
    (!is_matched).then(|| format!("its source has no such table.{hint}"))
}

fn misrouted(spec: &IngestSpec) -> Option<String> {
    let Some(routing) = &spec.routing else {
        let excludes = spec.kafka().is_some_and(|it| !it.excluded_tables.is_empty());
        return match () {
            () if spec.pipeline.settings.max_tables.is_some() => Some(
                "max_tables is for a sink whose name has a field in it, as in web.\"{type}\"."
                    .into(),
            ),
            () if excludes && !spec.has_topic_pattern() => {
                Some("it writes one table, so exclude_tables has no effect.".into())
            }
            () => None,
        };
    };
    let (field, declared) = (&routing.field, spec.value_fields());
    let is_one_topic = spec.kafka().is_some_and(|it| matches!(it.topics, Topics::One(_)));
    if !is_one_topic || spec.is_keyed() || routing.table_for("t").name.name.contains('{') {
        Some("one field routes the plain events of one topic into append tables.".into())
    } else if !declared.is_empty()
        && !declared.iter().any(|it| it.name().eq_ignore_ascii_case(field))
    {
        let hint = did_you_mean(field, declared.iter().map(|it| it.name()));
        Some(format!("it routes by {field}, which is not among the source's fields.{hint}"))
    } else {
        None
    }
}

fn table_read(spec: &IngestSpec) -> Option<&TableRef> {
    match &spec.source.connector {
        Connector::Iceberg(iceberg) => Some(&iceberg.table),
        Connector::Kafka(_) | Connector::Postgres(_) => None,
    }
}

fn misfit(
    all: &Definitions,
    spec: &IngestSpec,
    specs: &[IngestSpec],
    keyed: &[&IngestSpec],
) -> Option<String> {
    let is_pattern = spec.kafka().is_some_and(|kafka| matches!(kafka.topics, Topics::Pattern(_)));
    let (table, is_keyed) = (spec.table(), spec.is_keyed());
    let keeping = &spec.sink.layout.settings.keeping;
    let suffixes =
        ["_changelog", "_live"].into_iter().chain(keeping.has_history.then_some("_history"));
    let companions = Vec::from_iter(suffixes.map(|suffix| table.with_suffix(suffix)));
    if let Some(why) = misrouted(spec) {
        Some(why)
    } else if spec.sink.contents.is_some() {
        Some(format!("{table} is made from a query or a file, so no pipeline can write to it."))
    } else if is_pattern && !spec.has_topic_pattern() {
        Some(
            "a topic pattern makes a table for each topic. Give the sink table = '{table}'.".into(),
        )
    } else if spec.has_topic_pattern() && !is_pattern && spec.postgres().is_none() {
        Some("its sink needs table = '…'.".into())
    } else if let Some(why) = spec.why_not(spec.mode()) {
        Some(format!("Lambda's trigger {why}. Use mode = 'pull'."))
    } else if let Some(why) = all.why_not_deduplicated(spec) {
        Some(why.into())
    } else if keeping.is_ranked() && !spec.is_keyed_by_sink() {
        Some(
            "'upsert.order_by' and 'upsert.keep' choose among plain events, on a sink with a PRIMARY \
             KEY and 'write.upsert.enabled' = 'true'. A source of changes has its own order."
                .into(),
        )
    } else if (keeping.has_soft_deletes || keeping.has_history)
        && (!is_keyed || spec.sink.append_only)
    {
        Some("`deletes` and `history` are for keyed tables, and it only appends.".into())
    } else if spec.is_keyed_by_sink() && spec.sink.primary_key.is_empty() {
        Some("'write.upsert.enabled' needs a PRIMARY KEY on the sink.".into())
    } else if spec.is_keyed_by_sink() && spec.kafka().is_none() {
        Some(
            "'write.upsert.enabled' keeps the last row of each key, and a table's rows have no \
             order. Pick that row in a materialized view."
                .into(),
        )
    } else if is_keyed
        && !is_pattern
        && !spec.sink.append_only
        && spec.sink.layout.settings.retention_ms.is_some()
    {
        Some("'retention' is for append tables. A keyed table has 'changelog.retention'.".into())
    } else if let Some(taken) =
        all.defined_tables().find(|other| is_keyed && companions.contains(other))
    {
        Some(format!("its keyed table needs the name {taken}, which is taken."))
    } else if let Some(other) =
        keyed.iter().find(|other| !is_keyed && spec.kafka().is_some() && other.table() == table)
    {
        Some(format!("it appends to {table}, which pipeline {} keeps by key.", other.pipeline.name))
    } else {
        feeds_itself(spec, specs)
            .then(|| format!("what it writes to {table} would reach it again, without end."))
    }
}

fn feeds_itself(spec: &IngestSpec, specs: &[IngestSpec]) -> bool {
    let mut reached = vec![spec.table()];
    let mut next = 0;
    while let Some(&table) = reached.get(next) {
        for reader in specs.iter().filter(|reader| table_read(reader) == Some(table)) {
            if !reached.contains(&reader.table()) {
                reached.push(reader.table());
            }
        }
        next += 1;
    }
    table_read(spec).is_some_and(|table| reached.contains(&table))
}
