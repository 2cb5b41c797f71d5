//! Statements about pipelines.

use super::options::{OptionReader, read_dead_letter_policy, spelt_as_declared};
use super::settings::{CHECKPOINT_INTERVAL, PARALLELISM};
use super::table::target_of;
use super::{Action, Change, Editor};
use crate::syntax::{Insert, Name, ObjectKind, OnExisting, WrittenOption};
use crate::{
    DeadLetterPolicy, Mode, Pipeline, PipelineSettings, PipelineState, Reset, ScriptResult, Sink,
    Start,
};

const MAX_COUNT: u32 = 1_000;

impl Editor {
    /// A bare INSERT is a pipeline named after its target.
    pub(super) fn insert(&mut self, insert: &Insert) -> ScriptResult<Change> {
        let target = &insert.target;
        let is_template = target.last.contains('{');
        let namespace = || target.qualifiers.last().unwrap_or(&self.scope.namespace).clone();
        let own_name = if is_template { namespace() } else { target.last.clone() };
        let last = self.presets.next_name.take().unwrap_or(own_name);
        let sink = self.sink_for(target)?;
        let existing = self.definitions.pipelines.get(&last);
        if let Some(other) = existing.filter(|pipeline| pipeline.sink != sink) {
            return Err(target.place.invalid(format_args!(
                "a pipeline named '{last}' already writes to {}. Give this one a name: CREATE \
                 STREAMING PIPELINE name AS INSERT INTO ….",
                other.sink
            )));
        }
        let name = Name { qualifiers: Vec::new(), last, place: target.place };
        self.create_pipeline(&name, OnExisting::Unstated, &[], false, insert)
    }

    pub(super) fn create_pipeline(
        &mut self,
        name: &Name,
        on_existing: OnExisting,
        options: &[WrittenOption],
        paused: bool,
        insert: &Insert,
    ) -> ScriptResult<Change> {
        let mut reader = OptionReader::new(&self.presets.beneath(options), name.place)?;
        let paused = reader.flag(&["paused", "start_paused"])? == Some(true) || paused;
        let (settings, dead_letters) = read_settings(&mut reader)?;
        let deduplication = insert.query.deduplication()?;
        insert.query.require_stateless(deduplication.as_ref())?;
        let sources: Vec<&str> = self.definitions.sources.keys().map(String::as_str).collect();
        let (source, query) = insert.query.with_source(&sources)?;
        let sink = self.sink_for(&insert.target)?;
        let declared = self.definitions.sinks.get(&sink).into_iter().flat_map(|sink| &sink.columns);
        let declared: Vec<&str> = declared.map(|column| column.name.as_str()).collect();

        let name = name.simple()?;
        // Replacing a pipeline neither starts nor stops it.
        let (state, reset, started_ms) = match self.definitions.pipelines.get(&name.value) {
            Some(old) => (old.state, old.reset, old.started_ms),
            None if paused => (PipelineState::Stopped, None, None),
            None => (PipelineState::Running, None, Some(self.now_ms)),
        };
        let pipeline = Pipeline {
            name: name.value.clone(),
            kept_as: self.definitions.pipelines.get(&name.value).and_then(|it| it.kept_as.clone()),
            insert_columns: spelt_as_declared(&insert.columns, &declared)?,
            reset: reset.or(self.definitions.dropped_resets.remove(&name.value)),
            options: reader.written.clone(),
            source,
            sink,
            query,
            state,
            started_ms,
            settings,
            dead_letters,
        };
        let change =
            self.put(ObjectKind::Pipeline, name, on_existing, pipeline, |all| &mut all.pipelines)?;
        reader.warnings.extend(self.unkept_key(&change.name));
        Ok(change.with_query(&insert.query).with_warnings(reader.warnings))
    }

    /// As in Flink, a key alone only describes the data.
    fn unkept_key(&self, pipeline: &str) -> Option<String> {
        let spec = self.definitions.ingest_spec(pipeline).ok()?;
        let has_key = !(spec.source.primary_key.is_empty() && spec.sink.primary_key.is_empty());
        (has_key && !spec.is_keyed()).then(|| {
            "it appends every record, whatever the PRIMARY KEY. For one row a key, give the sink \
             that key and 'write.upsert.enabled' = 'true'."
                .into()
        })
    }

    /// The name of the sink that an INSERT means. An undeclared table gets one.
    fn sink_for(&mut self, target: &Name) -> ScriptResult<String> {
        let sinks = &self.definitions.sinks;
        if target.qualifiers.is_empty() && sinks.contains_key(&target.last) {
            return Ok(target.last.clone());
        }
        let table = self.resolve_new(target)?;
        if let Some((name, _)) = sinks.iter().find(|(_, sink)| *sink.target.table() == table) {
            return Ok(name.clone());
        }
        if target.qualifiers.is_empty() {
            self.refuse_near_miss(target)?;
        }
        let sink = Sink::undeclared(target_of(table.clone()));
        self.definitions.sinks.insert(table.to_string(), sink);
        Ok(table.to_string())
    }

