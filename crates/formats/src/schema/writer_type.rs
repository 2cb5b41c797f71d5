//! What a writer's schema says, in whichever language it was written.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use frazil_base::{Error, Result};

use crate::fault::excerpt;
use crate::name_index::NameIndex;
use crate::settings::Syntax;
use crate::types::{Column, Type};
use crate::values::Encoding;

/// How deep a binary record or a schema may nest. It is well within the JSON parser's limit.
pub(super) const MAX_DEPTH: usize = 100;

/// What a writer says about a value. A named type that is used twice is shared, not copied.
#[derive(Debug)]
pub(crate) enum WriterType {
    Scalar(Type, Encoding),
    Struct(Fields),
    List(Arc<WriterType>),
    Map(Arc<WriterType>, Arc<WriterType>),
    /// The schema allows anything, so the values must show their type.
    Any,
}

#[derive(Debug, Default)]
pub(crate) struct Fields {
    pub list: Vec<(String, Arc<WriterType>)>,
    /// The fields are the branches of a union, and a value has one of them.
    pub is_union: bool,
    /// One for each field where Debezium describes a table's row, and else none.
    pub traits: Vec<Traits>,
    /// Whether Debezium named it as the row of a relational table.
    pub is_relational: bool,
    pub(super) names: OnceLock<NameIndex>,
}

/// What Debezium says of a column besides its type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traits {
    pub is_optional: bool,
    /// As a record would write it.
    pub default: Option<String>,
    /// The schema names the database's own type.
    pub has_source_type: bool,
}

impl FromIterator<(String, Arc<WriterType>)> for Fields {
    fn from_iter<I: IntoIterator<Item = (String, Arc<WriterType>)>>(fields: I) -> Self {
        Self { list: fields.into_iter().collect(), ..Self::default() }
    }
}

impl Fields {
    pub fn names(&self) -> &NameIndex {
        self.names.get_or_init(|| NameIndex::of(self.list.iter().map(|(name, _)| name)))
    }

    /// Whether `kind` is a struct with a field for each branch that this union had when it was made.
    pub fn is_spelt_out_by(&self, kind: &Type) -> bool {
        let is_branch = |column: &Column| self.names().exact(&column.field).is_some();
        matches!(kind, Type::Struct(columns) if columns.iter().any(is_branch))
    }
}

impl WriterType {
    /// Also stands for what no column type can describe, which is then kept as JSON.
    pub const TEXT: Self = Self::plain(Type::String);

    pub const fn plain(kind: Type) -> Self {
        Self::Scalar(kind, Encoding::Plain)
    }

    pub fn fields(&self) -> &[(String, Arc<WriterType>)] {
        if let Self::Struct(fields) = self { &fields.list } else { &[] }
    }

    /// The fields that have traits.
    pub fn described(&self) -> impl Iterator<Item = (&str, &WriterType, &Traits)> {
        let traits = if let Self::Struct(fields) = self { &fields.traits[..] } else { &[] };
        self.fields().iter().zip(traits).map(|((name, source), it)| (name.as_str(), &**source, it))
    }

    /// The same struct with other names. A field that gets none is left out.
    pub fn renamed(&self, name_for: impl Fn(&str) -> Option<String>) -> Self {
        let renamed =
            |(name, source): &(String, Arc<Self>)| Some((name_for(name)?, source.clone()));
        let kept = self.described().filter(|(name, ..)| name_for(name).is_some());
        Self::Struct(Fields {
            traits: kept.map(|(.., traits)| traits.clone()).collect(),
            ..self.fields().iter().filter_map(renamed).collect()
        })
    }

    /// Whether PostgreSQL may keep such a value out of line while Debezium has no placeholder for it.
    pub fn lacks_placeholder(&self) -> bool {
        match self {
            Self::List(item) => !matches!(
                **item,
                Self::Scalar(Type::String | Type::Binary | Type::Uuid | Type::Int | Type::Long, _)
            ),
            Self::Struct(_) => self.field("wkb").is_some() || self.field("vector").is_some(),
            _ => false,
        }
    }

    /// Takes another letter case if it must.
    pub fn field(&self, name: &str) -> Option<&Arc<WriterType>> {
        let Self::Struct(fields) = self else { return None };
        fields.names().find(name).map(|index| &fields.list[index].1)
    }
}

/// Both registries use these names, and Confluent's leaves Avro unsaid.
pub(crate) fn syntax_in_registry(name: Option<&str>) -> Result<Syntax> {
    match name.unwrap_or("AVRO") {
        "AVRO" => Ok(Syntax::Avro),
        "JSON" => Ok(Syntax::Json),
        "PROTOBUF" => Ok(Syntax::Protobuf),
        other => Err(Error::invalid(format_args!("its type `{}` is unknown", excerpt(other)))),
    }
}

pub(crate) struct SchemaText {
    pub syntax: Syntax,
    pub text: String,
    /// The name and text of each schema that it refers to, those that others need first.
    pub references: Vec<(String, String)>,
    /// Where a local Protobuf file's imports are.
    pub folder: Option<PathBuf>,
}
