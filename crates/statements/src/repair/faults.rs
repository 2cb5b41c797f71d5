//! Checks that a lake is whole. It writes nothing.

use frazil_base::{Error, Result};
use frazil_definitions::Definitions;
use frazil_lake::catalog::TableName;
use frazil_lake::{Depth, Lake, TableKind};
use futures::FutureExt;

use crate::status::in_order;

/// Each names an object and the remedy, or says why something could not be checked.
pub async fn faults(lake: &Lake, all: &Definitions, depth: Depth) -> Vec<Error> {
    let mut faults = each(lake.object_faults(depth).await);
    if depth > Depth::Current {
        faults.extend(each(Definitions::faults(lake).await));
    }
    let catalogs = [None].into_iter().chain(all.catalog_names().into_iter().map(Some));
    for catalog in Vec::from_iter(catalogs) {
        let found = async { in_catalog(&all.lake_for(lake, catalog).await?, depth).await };
        faults.extend(found.await.unwrap_or_else(|error| vec![error]));
    }
    // Several readers may meet one object, and a catalog may have several names.
    let mut said = std::collections::BTreeSet::new();
    faults.retain(|fault| said.insert(fault.to_string()));
    faults
}

fn each<T>(found: Result<Vec<(T, Error)>>) -> Vec<Error> {
    found.map_or_else(|error| vec![error], |all| all.into_iter().map(|it| it.1).collect())
}

async fn in_catalog(lake: &Lake, depth: Depth) -> Result<Vec<Error>> {
    lake.check_catalog_file().await?;
    let names = lake.own_tables().await?;
    let tables = names.iter().map(|name| in_table(lake, name, depth).boxed()).collect();
    let mut faults = each(lake.view_faults().await);
    for found in in_order(tables).await {
        faults.extend(found.unwrap_or_else(|error| vec![error]));
    }
    Ok(faults)
}

async fn in_table(lake: &Lake, name: &TableName, depth: Depth) -> Result<Vec<Error>> {
    let table = lake.table(name).await?.filter(|table| table.kind() != TableKind::Foreign);
    let Some(table) = table else { return Ok(Vec::new()) };
    let mut faults = Vec::from_iter(table.damage(depth).await?.faults.into_values());
    faults.extend(table.check_is_newest(&[]).await.err());
    faults.extend(frazil_streams::check_consumers(lake, name).await.err());
    if depth > Depth::Current {
        faults.extend(frazil_ingest::record_faults(&table).await?);
    }
    Ok(faults)
}
