//! A field that chooses each record's table.
//!
//! The table of the unrouted records is the trunk: it holds the position that the topic is read from,
//! and commits after the others. Those have positions of their own, and so drop what comes again.
//!
//! Invariant: every run sends a record to the same table. The trunk's list of values only grows until
//! it is full, and other rules for it take effect behind a barrier.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_definitions::{Routing, UNROUTED, table_word};
use frazil_formats::{Decoder, Record};
use frazil_lake::{Alteration, Operation, Rewrite, Table};
use serde::{Deserialize, Serialize};

use super::Route;
use crate::dead_letters::DeadLetter;

const LONGEST_VALUE: usize = 100;

/// The values that have come, in a property of the trunk.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Values {
    rules: String,
    pub routed: BTreeSet<String>,
    /// Those whose table's name belongs to something else.
    refused: BTreeSet<String>,
}

impl Stored for Values {
    const NAME: &'static str = "list of routed values";
    const FORMAT: u32 = 1;
}

impl Values {
    fn has(&self, value: &str) -> bool {
        self.routed.contains(value) || self.refused.contains(value)
    }

    fn is_full(&self, routing: &Routing) -> bool {
        self.routed.len() + self.refused.len() >= routing.max_tables
    }
}

impl Route {
    /// `None` unless it is a trunk.
    pub(crate) fn routing(&self) -> Option<&Routing> {
        self.spec.routing.as_ref().filter(|it| it.value.is_none())
    }

    /// `None` unless it is a branch.
    pub(crate) fn value(&self) -> Option<&str> {
        self.spec.routing.as_ref()?.value.as_deref()
    }

    pub(crate) fn branch(&self, value: &str) -> Arc<Route> {
        let start = || Arc::new(Route::new(self.spec.for_value(value), self.lake.clone(), false));
        self.branches.lock().entry(value.to_owned()).or_insert_with(start).clone()
    }

    fn values_property(&self) -> String {
        format!("frazil.routes.{}", self.spec.pipeline.position_name())
    }

    pub(crate) fn values_in(&self, trunk: &Table) -> Result<Option<Values>> {
        trunk
            .property(&self.values_property())
            .map(|it| Values::from_json(it.as_bytes()))
            .transpose()
    }

    fn storing(&self, values: &Values) -> Result<Alteration> {
        let properties = [(self.values_property(), Some(values.to_json()?))].into();
        Ok(Alteration { properties, ..Alteration::default() })
    }

    /// Before a run reads the position. No batch under the former rules lands afterwards.
    pub(crate) async fn with_own_rules(&self, trunk: &Table) -> Result<Option<Table>> {
        let (Some(rules), Some(stored)) = (self.spec.routing_rules(), self.values_in(trunk)?)
        else {
            return Ok(None);
        };
        if stored.rules == rules {
            return Ok(None);
        }
        self.check_definition().await?;
        trunk
            .rewrite(&Rewrite { is_barrier: true, ..Rewrite::new(Operation::Replace) }, |_| true)
            .await?;
        let wanted = |now: &Table| {
            let mut values = self.values_in(now)?.unwrap_or_default();
            values.refused.retain(|value| !self.is_overridden(value));
            self.storing(&Values { rules: rules.clone(), ..values })
        };
        trunk.reload().await?.alter(wanted).await.map(Some)
    }