    /// A slip in a sink's name must not send the rows to a new table.
    fn refuse_near_miss(&self, target: &Name) -> ScriptResult<()> {
        let (all, name) = (&self.definitions, &target.last);
        if all.sources.contains_key(name) {
            return Err(target.place.invalid(format_args!(
                "'{name}' is a source, and pipelines write only to Iceberg. For a table of that \
                 name, write namespace.{name}."
            )));
        }
        let is_unused =
            |sink: &&String| all.pipelines.values().all(|pipeline| pipeline.sink != **sink);
        match all
            .sinks
            .keys()
            .filter(is_unused)
            .find(|sink| strsim::damerau_levenshtein(sink, name) <= 1)
        {
            None => Ok(()),
            Some(sink) => Err(target.place.invalid(format_args!(
                "there is no sink named '{name}'. Did you mean '{sink}'? For a new table, write \
                 namespace.{name}."
            ))),
        }
    }

    pub(super) fn set_state(&mut self, name: &Name, state: PipelineState) -> ScriptResult<Change> {
        let now_ms = self.now_ms;
        let pipeline = self.pipeline_mut(name)?;
        let before = std::mem::replace(&mut pipeline.state, state);
        pipeline.started_ms = pipeline.started_ms.or(pipeline.is_running().then_some(now_ms));
        let action = match state {
            _ if before == state => Action::Unchanged,
            PipelineState::Running => Action::Started,
            PipelineState::Stopped => Action::Stopped,
        };
        let has_slot =
            self.definitions.ingest_spec(&name.last).is_ok_and(|it| it.postgres().is_some());
        let warning = (has_slot && action == Action::Stopped).then(|| {
            "its slot keeps the database's log until it is started or dropped.".to_owned()
        });
        Ok(Change::new(ObjectKind::Pipeline, name.simple()?, action)
            .with_warnings(Vec::from_iter(warning)))
    }

    pub(super) fn reset_source(&mut self, name: &Name, start: Start) -> ScriptResult<Change> {
        if self.manner == super::Manner::Apply {
            return Err(name.place.invalid(
                "each RESET SOURCE reads anew, so it cannot stand in a file that may be applied \
                 again. Run it once with `frazil sql`.",
            ));
        }
        let at_ms = self.now_ms;
        let pipeline = self.pipeline_mut(name)?;
        pipeline.reset = Some(Reset { generation: pipeline.generation() + 1, start, at_ms });
        let spec = self.definitions.ingest_spec(&name.last)?;
        if spec.postgres().is_some() && start != Start::Earliest {
            return Err(name
                .place
                .invalid("a database is read anew from its rows. Use TO EARLIEST."));
        }
        let appends = !spec.is_keyed() || spec.sink.append_only;
        let warning = (appends && start != Start::Latest).then(|| {
            format!("any record that is read a second time lands again in {}.", spec.table())
        });
        Ok(Change::new(ObjectKind::Pipeline, name.simple()?, Action::Reset)
            .with_warnings(warning.into_iter().collect()))
    }

    fn pipeline_mut(&mut self, name: &Name) -> ScriptResult<&mut Pipeline> {
        let found = self.definitions.pipeline(&name.to_string());
        let found = found.map_err(|error| name.place.blame(error))?.clone();
        Ok(self.definitions.pipelines.entry(found.name.clone()).or_insert(found))
    }
}

fn read_settings(reader: &mut OptionReader) -> ScriptResult<(PipelineSettings, DeadLetterPolicy)> {
    let defaults = PipelineSettings::default();
    let dead_letters = read_dead_letter_policy(reader)?;
    let count = |text: &str| {
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
        count.ok_or(format!("expected a number from 1 to {MAX_COUNT}."))
    };
    let modes = [("wake", Mode::Wake), ("push", Mode::Push), ("pull", Mode::Pull)];
    let settings = PipelineSettings {
        checkpoint_interval_ms: (reader.duration_ms(&[CHECKPOINT_INTERVAL])?)
            .unwrap_or(defaults.checkpoint_interval_ms),
        parallelism: reader.parse(&[PARALLELISM], count)?,
        bad_data: dead_letters.bad_data.unwrap_or(defaults.bad_data),
        mode: reader.choice(&["mode"], &modes)?,
        schedule: reader.schedule(&["schedule"])?.unwrap_or(defaults.schedule),
        max_tables: reader.parse(&["max_tables"], count)?,
        hash_key: reader.text(&["hmac.secret"])?,
    };
    reader.finish("a pipeline")?;
    Ok((settings, dead_letters))
}
