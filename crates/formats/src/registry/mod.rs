//! Schema registries. A schema never changes under its id and subject, so each is fetched once.

mod confluent;
mod glue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_base::aws::AwsClient;
use frazil_base::{Error, Result};
use parking_lot::RwLock;

use self::confluent::Confluent;
use crate::fault::{Fault, Outcome};
use crate::schema::WriterSchema;
use crate::settings::RegistrySettings;
use crate::wire::SchemaId;

pub(crate) struct Registry {
    service: Service,
    fetched: RwLock<BTreeMap<SchemaId, Arc<WriterSchema>>>,
    /// An id is unique only within a context, which the registry finds by this.
    subject: Option<String>,
}

enum Service {
    Confluent(Confluent),
    Glue(AwsClient),
}

impl Registry {
    pub fn new(settings: &RegistrySettings, subject: Option<String>) -> Self {
        let service = match settings {
            RegistrySettings::Confluent { url, credentials } => {
                Service::Confluent(Confluent::new(url.clone(), credentials.clone()))
            }
            RegistrySettings::Glue => Service::Glue(AwsClient::default()),
        };
        Self { service, fetched: RwLock::default(), subject }
    }

    pub fn is_confluent(&self) -> bool {
        matches!(self.service, Service::Confluent(_))
    }

    /// An id that the registry itself denies is the record's fault, and is left for `get` to
    /// report. Every other failure is an error.
    pub async fn fetch(&self, ids: BTreeSet<SchemaId>) -> Result<()> {
        for id in ids {
            if self.fetched.read().contains_key(&id) {
                continue;
            }
            let text = match &self.service {
                Service::Confluent(confluent) => confluent.fetch(id, self.subject.as_deref()).await,
                Service::Glue(client) => glue::fetch(client, id).await,
            };
            let schema = text.and_then(|text| text.as_ref().map(WriterSchema::parse).transpose());
            let during = |error: Error| error.during(format_args!("schema {id} from the registry"));
            if let Some(schema) = schema.map_err(during)? {
                self.fetched.write().insert(id, Arc::new(schema));
            }
        }
        Ok(())
    }

    pub fn get(&self, id: SchemaId) -> Outcome<Arc<WriterSchema>> {
        let unknown = || Fault::new(format_args!("the registry has no schema with the id {id}"));
        self.fetched.read().get(&id).cloned().ok_or_else(unknown)
    }
}
