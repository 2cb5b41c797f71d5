//! A record's value or key as JSON text, with its writer's schema where there is one.

use std::borrow::Cow;
use std::sync::Arc;

use crate::schema::WriterType;

pub(crate) struct Payload<'a> {
    /// Not yet checked, if the record was JSON to begin with.
    pub json: Cow<'a, [u8]>,
    pub schema: Option<Arc<WriterType>>,
    /// Whether the schema names every field that the JSON can have.
    pub is_complete: bool,
}

impl<'a> Payload<'a> {
    pub fn schemaless(json: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { json: json.into(), schema: None, is_complete: false }
    }

    pub fn described(json: impl Into<Cow<'a, [u8]>>, schema: &Arc<WriterType>) -> Self {
        Self { json: json.into(), schema: Some(schema.clone()), is_complete: true }
    }
}
