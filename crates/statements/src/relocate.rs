//! `relocate`, over every catalog of a lake.

use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::Definitions;
use frazil_keyed::Live;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Lake, Mended, TableKind};

use crate::reconcile::Reconciler;
use crate::view_inputs::AnyView;

/// `None` if there was nothing to do. With `takes_over`, tables that the original may share with
/// this lake become this one's.
pub async fn relocate(lake: &Lake, takes_over: bool) -> Result<Option<Vec<Mended>>> {
    let (all, origin) = (Definitions::load(lake).await?, lake.origin().await?);
    let (catalogs, mut mended) = (each_catalog(lake, &all).await?, Vec::new());
    for catalog in catalogs.iter().filter(|_| !takes_over) {
        catalog.check_is_apart(origin.as_deref()).await?;
    }
    for catalog in &catalogs {
        mended.extend(catalog.relocate(origin.as_deref()).await?);
    }
    if origin.is_some() {
        lake.make_home().await?;
    }
    publish_views(lake, &all).await?;
    Ok(Some(mended).filter(|mended| origin.is_some() || !mended.is_empty()))
}

/// The default one first, which by then has a record of each of its tables.
pub(crate) async fn each_catalog(lake: &Lake, all: &Definitions) -> Result<Vec<Lake>> {
    let catalogs = all.each_catalog(lake).await?;
    let own = all.defined_tables().filter(|table| table.catalog.is_none());
    let names = own.flat_map(|it| [it.name.clone(), it.name.with_suffix(CHANGELOG_SUFFIX)]);
    lake.record_strays(&catalogs[1..], &Vec::from_iter(names)).await?;
    Ok(catalogs)
}

/// Views for other engines are derived, so they are made again and not moved.
pub(crate) async fn publish_views(lake: &Lake, all: &Definitions) -> Result<()> {
    let mut places =
        Vec::from_iter(all.defined_tables().map(|it| (&it.catalog, &it.name.namespace)));
    places.sort();
    places.dedup();
    for (catalog, namespace) in places {
        let lake = all.lake_for(lake, catalog.as_deref()).await?;
        let names = lake.catalog().list_tables(namespace).await?;
        for name in names.iter().filter(|it| names.contains(&it.with_suffix(CHANGELOG_SUFFIX))) {
            let table = lake.existing_table(name).await?;
            if table.kind() == TableKind::Keyed {
                match Live::open(table).await {
                    // Its changelog went back, and has yet to read its records again.
                    Err(error) if error.kind() == ErrorKind::HistoryLost => {
                        tracing::warn!(
                            "the live view of {name} waits for its changelog to catch up"
                        );
                    }
                    live => live?.publish().await.map(drop)?,
                }
            }
        }
    }
    let reconciler = Reconciler::new(lake, all, all, Default::default());
    for view in all.views.values() {
        let view = AnyView { table: &view.table, query: &view.query, scope: &view.scope };
        let about = |error: Error| error.during(format_args!("view {}", view.table));
        if let Some(warning) =
            reconciler.prepare_or_defer(view, &Default::default()).await.map_err(about)?
        {
            tracing::warn!("{warning}");
        }
    }
    Ok(())
}
