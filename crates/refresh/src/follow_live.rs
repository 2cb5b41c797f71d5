//! Brings a view's copy of a live view up to date, for the keys that changed.

use frazil_base::{Context, Result};
use frazil_keyed::Live;
use frazil_lake::Cursor;
use frazil_lake::schema::conform_batch;
use futures::StreamExt;

use crate::store::Edit;
use crate::store::rows::{Bag, cancel};
use crate::update::{Update, stream_of};

impl Update<'_> {
    pub(crate) async fn follow_live(&self, live: &Live, since: &Cursor) -> Result<Edit> {
        let keys = self.executor.hold(live.changed_keys(since).await?).await?;
        let keys = Vec::from_iter(keys.iter().map(|batch| batch.columns().to_vec()));
        let (lookup, all) = (self.lookup(), live.schema());
        let stored = lookup.with_keys(live.key(), &keys).await?;

        let columns = lookup.columns.iter().map(|name| all.index_of(name));
        let columns =
            columns.collect::<Result<_, _>>().or_internal("a live view lacks a column")?;
        let rows = live.rows_with(&keys, columns, 2 * self.executor.held_bytes)?;
        let schema = self.table.schema().clone();
        let rows = rows.map(move |batch| conform_batch(&batch?, &schema)).boxed();
        let (new, gone) = cancel(&self.executor.hold(rows).await?, &stored.rows)?;
        Edit::changing(self.table, stored.only(Bag::of_rows(&gone)?)?, stream_of(new)).await
    }
}
