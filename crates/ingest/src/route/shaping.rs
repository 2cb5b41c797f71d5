//! Keeps a route's plan and its table in step with what the records show.

use std::sync::Arc;

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::quote_identifier;
use frazil_formats::{Decoder, Destination, Shape};
use frazil_lake::Table;

use super::Route;
use super::tables::Fitting;
use crate::chunk::Chunk;
use crate::convert::Plan;
use crate::transform::{SourceLayout, Transform};

/// Decoding asks for a survey when its result may depend on one. Others only keep the notes fresh.
const SURVEY_EVERY_MS: i64 = 60_000;

impl Route {
    pub(crate) fn stored_shape(&self, table: &Table) -> Result<Option<Shape>> {
        let json = table.property(&self.shape_property());
        json.map(|json| Shape::from_json(json.as_bytes())).transpose()
    }

    /// The declared columns, and those that records added since.
    fn known_shape(&self, decoder: &Decoder, table: Option<&Table>) -> Result<Shape> {
        let mut shape = match table.map(|table| self.stored_shape(table)).transpose()?.flatten() {
            Some(stored) => decoder.widen(&stored, &[])?.unwrap_or(stored),
            None => decoder.declared_shape(),
        };
        if self.spec.is_keyed() {
            let has_rows = table.is_some_and(Table::has_had_rows);
            let is_keyless = has_rows && table.is_some_and(|table| table.key().is_empty());
            shape.fit_to(&Destination {
                generation: self.spec.pipeline.generation().into(),
                has_rows,
                keeps_changes_alone: self.spec.sink.append_only || is_keyless,
                renamed: &self.former_names(table),
            });
        }
        Ok(shape)
    }

    /// The plan before any more records are seen.
    pub(crate) async fn known_plan(
        &self,
        decoder: &Decoder,
        table: Option<&Table>,
    ) -> Result<Arc<Plan>> {
        self.plan_for(self.known_shape(decoder, table)?, table, decoder.reads_debezium()).await
    }

    pub(crate) async fn plan_for(
        &self,
        shape: Shape,
        table: Option<&Table>,
        may_await_key: bool,
    ) -> Result<Arc<Plan>> {
        let (renamed, awaits_key) = (self.former_names(table), may_await_key && shape.awaits_key());
        let is_it = |it: &Arc<Plan>| {
            (&it.shape, &it.renamed, it.awaits_key) == (&shape, &renamed, awaits_key)
        };
        if let Some(plan) = self.shaping.lock().plan.clone().filter(is_it) {
            return Ok(plan);
        }
        let layout = SourceLayout::new(&self.spec, &shape.schema());
        let planned = Transform::plan(
            self.env(),
            &self.hash_key,
            &self.spec,
            &layout.schema,
            &shape,
            &renamed,
        );
        let transform = match shape.schema().fields().is_empty() {
            false => Some(planned.await?),
            true if self.spec.is_keyed() || layout.schema.fields().is_empty() => {
                drop(planned);
                None
            }
            // The query may run on the `METADATA` columns alone.
            true => planned.await.ok(),
        };
        // In a rebuild, a row that was kept must go if the query now leaves its create out.
        let may_replace = self.stands_in.is_some()
            && !self.spec.is_keyed_by_sink()
            && !self.spec.sink.append_only;
        let is_upsert = may_replace || self.spec.kafka().is_some_and(|kafka| kafka.upsert);
        let (is_keyed, is_keyed_by_sink) = (self.spec.is_keyed(), self.spec.is_keyed_by_sink());
        let plan = Arc::new(Plan {
            shape,
            renamed,
            layout,
            transform,
            is_keyed,
            is_keyed_by_sink,
            is_upsert,
            awaits_key,
        });
        self.shaping.lock().plan = Some(plan.clone());
        Ok(plan)
    }

    /// A plan, and a table, that hold every field of the chunk. The schema change is committed
    /// before any file is written in it.
    pub(crate) async fn settle(
        &self,
        mut table: Option<Table>,
        chunk: &Chunk,
        must_survey: bool,
    ) -> Result<(Arc<Plan>, Table)> {
        const MAX_RACES: usize = 50;
        if let Some(stated) = &chunk.stated {
            return Box::pin(self.settle_stated(table, stated)).await;
        }
        let (decoder, must_survey) = (&chunk.origin.decoder, self.is_survey_due() || must_survey);
        for _ in 0..MAX_RACES {
            let known = self.known_shape(decoder, table.as_ref())?;
            let records = &chunk.sample(&known)?;
            let surveyed = match must_survey || !matches!(decoder.widen(&known, records), Ok(None))
            {
                true => decoder.survey(&known, records)?,
                false => None,
            };
            let fitting = Fitting { remembers_shape: surveyed.is_some(), chosen_anew: &[] };
            let shape = surveyed.unwrap_or_else(|| known.clone());
            let plan = self.plan_for(shape, table.as_ref(), decoder.reads_debezium()).await?;
            let fitted = self.fit_table(table, &plan, fitting).await?;
            if self.known_shape(decoder, Some(&fitted))? == plan.shape
                && self.former_names(Some(&fitted)) == plan.renamed
            {
                self.warn_of_new_doubts(&known, &plan.shape);
                return self.refuse_open_question(&plan).map(|()| (plan, fitted));
            }
            table = Some(fitted);
        }
        Err(Error::unavailable(
            "other writers keep changing the table's columns. The next run tries again.",
        ))
    }

    fn is_survey_due(&self) -> bool {
        let (now_ms, surveyed_ms) = (self.env().now_ms(), &mut self.shaping.lock().surveyed_ms);
        let is_due = surveyed_ms.is_none_or(|then_ms| (now_ms - then_ms).abs() >= SURVEY_EVERY_MS);
        *surveyed_ms = if is_due { Some(now_ms) } else { *surveyed_ms };
        is_due
    }

    fn warn_of_new_doubts(&self, before: &Shape, now: &Shape) {
        let said = before.doubts();
        for doubt in now.doubts().iter().filter(|doubt| !said.contains(doubt)) {
            tracing::warn!("table {}: {doubt}", self.spec.table());
        }
    }

    pub(crate) fn how_to_answer(&self, gone: &str, came: &str) -> String {
        let name = &self.spec.table();
        let parts = name.catalog.iter().chain([&name.name.namespace, &name.name.name]);
        let table = Vec::from_iter(parts.map(|part| quote_identifier(part).to_string())).join(".");
        let (gone, came) = (quote_identifier(gone), quote_identifier(came));
        format!(
            "If it was renamed, run ALTER TABLE {table} RENAME COLUMN {gone} TO {came}. If it was \
             dropped, run ALTER TABLE {table} DROP COLUMN {gone}"
        )
    }

    fn refuse_open_question(&self, plan: &Plan) -> Result<()> {
        let Some(question) = plan.transform.iter().flat_map(|it| &it.questions).next() else {
            return Ok(());
        };
        let (gone, by) = (&question.replacement.gone, &question.replacement.by);
        let remedy = match &question.column {
            Some(column) => self.how_to_answer(column, &by[0]),
            None => format!(
                "If it was renamed, have the query read coalesce({}, {gone}) in its place. If it was \
                 dropped, take it out of the query",
                by[0]
            ),
        };
        Err(Error::needs_repair(format_args!(
            "the source's column {gone} went as {} came, and its records do not say why. {remedy}. \
             Nothing is lost meanwhile.",
            by.join(" and ")
        )))
    }
}
