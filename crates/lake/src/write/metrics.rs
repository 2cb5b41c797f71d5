//! A file's counts and bounds, from its Parquet footer.
//!
//! A bound is given only if it holds for every row group. Parquet shortens long strings to a lower
//! and an upper bound, which are bounds for Iceberg too.

use std::collections::HashMap;

use iceberg::spec::{DataFileBuilder, Datum, PrimitiveType, Schema};
use parquet::file::metadata::ParquetMetaData;

use crate::row_ids::is_lineage;
use crate::scan::Bounds;

/// Manifests grow with each column described. As in Iceberg's own writers, wide tables stop here.
const DESCRIBED_COLUMNS: usize = 100;

pub(super) fn describe(
    file: &mut DataFileBuilder,
    footer: &ParquetMetaData,
    schema: &Schema,
    nan_counts: HashMap<i32, u64>,
) {
    let groups = footer.row_groups();
    let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let id = column.self_type().get_basic_info().id();
        let Some(field) = schema.field_by_id(id).filter(|_| !is_lineage(id)) else { continue };
        let Some(kind) = field.field_type.as_primitive_type() else { continue };
        if column.max_rep_level() > 0 || (leaf >= DESCRIBED_COLUMNS && !field.name.starts_with('_'))
        {
            continue;
        }
        let bounds: Vec<_> =
            groups.iter().map(|group| Bounds::of_chunk(group, leaf, kind)).collect();
        sizes.insert(id, groups.iter().map(|g| g.column(leaf).compressed_size() as u64).sum());
        values.insert(id, bounds.iter().map(|bounds| bounds.rows).sum());
        nulls
            .extend(bounds.iter().map(|bounds| bounds.nulls).sum::<Option<u64>>().map(|n| (id, n)));

        let is_float = matches!(kind, PrimitiveType::Float | PrimitiveType::Double);
        if is_float && !nan_counts.contains_key(&id) {
            continue;
        }
        let filled = || bounds.iter().filter(|bounds| bounds.nulls != Some(bounds.rows));
        lower.extend(extreme(filled().map(|b| b.lower.clone()), |a, b| a < b).map(|d| (id, d)));
        upper.extend(extreme(filled().map(|b| b.upper.clone()), |a, b| a > b).map(|d| (id, d)));
    }
    let starts = groups.iter().map(|group| group.column(0).byte_range().0 as i64);
    file.record_count(footer.file_metadata().num_rows() as u64)
        .split_offsets(Some(starts.collect()))
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nan_counts)
        .lower_bounds(lower)
        .upper_bounds(upper);
}

fn extreme(
    bounds: impl Iterator<Item = Option<Datum>>,
    beats: impl Fn(&Datum, &Datum) -> bool,
) -> Option<Datum> {
    let bounds = bounds.collect::<Option<Vec<_>>>()?;
    bounds.into_iter().reduce(|best, other| if beats(&other, &best) { other } else { best })
}
