//! How a query names a table, and which of its versions it means.

use datafusion::sql::sqlparser::ast::Ident;

/// A place where a query reads a table or a view.
#[derive(Clone, Debug)]
pub struct TableUse {
    /// One to three parts, as written.
    pub name: Vec<Ident>,
    pub as_of: AsOf,
}

impl TableUse {
    /// With unquoted parts in lower case, as the statements that create tables make them.
    pub fn folded_name(&self) -> Vec<String> {
        let fold = |part: &Ident| match part.quote_style {
            Some(_) => part.value.clone(),
            None => part.value.to_lowercase(),
        };
        self.name.iter().map(fold).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AsOf {
    Now,
    Snapshot(i64),
    /// The SQL of a constant expression.
    Time(String),
    /// A temporal join: the time comes from each row of the other side.
    EachRow,
}
