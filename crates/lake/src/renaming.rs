//! Gives a table another name. Its files stay where they are.
//!
//! A catalog with no step for that drops the table, which fences its writers, and takes it back
//! under the new name. A rename that was killed between the two is finished by repeating it.

use frazil_base::{Error, Result};

use crate::catalog::{HELPER_SUFFIX, TableName};
use crate::registry::Kind;
use crate::{DroppedTable, Lake};

impl Lake {
    /// Returns whether there was such a table.
    pub async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<bool> {
        if let Some(table) = self.table(from).await? {
            if self.table(to).await?.is_some() {
                return Err(Error::invalid(format_args!("there is a table {to} already.")));
            }
            self.check_is_home().await?;
            self.copy_consumers(from, to).await?;
            self.records().forget(from, Some(table.uuid())).await?;
            if self.unguarded().rename_table(from, to).await? {
                self.existing_table(to).await?.keep_record().await;
                return self.forget_consumers(from).await.map(|()| true);
            }
            self.drop_for(from, None, Some(to.clone())).await?;
        }
        let is_it = |it: &DroppedTable| {
            (&it.name, it.renamed_to.as_ref(), it.catalog.as_deref())
                == (from, Some(to), self.catalog_name())
        };
        let Some(mut dropped) = self.dropped_tables().await?.into_iter().rfind(is_it) else {
            return Ok(false);
        };
        dropped.name = to.clone();
        self.undrop(&[dropped]).await?;
        self.forget_consumers(from).await.map(|()| true)
    }

    /// Of each rename that was killed halfway: the old name and the new.
    pub async fn unfinished_renames(&self) -> Result<Vec<(TableName, TableName)>> {
        let own = self.dropped_tables().await?.into_iter();
        let own = own.filter(|it| it.catalog.as_deref() == self.catalog_name());
        Ok(own.filter_map(|it| Some((it.name, it.renamed_to?))).collect())
    }

    /// Without those of helper tables.
    pub async fn user_namespaces(&self) -> Result<Vec<String>> {
        let mut all = self.catalog().list_namespaces().await?;
        all.retain(|namespace| !namespace.ends_with(HELPER_SUFFIX));
        Ok(all)
    }

    fn consumers_folder(&self, name: &TableName) -> String {
        self.path(Kind::Consumer, format_args!("{}/", name.path()))
    }

    async fn copy_consumers(&self, from: &TableName, to: &TableName) -> Result<()> {
        let (old, new) = (self.consumers_folder(from), self.consumers_folder(to));
        for object in self.storage().list(&old).await? {
            if let Some(content) = self.storage().get(&object.uri).await? {
                self.storage().put(&object.uri.replacen(&old, &new, 1), content).await?;
            }
        }
        Ok(())
    }

    async fn forget_consumers(&self, name: &TableName) -> Result<()> {
        let objects = self.storage().list(&self.consumers_folder(name)).await?;
        self.storage().delete(&Vec::from_iter(objects.into_iter().map(|it| it.uri))).await
    }
}

impl crate::Table {
    /// A table with no commit has none.
    pub(crate) async fn keep_record(&self) {
        if self.last_commit() > 0 {
            self.leave_receipt(true).await;
        }
    }
}
