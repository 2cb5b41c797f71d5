//! What happens to a pipeline's tables when its definition is applied.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, IngestSpec, TableRef, quote_identifier};
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Input, Lake, Table};

use crate::convert::Plan;
use crate::ingestor::{Ingestor, Reads};
use crate::route::Route;

/// Checks a pipeline's query against its source, its sink and any table that exists. It writes
/// nothing and contacts no broker.
pub async fn check_pipeline(lake: &Lake, definitions: &Definitions, pipeline: &str) -> Result<()> {
    let ingestor = Ingestor::open(lake, definitions, pipeline).await?;
    let route = ingestor.route(ingestor.topic());
    match ingestor.planned(&route).await? {
        Some((table, plan)) if !route.is_one_of_many => route.check(table.as_ref(), &plan).await,
        _ => Ok(()),
    }
}

/// The same, whatever its tables are like.
pub async fn check_query(lake: &Lake, definitions: &Definitions, pipeline: &str) -> Result<()> {
    let ingestor = Ingestor::open(lake, definitions, pipeline).await?;
    if let (Reads::Kafka(_), route) = (&ingestor.reads, ingestor.route(ingestor.topic())) {
        let plan = route
            .known_plan(&*route.decoder_for(route.spec.unresolved_source_spec()?)?, None)
            .await?;
        route.check_keeping(&plan)?;
    }
    Ok(())
}

/// Creates the tables whose columns are known, and gives existing ones the definition's columns
/// and settings. Returns those that changed. `before` are the definitions that these replace.
pub async fn prepare_tables(
    lake: &Lake,
    before: &Definitions,
    definitions: &Definitions,
    pipeline: &str,
) -> Result<Vec<TableRef>> {
    let ingestor = Ingestor::open(lake, definitions, pipeline).await?;
    ingestor.refuse_unknown_predecessor(definitions).await?;
    let (former, mut changed) = (Ingestor::open(lake, before, pipeline).await.ok(), Vec::new());
    for route in ingestor.known_routes().await? {
        // Only a record makes a branch, so one that was dropped can still be taken back.
        if route.value().is_some()
            && route.table().await?.is_none_or(|it| route.is_displaced_by(&it))
        {
            continue;
        }
        let version = |table: &Table| table.loaded().metadata_location.clone();
        let versions = Vec::from_iter(route.tables().await?.iter().map(version));
        if let Some((table, plan)) = ingestor.planned(&route).await? {
            let chosen_anew =
                columns_chosen_anew(&route, former.as_ref(), table.as_ref(), &plan).await?;
            route.apply_columns(table, &plan, &chosen_anew).await?;
        }
        route.apply_settings(former.as_ref().map(|it| &it.spec().sink.layout)).await?;
        for table in route.tables().await?.iter().filter(|it| !versions.contains(&version(it))) {
            changed.push(TableRef { name: table.name().clone(), ..route.spec.table().clone() });
        }
    }
    Ok(changed)
}

/// For each table of a pipeline whose columns are known: those that its query gives.
pub async fn given_columns(
    lake: &Lake,
    definitions: &Definitions,
    pipeline: &str,
) -> Result<BTreeMap<TableRef, Vec<String>>> {
    let (ingestor, mut all) = (Ingestor::open(lake, definitions, pipeline).await?, BTreeMap::new());
    for route in ingestor.known_routes().await? {
        if let Some((_, plan)) = ingestor.planned(&route).await? {
            let columns = plan.transform.iter().flat_map(|it| it.columns.iter());
            all.insert(route.spec.table().clone(), columns.map(|it| it.name().clone()).collect());
        }
    }
    Ok(all)
}

/// The pipeline whose topic pattern writes a table of `lake`'s catalog, and the topic. The table's
/// position names its topics, so no broker is asked.
pub async fn pattern_writing(
    lake: &Lake,
    definitions: &Definitions,
    table: &TableRef,
) -> Result<Option<(String, String)>> {
    let mut topics = Vec::new();
    for name in [table.name.clone(), table.name.with_suffix(CHANGELOG_SUFFIX)] {
        let Some(stored) = lake.table(&name).await? else { continue };
        topics.extend(stored.position().source_ids().filter_map(|id| match id.input {
            Input::Topic(topic) => Some(topic),
            _ => None,
        }));
    }
    let specs = definitions.pipelines.keys().filter_map(|name| definitions.ingest_spec(name).ok());
    Ok(specs.filter(IngestSpec::has_topic_pattern).find_map(|spec| {
        let kafka = spec.kafka()?;
        let topic = topics.iter().filter(|topic| kafka.reads(topic)).find(|topic| {
            let own = spec.for_topic(topic).table().clone();
            [own.with_suffix(CHANGELOG_SUFFIX), own].contains(table)
        })?;
        Some((spec.pipeline.name.clone(), topic.clone()))
    }))
}

