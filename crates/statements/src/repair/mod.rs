//! `repair`: mends each kind of object of the registry, those that others rest on first.

mod faults;
mod tables;

use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Depth, Lake, Mended, TableKind};
use frazil_refresh::Refresher;

pub use self::faults::faults;
use self::tables::Mending;
use crate::relocate::{each_catalog, publish_views};

#[derive(Clone, Debug, Default)]
pub struct RepairOptions {
    /// Of the tables, only this one. Every value of it is read.
    pub table: Option<String>,
    /// Takes that table as it is, and gives up what cannot be mended.
    pub accepts: bool,
    /// Says what it would do, and writes nothing.
    pub dry_run: bool,
}

/// An outcome for each thing that needed it. A table that fails does not stop the others.
pub async fn repair(lake: &Lake, options: &RepairOptions) -> Vec<Result<Mended>> {
    let lake = if options.dry_run { lake.rehearsal() } else { lake.clone() };
    let mut repair =
        Repair { root: &lake, options, outcomes: Vec::new(), has_emptied_views: false };
    let ended = repair.lake().await;
    repair.outcomes.extend(ended.err().map(Err));
    repair.outcomes
}

struct Repair<'a> {
    root: &'a Lake,
    options: &'a RepairOptions,
    outcomes: Vec<Result<Mended>>,
    has_emptied_views: bool,
}

impl Repair<'_> {
    fn add(&mut self, mended: impl IntoIterator<Item = Mended>) {
        self.outcomes.extend(mended.into_iter().map(Ok));
    }

    async fn lake(&mut self) -> Result<()> {
        let lake = self.root;
        self.add(lake.repair_objects().await?);
        self.add(Definitions::repair(lake).await?);
        let all = Definitions::load(lake).await?;
        if all.version == 0 && lake.own_tables().await?.is_empty() {
            return Ok(());
        }
        lake.check_is_home().await?;
        for catalog in all.each_catalog(lake).await? {
            self.add(catalog.repair_catalog_file().await?);
        }
        let named = self.options.table.as_ref();
        let only = named.map(|text| all.resolve_text(&Scope::default(), text)).transpose()?;
        for catalog in each_catalog(lake, &all).await? {
            match &only {
                Some(only) if only.catalog.as_deref() != catalog.catalog_name() => {}
                only => self.catalog(&catalog, &all, only.as_ref()).await?,
            }
        }
        if self.has_emptied_views && !self.options.dry_run {
            let refresher = Refresher::new(lake.clone(), Arc::new(all.clone()));
            let refreshed = refresher.refresh_all(&Default::default()).await;
            self.outcomes.extend(refreshed.into_iter().filter_map(|(_, it)| it.err().map(Err)));
        }
        if only.is_none() && self.outcomes.iter().all(Result::is_ok) {
            for catalog in all.each_catalog(lake).await? {
                let views = catalog.view_faults().await?.into_iter();
                self.add(views.map(|(uri, _)| Mended::new(uri, "the view is published again.")));
            }
            publish_views(lake, &all).await?;
        }
        Ok(())
    }

    async fn catalog(
        &mut self,
        lake: &Lake,
        all: &Definitions,
        only: Option<&TableRef>,
    ) -> Result<()> {
        let only = only.map(|only| &only.name);
        match only.filter(|_| self.options.accepts) {
            Some(name) => self.add(lake.accept(name).await?),
            None => self.outcomes.extend(lake.repair(only).await?),
        }
        let mut names = lake.own_tables().await?;
        names.retain(|name| only.is_none_or(|only| only == name));
        // A keyed table is mended from its changelog.
        names.sort_by_key(|name| !name.name.ends_with(CHANGELOG_SUFFIX));
        let has_failed = self.outcomes.iter().any(Result::is_err);
        for name in names {
            if has_failed && lake.table(&name).await.is_err() {
                continue;
            }
            let about = |error: Error| error.during(format_args!("table {name}"));
            let ended = Box::pin(self.table(lake, all, &name)).await;
            self.outcomes.extend(ended.err().map(about).map(Err));
        }
        Ok(())
    }

    async fn table(&mut self, lake: &Lake, all: &Definitions, name: &TableName) -> Result<()> {
        let table = lake.table(name).await?.filter(|table| table.kind() != TableKind::Foreign);
        let Some(table) = table else { return Ok(()) };
        self.add(frazil_streams::repair_consumers(lake, name).await?);
        self.add(frazil_ingest::repair_records(&table).await?);
        let depth = if self.options.table.is_some() { Depth::Rows } else { Depth::History };
        let damage = table.damage(depth).await?;
        if damage.faults.is_empty() {
            return Ok(());
        }
        let computed = Some(table.kind()).filter(|_| damage.loss.is_some());
        let mending =
            Mending { lake: self.root, all, table, damage, accepts_loss: self.options.accepts };
        self.add([mending.run().await?]);
        match computed {
            Some(TableKind::Keyed) if !self.options.dry_run => {
                frazil_compact::merge_all(lake.existing_table(name).await?).await?;
            }
            Some(TableKind::View | TableKind::ViewState) => self.has_emptied_views = true,
            _ => {}
        }
        Ok(())
    }
}
