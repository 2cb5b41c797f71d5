//! Columns under construction. A struct holds columns, and a column may be a struct.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::buffer::{Ends, Values};
use super::route::Route;
use crate::name_index::NameIndex;
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::types::{Column, Type};
use crate::values::coerce::Target;
use crate::values::{Classes, Habits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Row,
    /// Fills key columns that have no value yet, and nothing else.
    Key,
}

pub(crate) struct StructBuilder<'r> {
    pub(super) columns: &'r [Column],
    pub(super) builders: Vec<ColumnBuilder<'r>>,
    pub(super) rows: usize,
    /// The first stands for the start of an object, the second for names past the limit.
    pub(super) routes: Vec<Route>,
    pub(super) route_by_name: HashMap<Box<[u8]>, usize>,
    pub(super) column_by_field: NameIndex,
    pub(super) ignored: BTreeSet<String>,
    pub(super) is_top_level: bool,
    /// The columns of the open row that held Debezium's placeholder.
    pub(super) unchanged: Vec<u32>,
    pub(super) rules: &'r Rules,
}

type Branches = Arc<[(String, Arc<WriterType>)]>;

pub(super) struct ColumnBuilder<'r> {
    pub(super) body: Body<'r>,
    pub(super) valid: Vec<bool>,
    /// How many columns it has, with those nested in it.
    pub(super) width: usize,
    pub(super) target: Target,
    /// For an inferred column, the values that it holds exactly.
    pub(super) accepts: Option<Classes>,
    /// The source's type, where a database's column is wider than this one.
    pub(super) outgrown_by: Option<Type>,
    /// Where the writer has a union and the column does not: its branches.
    pub(super) branches: Option<(Branches, Habits)>,
    pub(super) column: &'r Column,
    pub(super) rules: &'r Rules,
}

pub(super) enum Body<'r> {
    Scalar(Values),
    Struct(StructBuilder<'r>),
    List(Box<ColumnBuilder<'r>>, Ends),
    Map { keys: Box<ColumnBuilder<'r>>, values: Box<ColumnBuilder<'r>>, ends: Ends },
}
