//! Brings the stored rows of a window up to date, for the groups that changed.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;

use frazil_base::{Context, Error, Result};
use frazil_query::OrQueryError;

use crate::plan::build;
use crate::plan::delta::Delta;
use crate::plan::windows::{Form, Windowing};
use crate::store::Edit;
use crate::store::rows::{Bag, cancel};
use crate::update::{Update, stream_of};

fn count(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

fn first_columns(batches: &[RecordBatch], width: usize) -> Result<Vec<RecordBatch>> {
    let columns = Vec::from_iter(0..width);
    batches.iter().map(|it| it.project(&columns).or_internal("cannot select columns")).collect()
}

/// `None` if a row has no time.
fn earliest(changed: &[RecordBatch], time: usize) -> Option<i64> {
    let times = changed.iter().map(|batch| batch.column(time).as_primitive::<Int64Type>());
    times
        .clone()
        .all(|it| it.null_count() == 0)
        .then(|| times.filter_map(arrow::compute::min).min())?
}

impl Update<'_> {
    pub(crate) async fn follow_windows(&self, windowing: &Windowing, delta: Delta) -> Result<Edit> {
        let (added, removed) = self.netted(&delta).await?;
        let (changed, lookup) = ([&added[..], &removed[..]].concat(), self.lookup());
        let keys = first_columns(&changed, windowing.keys)?;
        let values = Vec::from_iter(keys.iter().map(|batch| batch.columns().to_vec()));
        // A session that had ended by then stays as it is.
        let since = (windowing.form == Form::Sessions)
            .then(|| earliest(&changed, windowing.keys))
            .flatten();
        let floor = lookup.columns.last().map(String::as_str).zip(since);
        let found = lookup.with_keys_from(&windowing.key_names(), &values, floor).await?;

        let stored = first_columns(&found.rows, windowing.width())?;
        let (staying, unmatched) = cancel(&stored, &removed)?;
        let rows = match windowing.form {
            Form::Sessions if count(&unmatched) > 0 => {
                return Err(Error::history_lost("it lacks rows that its inputs once gave"));
            }
            Form::First(_) if count(&staying) < count(&stored) => {
                self.rows_with_keys(&windowing.input, &keys, windowing.keys)?
            }
            _ => build::rows("rows", &[staying, added].concat()).or_query_error()?,
        };
        let rows = rows.map(|rows| windowing.rows_of(rows)).transpose().or_query_error()?;
        let (new, gone) = cancel(&self.as_stored(rows.as_ref()).await?, &found.rows)?;
        Edit::changing(self.table, found.only(Bag::of_rows(&gone)?)?, stream_of(new)).await
    }
}
