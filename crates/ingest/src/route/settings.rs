//! Gives a route's tables the settings, the partitioning and the order that its sink declares.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, TimeUnit};
use frazil_base::{Error, Result};
use frazil_definitions::{Layout, did_you_mean};
use frazil_keyed::{Keeping, keyed_table_of, prepare_history};
use frazil_lake::columns::{DELETED_AT, VALID_FROM, VALID_TO};
use frazil_lake::settings::{KEEPS_FIRST, ORDER_BY, SOFT_DELETES};
use frazil_lake::{Alteration, Table, TableKind};

use super::base::Route;
use crate::convert::Plan;
use crate::transform::UTC;

impl Route {
    pub(super) fn deleted_at(&self) -> Option<Field> {
        let time = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
        self.spec
            .sink
            .layout
            .settings
            .keeping
            .has_soft_deletes
            .then(|| Field::new(DELETED_AT, time, true))
    }

    pub(crate) fn check_keeping(&self, plan: &Plan) -> Result<()> {
        let (keeping, Some(transform)) = (&self.spec.sink.layout.settings.keeping, &plan.transform)
        else {
            return Ok(());
        };
        let column = |name: &str| {
            let name = plan.renamed.get(name).map_or(name, String::as_str);
            transform.columns.iter().find(|column| column.name().eq_ignore_ascii_case(name))
        };
        let own = [
            (DELETED_AT, keeping.has_soft_deletes),
            (VALID_FROM, keeping.has_history),
            (VALID_TO, keeping.has_history),
        ];
        if let Some((name, _)) =
            own.into_iter().find(|(name, is_written)| *is_written && column(name).is_some())
        {
            return Err(Error::invalid(format_args!(
                "Frazil writes a column {name} of its own. Rename yours with AS."
            )));
        }
        let is_changed =
            |name: &&String| column(name).is_some_and(|it| !transform.passes_on(it.name()));
        if let Some(name) = self.spec.numbered_by.iter().find(is_changed) {
            return Err(Error::invalid(format_args!(
                "ROW_NUMBER chooses by the source's {name}, so the query must give {name} as it is. \
                 Give the other value another name."
            )));
        }
        let Some(name) = &keeping.order_by else { return Ok(()) };
        match column(name) {
            Some(column) if Keeping::can_order_by(column.data_type()) => Ok(()),
            Some(column) => Err(Error::invalid(format_args!(
                "rows are chosen by {name}, which is {}. CAST it to a whole number, a date or a time.",
                frazil_query::output::type_name(column.data_type())
            ))),
            None => Err(Error::invalid(format_args!(
                "rows are chosen by {name}, which the query does not give.{}",
                did_you_mean(name, transform.columns.iter().map(|column| column.name()))
            ))),
        }
    }

    pub(crate) fn settings(&self) -> BTreeMap<String, Option<String>> {
        self.spec.sink.layout.wanted_properties()
    }

    /// The table that rows are appended to, and then its keyed table.
    pub(crate) async fn tables(&self) -> Result<Vec<Table>> {
        let Some(log) = self.table().await?.filter(|table| table.kind().is_log()) else {
            return Ok(Vec::new());
        };
        let keyed = keyed_table_of(&log).await?;
        Ok([log].into_iter().chain(keyed).collect())
    }

    /// What the `former` layout did not declare either is left as another engine may have set it.
    pub(crate) async fn apply_settings(&self, former: Option<&Layout>) -> Result<()> {
        let (settings, mut altered) = (self.settings(), Vec::new());
        for table in self.tables().await? {
            let wanted = |table: &Table| {
                check_rows_still_hold(table, &settings)?;
                let mut alteration =
                    Alteration { properties: settings.clone(), ..Alteration::default() };
                if table.kind() == TableKind::Keyed {
                    alteration.columns = self.deleted_at().into_iter().collect();
                }
                if table.kind() != TableKind::Changelog {
                    let layout = self.spec.sink.layout.renamed(&table.former_names());
                    let mut both = former.into_iter().chain([&layout]);
                    let (schema, is_sorted) =
                        (table.schema(), both.clone().any(|it| !it.sort_order.is_empty()));
                    let is_partitioned = both.any(|it| !it.partitioning.is_empty());
                    alteration.partitioning =
                        is_partitioned.then(|| layout.partition_spec(schema)).transpose()?;
                    alteration.sort_order =
                        is_sorted.then(|| layout.iceberg_sort_order(schema)).transpose()?;
                }
                Ok(alteration)
            };
            altered.push(table.alter(wanted).await?);
        }
        if let [changelog, keyed] = &altered[..] {
            prepare_history(keyed, changelog).await?;
        }
        Ok(())
    }
}

/// The rows that a table has were chosen, and kept, by its present settings.
fn check_rows_still_hold(table: &Table, settings: &BTreeMap<String, Option<String>>) -> Result<()> {
    let wanted = |name: &str| settings.get(name).and_then(Option::as_deref);
    let present =
        |name: &str| table.former_names().remove(name).unwrap_or(name.to_owned()).to_lowercase();
    let what = if table.kind() != TableKind::Changelog || !table.has_had_rows() {
        return Ok(());
    } else if table.property(ORDER_BY).map(present) != wanted(ORDER_BY).map(present)
        || table.property(KEEPS_FIRST) != wanted(KEEPS_FIRST)
    {
        "were chosen in another order"
    } else if table.property(SOFT_DELETES).is_some() && wanted(SOFT_DELETES).is_none() {
        "include deleted ones"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format_args!(
        "the rows that its table has {what}. To change that, run `frazil apply FILE --rebuild PIPELINE`."
    )))
}
