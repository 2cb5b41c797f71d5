//! Writers' schemas, in every language, reduced to the types and encodings of their fields.

pub(crate) mod arrow;
pub(crate) mod avro;
pub(crate) mod connect;
mod json_schema;
mod output;
pub(crate) mod protobuf;
mod writer_type;

use std::sync::Arc;

use frazil_base::{Error, Result};

use self::output::Output;
pub(crate) use self::writer_type::{Fields, SchemaText, WriterType, syntax_in_registry};
use self::writer_type::{MAX_DEPTH, Traits};
use crate::settings::Syntax;

pub(crate) enum WriterSchema {
    Avro(avro::Schema),
    Json(Arc<WriterType>),
    Protobuf(protobuf::File),
}

impl WriterSchema {
    pub fn parse(schema: &SchemaText) -> Result<Self> {
        let parse = || match schema.syntax {
            Syntax::Avro => avro::Schema::parse(schema).map(Self::Avro),
            Syntax::Json => json_schema::parse(schema).map(Self::Json),
            Syntax::Protobuf => protobuf::File::parse(schema).map(Self::Protobuf),
            Syntax::Text | Syntax::Bytes => Err(Error::invalid("a raw format takes no schema")),
        };
        // The parsers are libraries, which trust a schema more than one from a registry deserves.
        std::panic::catch_unwind(parse).unwrap_or_else(|_| {
            Err(Error::invalid("the schema is malformed. Check it with the tools of its format"))
        })
    }
}
