//! Gives stored tables their new names. It may be killed, and repeated.

use frazil_base::{Error, Result};
use frazil_definitions::syntax::ObjectKind;
use frazil_definitions::{Action, Change, TableRef};
use frazil_keyed::Live;
use frazil_lake::TableKind;
use frazil_lake::columns::{CHANGELOG_SUFFIX, HISTORY_SUFFIX, LIVE_SUFFIX};
use frazil_refresh::Refresher;

use crate::reconcile::Reconciler;

impl Reconciler {
    pub(crate) async fn rename(
        &self,
        (from, to): &(TableRef, TableRef),
        change: &mut Change,
    ) -> Result<()> {
        let refresher = Refresher::new(self.lake.clone(), self.before.clone());
        if change.kind != ObjectKind::Table {
            return match self.before.materialized_view(from) {
                Some(_) => refresher.rename(from, to).await,
                None => Ok(()),
            };
        } else if let Some(view) = refresher.keeping_history_of(from).await? {
            return Err(Error::invalid(format_args!(
                "the view {view} keeps the history of {from} under that name, and would lose it."
            )));
        }
        let was_defined = self.before.defined_tables().any(|it| it == from);
        match self.rename_table(from, to).await? || was_defined {
            true => change.action = Action::Renamed,
            false if change.action == Action::Absent => {}
            false => return Err(Error::not_found(format_args!("there is no table {from}."))),
        }
        Ok(())
    }

    /// Returns whether it had any part.
    async fn rename_table(&self, from: &TableRef, to: &TableRef) -> Result<bool> {
        let (lake, mut has_any) = (self.lake_of(from).await?, false);
        let kind_of = async |name| Result::<_>::Ok(lake.table(&name).await?.map(|it| it.kind()));
        let kind = kind_of(from.name.clone()).await?;
        if matches!(
            kind,
            Some(
                TableKind::Changelog | TableKind::History | TableKind::View | TableKind::ViewState
            )
        ) {
            return Err(Error::invalid(format_args!(
                "{from} is a part of another table or of a view. Rename that."
            )));
        } else if kind.is_some() && kind_of(to.name.clone()).await?.is_some() {
            return Err(Error::invalid(format_args!("there is a table {to} already.")));
        }
        frazil_ingest::drop_shadow(&lake, &from.name).await?;
        for (suffix, part) in
            [(HISTORY_SUFFIX, TableKind::History), (CHANGELOG_SUFFIX, TableKind::Changelog)]
        {
            let [from, to] = [from, to].map(|it| it.name.with_suffix(suffix));
            if kind_of(from.clone()).await?.is_none_or(|kind| kind == part) {
                has_any |= lake.rename_table(&from, &to).await?;
            }
        }
        has_any |= lake.rename_table(&from.name, &to.name).await?;
        if let Some(keyed) = lake.table(&to.name).await?.filter(|it| it.kind() == TableKind::Keyed)
        {
            lake.catalog().drop_view(&from.name.with_suffix(LIVE_SUFFIX)).await?;
            Live::open(keyed).await?.publish().await?;
        }
        Ok(has_any)
    }
}
