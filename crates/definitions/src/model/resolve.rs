//! How a name in a statement finds its catalog and namespace.

use std::collections::BTreeSet;

use frazil_base::{Error, Result};
use frazil_lake::catalog::TableName;

use super::{DEFAULT_NAMESPACE, Definitions, Options, Scope, TableRef};
use crate::suggest::did_you_mean;

/// Names of the default catalog, unless `CREATE CATALOG` took them.
const DEFAULT_CATALOG_NAMES: [&str; 3] = ["iceberg", "frazil", "default_catalog"];

impl Definitions {
    /// Resolves the name of something to read.
    ///
    /// Trino calls every catalog `iceberg`. So where the default catalog has no definition of
    /// `iceberg.ns.t` and exactly one other catalog has, that one is meant.
    pub fn resolve(&self, scope: &Scope, parts: &[impl AsRef<str>]) -> Result<TableRef> {
        let table = self.resolve_exactly(scope, parts)?;
        let is_trino_name = matches!(parts, [catalog, _, _] if catalog.as_ref() == "iceberg");
        if !is_trino_name || table.catalog.is_some() {
            return Ok(table);
        }
        let suffixes = ["", "_live", "_changelog"];
        let namesakes = self.defined_tables().filter(|defined| {
            suffixes.iter().any(|suffix| defined.name.with_suffix(suffix) == table.name)
        });
        let mut catalogs: BTreeSet<_> = namesakes.map(|defined| &defined.catalog).collect();
        Ok(match (catalogs.pop_first(), catalogs.is_empty()) {
            (Some(catalog), true) => TableRef { catalog: catalog.clone(), ..table },
            _ => table,
        })
    }

    /// The tables of sinks, and all views.
    pub fn defined_tables(&self) -> impl Iterator<Item = &TableRef> {
        (self.sinks.values().map(|sink| sink.target.table()))
            .chain(self.views.values().map(|view| &view.table))
            .chain(self.materialized_views.values().map(|view| &view.table))
    }

    /// Resolves `table`, `namespace.table` or `catalog.namespace.table`.
    pub fn resolve_exactly(&self, scope: &Scope, parts: &[impl AsRef<str>]) -> Result<TableRef> {
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        let (catalog, namespace, name) = match parts[..] {
            [name] => (scope.catalog.clone(), scope.namespace.as_str(), name),
            [namespace, name] => (scope.catalog.clone(), namespace, name),
            [catalog, namespace, name] => (self.resolve_catalog(catalog)?, namespace, name),
            _ => {
                return Err(Error::invalid(format_args!(
                    "'{}' is not a table name. Write table, namespace.table or \
                     catalog.namespace.table.",
                    parts.join(".")
                )));
            }
        };
        Ok(TableRef { catalog, name: TableName::new(namespace, name) })
    }

    /// Resolves a name from a command line or a URL. Letter case is kept, and double quotes
    /// protect a dot.
    pub fn resolve_text(&self, scope: &Scope, text: &str) -> Result<TableRef> {
        let mut quoted = false;
        let parts = text.split(|character| {
            quoted ^= character == '"';
            character == '.' && !quoted
        });
        self.resolve(scope, &parts.map(|part| part.trim_matches('"')).collect::<Vec<_>>())
    }

    /// `None` is the default catalog.
    pub fn resolve_catalog(&self, name: &str) -> Result<Option<String>> {
        if self.catalog_options(name).is_some() {
            return Ok(Some(name.into()));
        }
        if DEFAULT_CATALOG_NAMES.contains(&name) {
            return Ok(None);
        }
        let names = self.catalog_names();
        let hint = did_you_mean(name, names.iter().copied().chain(DEFAULT_CATALOG_NAMES));
        Err(Error::not_found(format_args!("there is no catalog named '{name}'.{hint}")))
    }

    pub(crate) fn default_namespace(&self, catalog: Option<&str>) -> &str {
        let declared = || self.catalog_options(catalog?)?.get(Options::DEFAULT_DATABASE);
        declared().map_or(DEFAULT_NAMESPACE, String::as_str)
    }

    /// Every catalog but the default one, in order.
    pub fn catalog_names(&self) -> Vec<&str> {
        let all = self.catalogs.keys().chain(self.sinks.keys()).chain(self.sources.keys());
        let mut names: Vec<&str> =
            all.map(String::as_str).filter(|name| self.catalog_options(name).is_some()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn catalog_options(&self, name: &str) -> Option<&Options> {
        let of_sink = || self.sinks.get(name)?.own_catalog.as_ref();
        let of_source = || self.sources.get(name)?.own_catalog.as_ref();
        self.catalogs.get(name).or_else(of_sink).or_else(of_source)
    }
}
