//! Finds and removes the literal secrets that stored definitions hold.

use frazil_base::{Error, Result};
use frazil_lake::Lake;

use crate::secrets::first_reference;
use crate::store::{PURGED, copy_uri, load_version, uri};
use crate::{Definitions, Options};

impl Definitions {
    /// The options of each object, by its name.
    pub(crate) fn written_options(&self) -> impl Iterator<Item = (&String, &Options)> {
        (self.catalogs.iter())
            .chain(self.connections.iter().map(|(name, it)| (name, &it.options)))
            .chain(self.sources.iter().map(|(name, it)| (name, &it.options)))
            .chain(self.sinks.iter().map(|(name, it)| (name, &it.options)))
    }

    fn first_literal_secret(&self) -> Option<(&String, &str)> {
        let mut options = self.written_options();
        options.find_map(|(owner, options)| Some((owner, options.literal_secrets().next()?)))
    }

    fn first_reference_in_a_query(&self) -> Option<(&String, &str)> {
        let mut queries = (self.pipelines.iter().map(|(name, it)| (name, &it.query)))
            .chain(self.views.iter().map(|(name, it)| (name, &it.query)))
            .chain(self.materialized_views.iter().map(|(name, it)| (name, &it.query)));
        queries.find_map(|(owner, query)| Some((owner, first_reference(query)?)))
    }

    /// Fails, with the remedy, if this version or an earlier one holds a secret.
    pub async fn check_secrets(&self, lake: &Lake) -> Result<()> {
        let fault = if let Some((owner, option)) = self.first_literal_secret() {
            format!(
                "option '{option}' of {owner} holds a secret. Write a reference in its place, \
                 apply, and run `frazil doctor --purge-secrets`."
            )
        } else if !self.earlier_with_secrets(lake).await?.is_empty() {
            "earlier versions of the definitions hold secrets. Run `frazil doctor \
             --purge-secrets`, and change those secrets."
                .to_owned()
        } else if let Some((owner, reference)) = self.first_reference_in_a_query() {
            format!(
                "the query of {owner} takes {reference} as plain text, so a hash that is salted \
                 with it has no secret. Leave the column out, or hash it before it is sent."
            )
        } else {
            return Ok(());
        };
        Err(Error::needs_repair(fault))
    }

    /// Empties each earlier version that holds a secret, and gives their number.
    pub async fn purge_secrets(&self, lake: &Lake) -> Result<usize> {
        let versions = self.earlier_with_secrets(lake).await?;
        for version in &versions {
            lake.storage().delete(&[copy_uri(lake, *version)]).await?;
            lake.storage().put(&uri(lake, *version), PURGED.into()).await?;
        }
        Ok(versions.len())
    }

    async fn earlier_with_secrets(&self, lake: &Lake) -> Result<Vec<u64>> {
        let mut versions = Vec::new();
        for version in 1..self.version {
            let earlier = load_version(lake, version).await?;
            versions
                .extend(earlier.filter(|it| it.first_literal_secret().is_some()).map(|_| version));
        }
        Ok(versions)
    }
}
