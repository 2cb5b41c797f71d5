//! A table that goes back to an earlier schema, partitioning or order.

use iceberg::TableUpdate;
use iceberg::spec::{
    NullOrder, SortDirection, SortField, SortOrder, Transform, UnboundPartitionSpec,
};

use super::site::*;
use crate::{Alteration, TableKind};

#[tokio::test(start_paused = true)]
async fn a_column_that_is_renamed_back_names_its_old_schema_and_takes_up_a_field_id() {
    let renaming = |from: &str, to: &str| Alteration {
        renamed: [(from.into(), to.into())].into(),
        ..Alteration::default()
    };
    let first = deliver(&Site::new().numbers(TableKind::Append).await, 0, 0..3).await;
    let second = first.alter(|_| Ok(renaming("id", "number"))).await.unwrap();
    let updates = second.updates_for(&renaming("number", "id")).unwrap();
    let schema_id = first.schema().schema_id();
    assert!(updates.contains(&TableUpdate::SetCurrentSchema { schema_id }));

    let third = second.alter(|_| Ok(renaming("number", "id"))).await.unwrap();
    assert_eq!((third.schema(), ids(&third).await), (first.schema(), span(0..3)));
    assert!(third.metadata().last_column_id() > first.metadata().last_column_id());
}

#[tokio::test(start_paused = true)]
async fn an_earlier_partitioning_and_order_are_named_by_their_ids() {
    let first = Site::new().numbers(TableKind::Append).await;
    let source_id = first.column("id").unwrap().id;
    let layout = |partitioning, sort_order| Alteration {
        partitioning: Some(partitioning),
        sort_order: Some(sort_order),
        ..Alteration::default()
    };
    let (transform, none) = (Transform::Identity, UnboundPartitionSpec::builder);
    let by_id = none().add_partition_field(source_id, "id_part", transform).unwrap().build();
    let (direction, null_order) = (SortDirection::Ascending, NullOrder::First);
    let fields = vec![SortField { source_id, transform, direction, null_order }];
    let there = layout(by_id, SortOrder { order_id: 1, fields });
    let back = layout(none().build(), SortOrder::unsorted_order());

    let mut table = first.alter(|_| Ok(there.clone())).await.unwrap();
    for (alteration, id) in [(back, 0), (there, 1)] {
        let expected = [
            TableUpdate::SetDefaultSpec { spec_id: id },
            TableUpdate::SetDefaultSortOrder { sort_order_id: id.into() },
        ];
        assert_eq!(table.updates_for(&alteration).unwrap(), expected);
        table = table.alter(|_| Ok(alteration.clone())).await.unwrap();
        assert_eq!(table.metadata().default_partition_spec_id(), id);
    }
}
