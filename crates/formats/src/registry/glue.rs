//! AWS Glue's schema registry.

use frazil_base::aws::{AwsClient, Service};
use frazil_base::{Error, Result};
use serde_json::json;

use crate::schema::{SchemaText, syntax_in_registry};
use crate::wire::SchemaId;

/// `None` if Glue has no such schema version.
pub(super) async fn fetch(client: &AwsClient, id: SchemaId) -> Result<Option<SchemaText>> {
    let SchemaId::Uuid(version) = id else { return Ok(None) };
    let input = json!({ "SchemaVersionId": version });
    let answer = match client.call(Service::GLUE, "GetSchemaVersion", &input).await {
        Err(failure) if failure.code == "EntityNotFoundException" => return Ok(None),
        answer => answer?,
    };
    let text = answer["SchemaDefinition"].as_str();
    Ok(Some(SchemaText {
        syntax: syntax_in_registry(answer["DataFormat"].as_str())?,
        text: text.ok_or_else(|| Error::unavailable("Glue's answer holds no schema"))?.to_owned(),
        references: Vec::new(),
        folder: None,
    }))
}
