//! Hands the position of a pipeline that is gone to the one that takes its place.
//!
//! Invariant: a new name alone never makes a pipeline read into a table what that table has.

use super::{Action, Change, Editor, Manner};
use crate::syntax::{ObjectKind, rename_identifier};
use crate::{
    Connector, Definitions, Input, Pipeline, Route, ScriptResult, Vacancy, quote_identifier,
};

impl Definitions {
    /// The pipeline as it would be left behind.
    fn post(&self, name: &str) -> Option<Vacancy> {
        let spec = self.ingest_spec(name).ok()?;
        let (servers, input) = match &spec.source.connector {
            Connector::Kafka(kafka) => {
                (kafka.cluster.bootstrap_servers(), Input::Topics(kafka.topics.clone()))
            }
            Connector::Iceberg(source) => (None, Input::Table(source.table.clone())),
            Connector::Postgres(_) => (None, Input::Database),
        };
        let (pipeline, table) = (&spec.pipeline, spec.table().clone());
        Some(Vacancy {
            pipeline: pipeline.name.clone(),
            position_name: pipeline.position_name().to_owned(),
            route: Route { servers: servers.map(str::to_owned), input, table },
            query: rename_identifier(&pipeline.query, &pipeline.source, "source"),
            reset: pipeline.reset,
            started_ms: pipeline.started_ms,
        })
    }

    fn posts(&self) -> Vec<Vacancy> {
        self.pipelines.keys().filter_map(|name| self.post(name)).collect()
    }
}

impl Editor {
    /// It goes by the outcome of the statements, so that their order does not matter.
    pub(super) fn hand_over_positions(
        &mut self,
        before: &Definitions,
        changes: &mut [Change],
    ) -> ScriptResult<()> {
        let (mut left, new) = (before.posts(), self.definitions.posts());
        let is_among = |all: &[Vacancy], post: &Vacancy| {
            let is_same = |it: &Vacancy| it.pipeline == post.pipeline && it.route == post.route;
            all.iter().any(is_same) && !has(changes, &post.pipeline, Action::Created)
        };
        let (mut settled, mut arrived): (Vec<_>, Vec<_>) =
            new.into_iter().partition(|post| is_among(&left, post));
        left.retain(|post| !is_among(&settled, post));

        let vacancies = &mut self.definitions.vacancies;
        for post in left {
            vacancies.retain(|earlier| {
                earlier.position_name != post.position_name || earlier.route != post.route
            });
            vacancies.push(post);
        }
        for Change { dropped_table, remains, .. } in changes.iter_mut() {
            let is_its = |it: &mut Vacancy| Some(&it.route.table) == dropped_table.as_ref();
            remains.vacancies.extend(vacancies.extract_if(.., is_its));
        }
        // One that was there before has the first claim.
        arrived.sort_by_key(|post| !vacancies.iter().any(|it| it.pipeline == post.pipeline));
        for post in arrived {
            let starts_anew = has(changes, &post.pipeline, Action::Reset);
            let outcome = self.take_post(&post, &settled, starts_anew);
            settled.extend(self.definitions.post(&post.pipeline));
            let is_own = |it: &Change| it.kind == ObjectKind::Pipeline && it.name == post.pipeline;
            // With no statement of its own, a change to its source or sink has moved it.
            let index = changes.iter().rposition(is_own).unwrap_or(0);
            let Some(change) = changes.get_mut(index) else { continue };
            change.warnings.extend(outcome.map_err(|why| change.place.invalid(why))?);
        }
        Ok(())
    }