    /// The name that each record's field gives. A record has none if it cannot be read, or if its
    /// rows disagree.
    pub(crate) async fn values_of(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<(Option<String>, Record)>> {
        let Some(routing) = &self.spec.routing else {
            return Ok(records.into_iter().map(|it| (None, it)).collect());
        };
        let start =
            || async { self.decoder_for(self.spec.routing_source_spec(&routing.field).await?) };
        let decoder = self.field_decoder.get_or_try_init(start).await?.clone();
        decoder.fetch_schemas(&records).await?;
        let read = move || Ok(field_of(&decoder, &records)?.into_iter().zip(records).collect());
        self.env().compute(read).await
    }

    /// For a branch that reads the topic by itself. Any other route keeps all.
    pub(crate) async fn own_records(&self, records: Vec<Record>) -> Result<Vec<Record>> {
        let Some(own) = self.value() else { return Ok(records) };
        let all = self.values_of(records).await?.into_iter();
        Ok(all
            .filter(|(value, _)| value.as_deref() == Some(own))
            .map(|(_, record)| record)
            .collect())
    }

    /// The letters that may become its rows, and those that stay. A trunk takes none that an override
    /// was to mask or `exclude_tables` to leave out.
    pub(crate) async fn replayable(
        &self,
        mut letters: Vec<DeadLetter>,
    ) -> Result<(Vec<DeadLetter>, Vec<DeadLetter>)> {
        letters.retain(|letter| !letter.is_erased());
        if self.routing().is_none() || letters.is_empty() {
            return Ok((letters, Vec::new()));
        }
        let values = self.values_of(letters.iter().map(DeadLetter::to_record).collect()).await?;
        let (mut taken, mut staying) = (Vec::new(), Vec::new());
        for ((value, _), letter) in values.into_iter().zip(letters) {
            match value {
                Some(value) if self.leaves_out(&value) => {}
                Some(value) if self.is_overridden(&value) => staying
                    .push(letter.with_reason(format!(
                    "{value} has an override, and a replay writes to {}. Produce the record again",
                    self.spec.table()
                ))),
                _ => taken.push(letter),
            }
        }
        Ok((taken, staying))
    }

    pub(crate) fn leaves_out(&self, value: &str) -> bool {
        self.spec.kafka().is_some_and(|it| it.leaves_out(value))
    }

    fn is_overridden(&self, value: &str) -> bool {
        self.spec.overrides.iter().any(|it| table_word(&it.table) == value)
    }

    /// Whether it is a branch whose name another table has taken since.
    pub(crate) fn is_displaced_by(&self, table: &Table) -> bool {
        self.value().is_some() && table.property(Routing::PROPERTY).is_none()
    }

    /// Lists those of `seen` that there is room for, and gives the newest trunk with its list.
    pub(crate) async fn admit_values(
        &self,
        trunk: &Table,
        seen: BTreeSet<&str>,
    ) -> Result<(Table, Values)> {
        let (Some(routing), Some(rules)) = (self.routing(), self.spec.routing_rules()) else {
            return Ok((trunk.clone(), Values::default()));
        };
        let listed = |table: &Table| match self.values_in(table)? {
            None => Ok(Values { rules: rules.clone(), ..Values::default() }),
            Some(values) if values.rules == rules => Ok(values),
            Some(_) => Err(Error::unavailable(
                "the pipeline was changed while it ran. The next run uses its new definition.",
            )),
        };

        let has_room = |values: &Values, value: &str| {
            !values.has(value) && (!values.is_full(routing) || self.is_overridden(value))
        };
        let (mut planned, mut new) = (listed(trunk)?, BTreeMap::new());
        let known = planned.routed.iter().map(String::as_str).chain(seen.iter().copied());
        let known = Vec::from_iter(known.map(str::to_owned));
        for value in seen {
            self.spec.refuse_near_miss(&known, value)?;
            if has_room(&planned, value) {
                let is_free = self.is_free(routing, value).await?;
                if !is_free && self.is_overridden(value) {
                    let table = routing.table_for(value);
                    return Err(Error::needs_repair(format_args!(
                        "its override needs the name {table}, which is taken."
                    )));
                }
                planned.routed.insert(value.to_owned());
                new.insert(value, is_free);
            }
        }
        let wanted = |now: &Table| {
            let mut values = listed(now)?;
            for (value, is_free) in &new {
                if has_room(&values, value) {
                    let list = if *is_free { &mut values.routed } else { &mut values.refused };
                    list.insert((*value).to_owned());
                }
            }
            self.storing(&values)
        };
        let is_stored = new.is_empty() && self.values_in(trunk)?.is_some();
        let trunk = if is_stored { trunk.clone() } else { trunk.alter(wanted).await? };
        let values = listed(&trunk)?;
        self.note_unrouted(routing, &values);
        Ok((trunk, values))
    }

    /// A producer must not be able to write into any table by naming it.
    async fn is_free(&self, routing: &Routing, value: &str) -> Result<bool> {
        let name = routing.table_for(value).name;
        Ok(!routing.taken.contains(&name.name)
            && self
                .lake
                .table(&name)
                .await?
                .is_none_or(|it| it.property(Routing::PROPERTY).is_some()))
    }

    fn note_unrouted(&self, routing: &Routing, values: &Values) {
        let (trunk, field) = (self.spec.table(), &routing.field);
        let full = values.is_full(routing).then(|| {
            format!("It has reached max_tables, so any further value of {field} goes to {trunk}.")
        });
        let refused = (!values.refused.is_empty()).then(|| {
            let names = Vec::from_iter(values.refused.iter().map(String::as_str)).join(", ");
            format!("These values of {field} go to {trunk}, since their tables' names are taken: {names}.")
        });
        let note = Vec::from_iter(full.into_iter().chain(refused)).join(" ");
        self.report.lock().notes.insert("routing".to_owned(), note);
    }
}

fn field_of(decoder: &Decoder, records: &[Record]) -> Result<Vec<Option<String>>> {
    let declared = decoder.declared_shape();
    let decoded =
        decoder.decode(&decoder.widen(&declared, records)?.unwrap_or(declared), records)?;
    let texts =
        cast(decoded.rows.column(0), &DataType::Utf8).or_invalid("cannot route by that field")?;
    let (mut values, mut previous) = (vec![None; records.len()], None);
    for (text, &record) in texts.as_string::<i32>().iter().zip(&decoded.record_of_row) {
        let value = text.filter(|it| (1..=LONGEST_VALUE).contains(&it.len())).map(table_word);
        let agrees = previous.replace(record) != Some(record) || values[record as usize] == value;
        values[record as usize] = value.filter(|it| agrees && it != UNROUTED);
    }
    Ok(values)
}
