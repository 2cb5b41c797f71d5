//! Holds ask expiry and retention to wait for a reader.
//!
//! They are courtesies with an age limit: a reader whose hold is lost gets an error, never a gap.

use frazil_base::Result;
use frazil_base::stored::Stored;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Cursor, Lake, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub reader: String,
    pub cursor: Cursor,
    pub updated_ms: i64,
}

impl Stored for Hold {
    const NAME: &'static str = "reader's hold";
    const FORMAT: u32 = 1;
}

impl Table {
    /// Keeps what `reader` needs to go on from `cursor`, until [`Table::hold_max_age_ms`] from now.
    pub async fn hold(&self, reader: &str, cursor: &Cursor) -> Result<()> {
        let updated_ms = self.env().now_ms();
        let hold = Hold { reader: reader.to_owned(), cursor: cursor.clone(), updated_ms };
        self.lake()
            .storage()
            .put(&self.lake().hold_uri(self.uuid(), reader), hold.to_json()?.into())
            .await
    }

    pub async fn release(&self, reader: &str) -> Result<()> {
        self.lake().release(self.uuid(), reader).await
    }

    /// The holds that are still within their age limit.
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        let storage = self.lake().storage();
        let objects = storage.list(&self.lake().holds_folder(self.uuid())).await?;
        let contents = try_join_all(objects.iter().map(|object| storage.get(&object.uri))).await?;
        let oldest_ms = self.env().now_ms().saturating_sub(self.hold_max_age_ms());
        let holds = contents.iter().flatten().map(|json| Hold::from_json(json));
        holds.filter(|hold| !matches!(hold, Ok(hold) if hold.updated_ms < oldest_ms)).collect()
    }
}

impl Lake {
    /// Like [`Table::release`], for a table that may be gone.
    pub async fn release(&self, table: Uuid, reader: &str) -> Result<()> {
        self.storage().delete(&[self.hold_uri(table, reader)]).await
    }

    fn holds_folder(&self, table: Uuid) -> String {
        format!("{}/", self.internal(&format!("holds/{table}")))
    }

    fn hold_uri(&self, table: Uuid, reader: &str) -> String {
        format!("{}{}.json", self.holds_folder(table), crate::storage::path_segment(reader))
    }
}
