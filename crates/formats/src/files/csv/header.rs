//! Finds the header, and the declared column under each heading.

use arrow::datatypes::{DataType, Field};

use super::split::{Cell, Splitter};
use crate::name_index::NameIndex;

/// How many rows are searched for the header, which may stand below a title.
const SEARCHED_ROWS: usize = 20;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Heading {
    pub written: Vec<u8>,
    /// `None` over a column that has no name, and must have no values.
    pub field: Option<String>,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Undeclared,
    Text,
    Bytes,
    Integer,
    Number,
    /// With or without a time of day.
    Date,
    Time,
    Nested,
    Other,
}

impl Content {
    fn of(column: &Field) -> Self {
        let is_numeric = column.metadata().get("doc").is_some_and(|doc| doc == "numeric");
        match column.data_type() {
            kind if kind.is_nested() => Self::Nested,
            kind if kind.is_integer() => Self::Integer,
            kind if kind.is_numeric() || is_numeric => Self::Number,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Bytes,
            DataType::Date32 | DataType::Timestamp(..) => Self::Date,
            DataType::Time64(_) => Self::Time,
            _ => Self::Other,
        }
    }

    pub fn is_null(self, cell: &Cell<'_>) -> bool {
        match self {
            Self::Text | Self::Undeclared => {
                !cell.is_quoted && matches!(&*cell.bytes, b"" | b"\\N")
            }
            _ => matches!(cell.bytes.trim_ascii(), b"" | b"\\N" | b"NULL" | b"null"),
        }
    }
}

impl Heading {
    pub fn new(cell: &Cell<'_>, columns: &Declared<'_>) -> Self {
        let written = trim_heading(&cell.bytes).to_vec();
        let column = columns.under(&written);
        let content = column.map_or(Content::Undeclared, Content::of);
        let field =
            column.map_or_else(|| String::from_utf8_lossy(&written).into(), |c| c.name().clone());
        Self { written, field: Some(field).filter(|field| !field.is_empty()), content }
    }

    /// Whether it could be a value of a column that is not text, as `2024` or `true` could.
    pub fn could_be_typed(&self) -> bool {
        let name = String::from_utf8_lossy(&self.written).to_lowercase();
        !name.contains(char::is_alphabetic)
            || ["true", "false", "null", "nan", "inf", "infinity"].contains(&name.as_str())
    }
}

fn trim_heading(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(BYTE_ORDER_MARK).unwrap_or(cell).trim_ascii()
}

/// The declared columns, of which `order_id` takes the heading `Order ID`.
pub(super) struct Declared<'c> {
    columns: &'c [Field],
    names: NameIndex,
    joined_names: NameIndex,
}

impl<'c> Declared<'c> {
    pub fn new(columns: &'c [Field]) -> Self {
        let names = columns.iter().map(|column| column.name().as_str());
        Self {
            columns,
            joined_names: NameIndex::of(names.clone().map(joined)),
            names: NameIndex::of(names),
        }
    }

    fn under(&self, heading: &[u8]) -> Option<&'c Field> {
        let heading = String::from_utf8_lossy(heading);
        let loose = || self.joined_names.loose(&joined(&heading)).next();
        self.names.exact(&heading).or_else(loose).map(|index| &self.columns[index])
    }
}

fn joined(name: &str) -> String {
    name.replace([' ', '-', '_', '\u{a0}'], "")
}

/// A row that could be the header. Of those that delimiters give, the greatest is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    /// How many declared columns it names.
    pub declared: usize,
    has_several_names: bool,
    /// How many of the searched rows have as many cells.
    rows_alike: usize,
    names: usize,
}

/// The first of the rows that name the most declared columns, or with none declared, that have
/// several names. Returns too where the row starts.
pub(super) fn find_header(
    text: &[u8],
    splitter: &mut Splitter,
    is_whole: bool,
    columns: &Declared<'_>,
) -> Option<(Candidate, usize)> {
    let (mut best, mut start) = (None::<(Candidate, usize, usize)>, 0);
    for _ in 0..SEARCHED_ROWS {
        let Some((cells, length)) = splitter.row(&text[start..], is_whole) else { break };
        let names =
            cells.iter().map(|cell| trim_heading(&cell.bytes)).filter(|name| !name.is_empty());
        let declared = names.clone().filter(|name| columns.under(name).is_some()).count();
        let has_words =
            names.clone().flatten().any(|it| it.is_ascii_alphabetic() || !it.is_ascii());
        let names = names.count();
        let row = Candidate { declared, has_several_names: names > 1, rows_alike: 0, names };
        // Below two or more cells, a longer row is a broken one and not the header.
        let beats = |known: Candidate| {
            declared > known.declared
                || (declared == known.declared && known.names == 1 && names > 1 && has_words)
        };
        match &mut best {
            _ if names == 0 => {}
            Some((known, _, width)) if !beats(*known) => {
                known.rows_alike += usize::from(cells.len() == *width);
            }
            best => *best = Some((row, start, cells.len())),
        }
        start += length;
    }
    best.map(|(candidate, start, _)| (candidate, start))
}
