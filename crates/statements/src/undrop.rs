//! `UNDROP TABLE`. The definitions get back what they knew of the table before it has its name
//! again, so that no pipeline can meet it without the position that its predecessor left.

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Remains, TableRef};
use frazil_keyed::Live;
use frazil_lake::{Lake, TableKind};

const ATTEMPTS: u32 = 50;

pub(crate) async fn undrop(lake: &Lake, all: &mut Definitions, name: &TableRef) -> Result<String> {
    let its_lake = all.lake_for(lake, name.catalog.as_deref()).await?;
    let parts = its_lake.restorable(&name.name).await?;
    let remains = Remains::of(&parts[0])?;
    for attempt in 0.. {
        let mut restored = all.with_remains(name, &remains)?;
        if restored == *all || restored.store(lake).await? {
            *all = restored;
            break;
        } else if attempt == ATTEMPTS {
            return Err(Error::unavailable("others keep changing the definitions. Try again."));
        }
        lake.env().back_off(attempt).await;
        *all = Definitions::load(lake).await?;
    }
    its_lake.undrop(&parts).await?;
    if parts[0].kind == TableKind::Keyed {
        Live::open(its_lake.existing_table(&name.name).await?).await?.publish().await?;
    }
    Ok(format!("table {name}: restored"))
}
