//! `CHECK ERASE`: what the lake still holds of some rows.

use frazil_base::Result;
use frazil_compact::{count, purged_by_ms, spared, unpurged};
use frazil_definitions::Definitions;
use frazil_ingest::Amending;
use frazil_lake::{Lake, Table};

use crate::derived::StoredView;
use crate::erase::{dropped_copies, time};
use crate::erase_rows::RowEraser;
use crate::steps::{Step, Way, remedy, steps};
use crate::target::Target;

#[derive(Default)]
pub struct Leftovers {
    /// None means that nothing is left.
    pub found: Vec<String>,
    pub doubts: Vec<String>,
}

pub async fn check_erased(
    lake: &Lake,
    all: &Definitions,
    target: &Target,
    condition: &str,
) -> Result<Leftovers> {
    let (views, options) =
        (StoredView::all(lake, all).await?, Amending { dry_run: true, ..Amending::default() });
    let (mut left, mut tables) = (Leftovers::default(), Vec::new());
    let began_ms = target.log.position().erasure_began_ms;
    for Step { target, way } in &steps(lake, all, target, condition).await? {
        if let Way::Unknown(why) = way
            && target.log.position().erased_ms < began_ms.max(1)
        {
            left.found.push(remedy(target, why));
            continue;
        }
        tables.extend(target.parts().await?);
        let Way::Matching { copied_key } = way else { continue };
        let (writers, histories) =
            (&target.writers(lake, all).await?, &target.histories(&views).await?);
        let it =
            RowEraser { target, writers, histories, condition, copied_key, options }.run().await?;
        let counts =
            [(it.rows, "row"), (it.earlier, "earlier version"), (it.letters, "dead letter")];
        let counts = counts.into_iter().filter(|(number, _)| *number > 0);
        left.found.extend(
            counts.map(|(number, noun)| format!("{}: {}", target.name, count(number, noun))),
        );
        let unread =
            || format!("{}: {} could not be judged", target.name, count(it.unread, "dead letter"));
        left.doubts.extend((it.unread > 0).then(unread));
    }
    tables.extend(StoredView::reading(views, &tables).into_iter().flat_map(|it| it.tables));
    for table in &tables {
        left.found.extend(
            old_copies(table, &target.log).await?.map(|what| format!("{}: {what}", table.name())),
        );
    }
    for dropped in dropped_copies(lake, &tables).await? {
        left.found.push(format!(
            "{}: dropped, and kept until {}",
            dropped.full_name(),
            time(dropped.kept_until_ms)
        ));
    }
    Ok(left)
}

async fn old_copies(table: &Table, log: &Table) -> Result<Option<String>> {
    let (erased_ms, began_ms) = (table.position().erased_ms, log.position().erasure_began_ms);
    let snapshots = table.kept_snapshots();
    // A table that was made since has had no purge, and needs none.
    let is_newer = began_ms > 0
        && snapshots
            .first()
            .is_none_or(|it| it.parent_snapshot_id().is_none() && it.timestamp_ms() > began_ms);
    if erased_ms < began_ms.max(1) && !is_newer {
        return Ok(Some("no erasure has cleared its earlier snapshots. Run ERASE".to_owned()));
    }
    let tagged = snapshots.iter().filter(|it| it.timestamp_ms() < erased_ms).count();
    let files = unpurged(table).await?.len();
    Ok(match (tagged, files) {
        (0, 0) => None,
        (0, _) => {
            let files = count(files as u64, "old file");
            Some(match spared(table).await? {
                Some(spared) => format!("{files}; {spared}"),
                None => format!(
                    "{files}, until the first compaction after {}",
                    time(purged_by_ms(table))
                ),
            })
        }
        _ => Some(format!(
            "{} that a tag or a branch keeps. Drop those, and erase again",
            count(tagged as u64, "old snapshot")
        )),
    })
}