    /// Gives a warning, or why the pipeline is refused.
    fn take_post(
        &mut self,
        post: &Vacancy,
        others: &[Vacancy],
        starts_anew: bool,
    ) -> Result<Option<String>, String> {
        let (name, table) = (quote_identifier(&post.pipeline), &post.route.table);
        let vacancy = if starts_anew { None } else { self.vacancy_for(post, others)? };
        if let Some(vacancy) = vacancy {
            self.update(post, |pipeline| {
                pipeline.set_position_name(&vacancy.position_name);
                pipeline.reset = vacancy.reset;
                pipeline.started_ms = vacancy.started_ms.or(pipeline.started_ms);
            });
            self.definitions.dropped_resets.remove(&vacancy.pipeline);
            return Ok((vacancy.pipeline != post.pipeline).then(|| {
                format!(
                    "it goes on from the position that pipeline {} left in {table}. To read from \
                     the start as well, run ALTER PIPELINE {name} RESET SOURCE TO EARLIEST.",
                    vacancy.pipeline
                )
            }));
        }
        self.keep_position_apart(post, others);
        let Some(twin) = others.iter().find(|other| other.route == post.route) else {
            return Ok(None);
        };
        let is_stated = |kind, name: &String| self.created.contains(&(kind, name.clone()));
        if is_stated(ObjectKind::Pipeline, &twin.pipeline) {
            return Ok(None);
        }
        let source = &self.definitions.pipelines[&post.pipeline].source;
        let twin = quote_identifier(&twin.pipeline);
        let overlap = format!("pipeline {twin} reads the same records into {table}");
        // A file drops nothing that it leaves out, so a new name in it would add a second pipeline.
        if self.manner == Manner::Apply && is_stated(ObjectKind::Source, source) {
            return Err(format!(
                "{overlap}, and is not in this file. If {name} is its new name, add DROP PIPELINE \
                 {twin} to the file. To run both, put both in the file."
            ));
        }
        Ok(Some(format!("{overlap}, and each has a position of its own.")))
    }

    fn vacancy_for(&self, post: &Vacancy, others: &[Vacancy]) -> Result<Option<Vacancy>, String> {
        let is_open = |vacancy: &&Vacancy| {
            let holds = |other: &Vacancy| {
                other.position_name == vacancy.position_name && other.route.overlaps(&post.route)
            };
            vacancy.route.overlaps(&post.route) && !others.iter().any(holds)
        };
        let open = Vec::from_iter(self.definitions.vacancies.iter().rev().filter(is_open));
        let by_name = open.iter().find(|vacancy| vacancy.pipeline == post.pipeline);
        let nearby =
            Vec::from_iter(open.iter().filter(|it| it.route.servers == post.route.servers));
        let by_query = nearby.iter().find(|it| it.query == post.query && it.route == post.route);
        let only = nearby
            .first()
            .filter(|first| nearby.iter().all(|other| other.position_name == first.position_name));
        match (by_name.or(by_query.or(only).copied()), open.first()) {
            (Some(vacancy), _) => Ok(Some((*vacancy).clone())),
            (None, None) => Ok(None),
            (None, Some(_)) => Err(format!(
                "it is unknown whether pipeline {} takes the place of {}, which left a position in \
                 {}. If so, give it that name, and rename it in a later step. To read from the \
                 start, run ALTER PIPELINE {0} RESET SOURCE TO EARLIEST right after the CREATE, in \
                 one call of `frazil sql`.",
                quote_identifier(&post.pipeline),
                Vec::from_iter(open.iter().map(|it| it.pipeline.as_str())).join(" or "),
                post.route.table
            )),
        }
    }

    /// Its own name may be one under which a renamed pipeline keeps its position.
    fn keep_position_apart(&mut self, post: &Vacancy, others: &[Vacancy]) {
        let former = self.definitions.vacancies.iter().filter(|it| it.pipeline != post.pipeline);
        let neighbours =
            others.iter().chain(former).filter(|it| it.route.may_share_table(&post.route));
        let taken = Vec::from_iter(neighbours.map(|it| it.position_name.clone()));
        let numbered = (2..).map(|number| format!("{}.{number}", post.pipeline));
        let free =
            [post.position_name.clone()].into_iter().chain(numbered).find(|it| !taken.contains(it));
        self.update(post, |pipeline| pipeline.set_position_name(&free.unwrap_or_default()));
    }

    fn update(&mut self, post: &Vacancy, change: impl FnOnce(&mut Pipeline)) {
        if let Some(pipeline) = self.definitions.pipelines.get_mut(&post.pipeline) {
            change(pipeline);
        }
    }
}

fn has(changes: &[Change], pipeline: &str, action: Action) -> bool {
    changes.iter().any(|change| {
        (change.kind, change.action) == (ObjectKind::Pipeline, action) && change.name == pipeline
    })
}
