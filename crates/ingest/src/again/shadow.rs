//! The table that a rebuild reads into. Runs commit to it as to any other, so a rebuild that was
//! killed goes on from there.

use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::{Layout, TableRef, Target};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_lake::settings::GRACE_MS;
use frazil_lake::{Lake, Table, offset_of};

use crate::digest::digest;
use crate::kafka::{PartitionOffsets, Watermarks};
use crate::route::{Route, StandIn};

const SUFFIX: &str = "__rebuild";
/// Stands for the definition, and for the state of the table, that a shadow's rows hold for.
const PROPERTY: &str = "frazil.rebuilds";

/// Drops what a rebuild of the sink's table has left, if anything.
pub async fn drop_shadow(lake: &Lake, sink: &TableName) -> Result<()> {
    let name = sink.with_suffix(SUFFIX);
    for part in [name.with_suffix(CHANGELOG_SUFFIX), name.clone()] {
        let found = lake.table(&part).await?;
        if found.as_ref().is_some_and(|table| table.property(PROPERTY).is_some()) {
            lake.catalog().drop_view(&name.with_suffix(LIVE_SUFFIX)).await?;
        }
        if found.is_none_or(|table| table.property(PROPERTY).is_some()) {
            lake.discard_table(&part).await?;
        }
    }
    Ok(())
}

/// The route into the shadow of `table`. One that is of no use any more is dropped.
pub(super) async fn route_for(
    route: &Route,
    table: &Table,
    starts: Option<PartitionOffsets>,
    marks: &Watermarks,
) -> Result<Arc<Route>> {
    let (position, mut spec) = (table.position(), route.spec.clone());
    let stands_for =
        digest(&format!("{} {} {}", table.uuid(), position.retractions.count(), spec.recipe()?));
    let name = route.sink_name().with_suffix(SUFFIX);
    spec.sink.target = Target::Table(TableRef { name: name.clone(), ..route.spec.table().clone() });
    let mut layout = Layout::default();
    layout.iceberg_properties.insert(PROPERTY.to_owned(), stands_for.clone());
    layout.iceberg_properties.insert(GRACE_MS.to_owned(), table.grace_ms().to_string());
    let keeping = &route.spec.sink.layout.settings.keeping;
    (layout.settings.keeping.order_by, layout.settings.keeping.keeps_first) =
        (keeping.order_by.clone(), keeping.keeps_first);
    // Its offsets are not the group's.
    (spec.sink.layout, spec.lends_group) = (layout, true);

    let source = route.topic_id().to_string();
    for part in [name.with_suffix(CHANGELOG_SUFFIX), name] {
        let Some(found) = route.lake.table(&part).await? else { continue };
        let offsets = found.position().offsets();
        let has_fallen_behind = |(partition, marks): (&i32, &std::ops::Range<_>)| {
            found.position().partition(&source, *partition).is_some()
                && offset_of(&offsets, &source, *partition) < marks.start
        };
        if found.property(PROPERTY).is_none() {
            return Err(Error::invalid(format_args!(
                "a rebuild needs the name {part}, which another table has. Drop that."
            )));
        } else if found.property(PROPERTY) != Some(&stands_for)
            || marks.iter().any(has_fallen_behind)
        {
            drop_shadow(&route.lake, route.sink_name()).await?;
        }
    }
    let stand_in = StandIn { table: table.clone(), starts };
    Ok(Arc::new(Route::new(spec, route.lake.clone(), route.is_one_of_many).standing_in(stand_in)))
}