/// The columns that the plan gives, and that the pipeline's `former` definition did not. One
/// that may be a former column under a new name is refused.
async fn columns_chosen_anew(
    route: &Route,
    former: Option<&Ingestor>,
    table: Option<&Table>,
    plan: &Plan,
) -> Result<Vec<String>> {
    let columns_of =
        |plan: &Plan| plan.transform.as_ref().map(|it| it.columns.clone()).unwrap_or_default();
    let (mut before, now) = (Default::default(), columns_of(plan));
    if let Some(former) = former.filter(|_| table.is_some()) {
        let old = former.route(if route.is_one_of_many { route.topic() } else { former.topic() });
        let old = route.value().map_or(old.clone(), |value| old.branch(value));
        if old.spec.table() == route.spec.table() {
            let planned = former.planned(&old).await.ok().flatten();
            before = planned.map(|(_, plan)| columns_of(&plan)).unwrap_or_default();
        }
    }
    let lacks = |columns: &Fields, name: &str| {
        !columns.iter().any(|column| column.name().eq_ignore_ascii_case(name))
    };
    let came = Vec::from_iter(now.iter().filter(|column| lacks(&before, column.name())));
    if let Some(stored) = table.filter(|it| it.has_had_rows()).map(|it| it.arrow_schema().fields())
    {
        for gone in before.iter().filter(|it| lacks(&now, it.name()) && !lacks(stored, it.name())) {
            let mut new = came.iter().filter(|column| lacks(stored, column.name()));
            if let Some(came) = new.find(|column| column.data_type() == gone.data_type()) {
                return Err(Error::needs_repair(format_args!(
                    "the query no longer gives {}, and now gives {} of the same type. {}. To keep \
                     both, make the two changes one after the other.",
                    gone.name(),
                    came.name(),
                    route.how_to_answer(gone.name(), came.name())
                )));
            }
        }
    }
    Ok(came.iter().map(|column| column.name().clone()).collect())
}

impl Ingestor {
    /// Finds in a table the position of a pipeline that the definitions know nothing of: it was
    /// dropped before they kept vacancies, or they were lost. This one would read its records again.
    async fn refuse_unknown_predecessor(&self, all: &Definitions) -> Result<()> {
        let (spec, lake) = (self.spec(), self.lake());
        if spec.pipeline.reset.is_some() {
            return Ok(());
        }
        let sink = &spec.table().name;
        let names = match spec.has_topic_pattern() {
            true => lake.catalog().list_tables(&sink.namespace).await?,
            false => vec![sink.clone(), sink.with_suffix(CHANGELOG_SUFFIX)],
        };
        for name in names {
            // Among a namespace's tables, one that does not open may be anyone's.
            let Ok(Some(table)) = lake.table(&name).await else { continue };
            if let Some(former) = self.unknown_predecessor(&table, all) {
                return Err(Error::invalid(format_args!(
                    "a pipeline named {former} has read this source into {name}, and this one would \
                     read it all again. Give it that name, and rename it in a later step. To read \
                     from the start, run ALTER PIPELINE {} RESET SOURCE TO EARLIEST right after the \
                     CREATE, in one call of `frazil sql`.",
                    quote_identifier(&spec.pipeline.name)
                )));
            }
        }
        Ok(())
    }

    fn unknown_predecessor(&self, table: &Table, all: &Definitions) -> Option<String> {
        let (spec, position) = (self.spec(), table.position());
        if position.source_ids().any(|id| id.pipeline == spec.pipeline.position_name()) {
            return None;
        }
        let is_own_input = |input: &Input| match (&self.reads, input) {
            (Reads::Table(upstream), _) => *input == upstream.id.input,
            (_, Input::Topic(topic)) => {
                let sink = spec.for_topic(topic).table().name.clone();
                self.reads(topic)
                    && [&sink, &sink.with_suffix(CHANGELOG_SUFFIX)].contains(&table.name())
            }
            _ => false,
        };
        let live = all.pipelines.values().map(|pipeline| pipeline.position_name());
        let known = Vec::from_iter(live.chain(all.vacancies.iter().map(|it| &*it.position_name)));
        let mut readers = position.source_ids();
        let unknown = readers.find(|id| is_own_input(&id.input) && !known.contains(&&*id.pipeline));
        unknown.map(|id| id.pipeline)
    }
}
