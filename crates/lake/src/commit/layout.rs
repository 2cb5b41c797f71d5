//! The updates that give a table another partitioning, sort order or format. Its files stay as they
//! are until compaction moves them over.

use frazil_base::{Context, Error, Result};
use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, PartitionSpecRef, SortOrder, UnboundPartitionField, UnboundPartitionSpec,
};

use crate::Table;
use crate::catalog::metadata::LAST_ADDED;
use crate::partition_values::check_supported;

impl Table {
    pub(super) fn updates_for_partitioning(
        &self,
        wanted: &UnboundPartitionSpec,
    ) -> Result<Vec<TableUpdate>> {
        let metadata = self.metadata();
        let is_wanted = |spec: &&PartitionSpecRef| {
            let fields = spec.fields().iter().map(|it| (it.source_id, it.transform));
            fields.eq(wanted.fields().iter().map(|it| (it.source_id, it.transform)))
        };
        if is_wanted(&metadata.default_partition_spec()) {
            return Ok(Vec::new());
        }
        for field in wanted.fields() {
            check_supported(self.schema(), field.source_id, field.transform)?;
        }
        let earlier = metadata.partition_specs_iter().filter(is_wanted).map(|it| it.spec_id());
        if let Some(spec_id) = earlier.max() {
            return Ok(vec![TableUpdate::SetDefaultSpec { spec_id }]);
        }
        let known = Vec::from_iter(metadata.partition_specs_iter().flat_map(|spec| spec.fields()));
        let (mut last_id, mut fields) = (metadata.last_partition_id(), Vec::new());
        for field in wanted.fields() {
            // Engines join the fields of all specs, so an id and a name each keep one meaning.
            let same = known
                .iter()
                .find(|it| (it.source_id, it.transform) == (field.source_id, field.transform));
            let (id, name) = same.map(|it| (it.field_id, it.name.clone())).unwrap_or_else(|| {
                last_id += 1;
                match known.iter().any(|it| it.name == field.name) {
                    true => (last_id, format!("{}_{last_id}", field.name)),
                    false => (last_id, field.name.clone()),
                }
            });
            fields.push(UnboundPartitionField { field_id: Some(id), name, ..field.clone() });
        }
        // Iceberg's Java catalogs want an id, though they then choose their own.
        let highest_id = metadata.partition_specs_iter().map(|it| it.spec_id()).max();
        let spec = UnboundPartitionSpec::builder()
            .with_spec_id(highest_id.unwrap_or(0) + 1)
            .add_partition_fields(fields);
        let spec = spec.or_invalid("the partitioning does not fit")?.build();
        Ok(vec![TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED }])
    }

    pub(super) fn updates_for_order(&self, wanted: &SortOrder) -> Vec<TableUpdate> {
        if self.metadata().default_sort_order().fields == wanted.fields {
            return Vec::new();
        }
        let earlier = self.metadata().sort_orders_iter().find(|it| it.fields == wanted.fields);
        if let Some(earlier) = earlier {
            return vec![TableUpdate::SetDefaultSortOrder { sort_order_id: earlier.order_id }];
        }
        vec![
            TableUpdate::AddSortOrder { sort_order: wanted.clone() },
            TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED.into() },
        ]
    }

    pub(super) fn update_for_format(&self, wanted: &str) -> Result<Option<TableUpdate>> {
        let upgrade = TableUpdate::UpgradeFormatVersion { format_version: FormatVersion::V3 };
        match (wanted == "3", self.is_format_3()) {
            (false, true) => Err(Error::invalid(
                "it is in format 3, and Iceberg has no way back. Keep 'format-version' = '3', or \
                 write to a new table.",
            )),
            (is_wanted, is_so) => Ok((is_wanted && !is_so).then_some(upgrade)),
        }
    }
}
