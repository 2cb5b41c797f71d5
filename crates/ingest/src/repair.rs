//! Finds and mends the damaged objects that a table's position names: files of dead letters,
//! ledgers and lists of erased records. It needs no pipeline, since they outlive one.

use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::{Input, Mended, SourceId, Table};

use crate::dead_letters::{Chain, Queue};
use crate::erasures::Erasures;
use crate::ledger::Ledger;

fn chains(table: &Table) -> Vec<Chain> {
    Queue::of_table(table).into_iter().flat_map(|queue| queue.chains).collect()
}

fn sources_with_ledgers(table: &Table) -> Vec<SourceId> {
    let has_one =
        |id: &SourceId| matches!(id.input, Input::Backfill | Input::Files) && !id.is_replay;
    table.position().source_ids().filter(has_one).collect()
}

pub async fn record_faults(table: &Table) -> Result<Vec<Error>> {
    let mut faults = Vec::new();
    for chain in chains(table) {
        match chain.newest_fault().await {
            // Few may read dead letters.
            Err(error) if error.kind() == ErrorKind::Denied => {}
            found => faults.extend(found?.map(|(.., fault)| fault)),
        }
    }
    for source in sources_with_ledgers(table) {
        faults.extend(Ledger::load(table.lake(), table.position(), &source).await.err());
    }
    faults.extend(Erasures::load(table).await.err().filter(|it| it.kind() != ErrorKind::Denied));
    Ok(faults)
}

pub async fn repair_records(table: &Table) -> Result<Vec<Mended>> {
    let mut mended = Vec::new();
    for chain in chains(table) {
        loop {
            match chain.newest_fault().await {
                Ok(Some((id, end, _))) => mended.push(chain.bridge(&id, end).await?),
                Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
                _ => break,
            }
        }
    }
    for source in sources_with_ledgers(table) {
        mended.extend(Ledger::repair(table, &source).await?);
    }
    mended.extend(Erasures::repair(table).await?);
    Ok(mended)
}
