//! Changes of keyed tables, views and other engines' tables: the difference of two snapshots.
//!
//! Invariant: taking out each `delete` and `update_before` and adding every other row turns the
//! old snapshot into the new one. A row that only moved to another file gives no change.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, partition};
use frazil_base::{Context, Result};
use frazil_lake::{BatchStream, Cursor, Read, Table};
use futures::{StreamExt, TryStreamExt, stream};

use crate::change::{Op, all_as, schema_with_ops, sorted, with_ops};
use crate::retyped;

/// With `retract`, an update keeps its row from before.
pub(crate) async fn changes(table: &Table, since: &Cursor, retract: bool) -> Result<BatchStream> {
    let difference = table.changed_since(since).await?;
    let (removed, difference) = match retyped::earlier_version(table, since)? {
        Some(old) => (retyped::read(old, difference.removed.clone(), table.clone()), difference),
        None => difference.net().await.map(|net| (net.read_removed(Read::default()), net))?,
    };
    let inserts = all_as(Op::Insert, difference.read_added(Read::default()));
    let rows = all_as(Op::Delete, removed).chain(inserts).boxed();
    if table.key().is_empty() || difference.removed.is_empty() || difference.added.is_empty() {
        return Ok(rows);
    }
    let index = |name: &String| table.arrow_schema().index_of(name).map(|index| index + 1);
    let key: Vec<_> =
        table.key().iter().map(index).collect::<Result<_, _>>().or_internal(table.name())?;
    // By the name of the operation, a key's delete comes just before its insert.
    let files = difference.removed.iter().chain(&difference.added).map(|slice| slice.file.clone());
    let (schema, order) = (schema_with_ops(table.arrow_schema()), [key.as_slice(), &[0]].concat());
    let rows = sorted(rows, (table, files.collect()), &schema, &order);
    Ok(keep_pairs_together(rows).map(move |rows| pair(rows?, &key, retract)).boxed())
}

/// Moves a delete at the end of a batch to the next, where its key's insert may be.
fn keep_pairs_together(rows: BatchStream) -> BatchStream {
    let next = |(mut rows, held): (stream::Fuse<BatchStream>, Option<RecordBatch>)| async move {
        let batch = match (held, rows.try_next().await?) {
            (held, None) => return Ok(held.map(|last| (last, (rows, None)))),
            (None, Some(batch)) => batch,
            (Some(held), Some(batch)) => {
                concat_batches(&batch.schema(), [&held, &batch]).or_internal("cannot pair rows")?
            }
        };
        let ends_in_delete = Op::of_each(&batch)?.last() == Some(&Op::Delete);
        let ready = batch.num_rows() - usize::from(ends_in_delete);
        let held = ends_in_delete.then(|| batch.slice(ready, 1));
        Ok(Some((batch.slice(0, ready), (rows, held))))
    };
    stream::try_unfold((rows.fuse(), None), next).boxed()
}

/// Turns a delete and an insert of one key into an update.
fn pair(mut rows: RecordBatch, key: &[usize], retract: bool) -> Result<RecordBatch> {
    let mut ops = Op::of_each(&rows)?;
    let keys: Vec<_> = key.iter().map(|index| rows.column(*index).clone()).collect();
    let after = if retract { Op::UpdateAfter } else { Op::Update };
    for same_key in partition(&keys).or_internal("cannot compare keys")?.ranges() {
        if let changes @ [Op::Delete, Op::Insert] = &mut ops[same_key] {
            changes.copy_from_slice(&[Op::UpdateBefore, after]);
        }
    }
    rows.remove_column(0);
    let wanted: BooleanArray =
        ops.iter().map(|op| Some(retract || *op != Op::UpdateBefore)).collect();
    filter_record_batch(&with_ops(&rows, ops.into_iter())?, &wanted).or_internal("cannot pair rows")
}
