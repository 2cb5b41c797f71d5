//! A PostgreSQL database as a source.

use frazil_base::Result;
use frazil_postgres::{Address, Selection};
use serde::{Deserialize, Serialize};

use super::options::Options;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostgresSource {
    /// `url`, and parameters by libpq's names.
    pub address: Options,
    pub tables: TableChoice,
    pub excluded_tables: Option<String>,
    pub excluded_columns: Vec<String>,
    pub slot: Option<String>,
    pub publication: Option<String>,
    /// Whether the tables begin with the rows that they have.
    pub copies_first: bool,
    pub chunk_rows: Option<usize>,
    /// In the ingest spec of one table: its name.
    #[serde(skip)]
    pub table: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableChoice {
    List(String),
    /// Regular expressions.
    Matching {
        schema: String,
        table: String,
    },
}

impl PostgresSource {
    pub fn selection(&self) -> Result<Selection> {
        let chosen = match &self.tables {
            TableChoice::List(list) => Selection::of_list(list)?,
            TableChoice::Matching { schema, table } => Selection::of_expressions(schema, table)?,
        };
        match &self.excluded_tables {
            Some(list) => Ok(chosen.without(Selection::of_list(list)?)),
            None => Ok(chosen),
        }
    }

    /// With its secrets fetched.
    pub async fn resolved_address(&self) -> Result<Address> {
        Ok(address_of(&self.address.resolved().await?)?
            .or_password(std::env::var("PGPASSWORD").ok()))
    }

    pub fn tables_text(&self) -> String {
        match &self.tables {
            TableChoice::List(list) => list.clone(),
            TableChoice::Matching { schema, table } => format!("{schema}.{table}"),
        }
    }
}

pub(crate) fn address_of(options: &Options) -> Result<Address> {
    let parameters = options.iter().filter(|(name, _)| *name != "url");
    let parameters = Vec::from_iter(parameters.map(|(name, value)| (&**name, &**value)));
    Address::new(options.get("url").map(String::as_str), &parameters)
}
