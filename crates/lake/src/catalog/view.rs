//! Views in Iceberg's view format 1, for the SQL and REST catalogs.

use frazil_base::{Context, Env, Result};
use serde_json::{Value, json};

use super::metadata::LAST_ADDED;
use super::{PublishedView, TableName};

/// One version of a view, with its schema, as JSON.
pub(super) struct Definition {
    pub schema: Value,
    pub version: Value,
}

impl Definition {
    pub fn new(name: &TableName, view: &PublishedView, env: &Env) -> Result<Self> {
        let mut schema =
            serde_json::to_value(&view.schema).or_internal("cannot encode a schema")?;
        schema["schema-id"] = 0.into();
        let texts = view
            .sql
            .iter()
            .map(|(dialect, sql)| json!({"type": "sql", "sql": sql, "dialect": dialect}));
        let version = json!({
            "version-id": 1,
            "schema-id": 0,
            "timestamp-ms": env.now_ms(),
            "summary": {"engine-name": "frazil"},
            "default-namespace": name.namespace.split('.').collect::<Vec<_>>(),
            "representations": texts.collect::<Vec<_>>(),
        });
        Ok(Self { schema, version })
    }

    pub fn is_current_in(&self, metadata: &Value) -> bool {
        let version = with_id(&metadata["versions"], "version-id", &metadata["current-version-id"]);
        let schema = with_id(&metadata["schemas"], "schema-id", &version["schema-id"]);
        version["representations"] == self.version["representations"]
            && schema["fields"] == self.schema["fields"]
    }

    /// The content of a metadata file that follows `old`. It keeps no earlier version: our views
    /// are derived from definitions and tables, which have their own history.
    pub fn into_metadata(mut self, old: Option<&Value>, location: &str, env: &Env) -> Value {
        let id = next_version_id(old);
        self.version["version-id"] = id.into();
        json!({
            "view-uuid": old.map_or_else(|| json!(env.uuid()), |old| old["view-uuid"].clone()),
            "format-version": 1,
            "location": location,
            "current-version-id": id,
            "version-log": [{"version-id": id, "timestamp-ms": self.version["timestamp-ms"]}],
            "versions": [self.version],
            "schemas": [self.schema],
            "properties": {},
        })
    }

    /// The body of the REST request that makes this the current version of `old`.
    pub fn into_replacement(mut self, old: &Value) -> Value {
        let (mut updates, uuid) = (Vec::new(), &old["view-uuid"]);
        let schema = items(&old["schemas"]).find(|it| it["fields"] == self.schema["fields"]);
        self.version["schema-id"] = schema.map_or(LAST_ADDED.into(), |it| it["schema-id"].clone());
        if schema.is_none() {
            updates.push(json!({"action": "add-schema", "schema": self.schema}));
        }
        let is_same = |it: &&Value| {
            ["schema-id", "representations", "default-namespace"]
                .iter()
                .all(|member| it[member] == self.version[member])
        };
        let id = match items(&old["versions"]).find(is_same) {
            Some(earlier) => earlier["version-id"].clone(),
            None => {
                self.version["version-id"] = next_version_id(Some(old)).into();
                updates.push(json!({"action": "add-view-version", "view-version": self.version}));
                LAST_ADDED.into()
            }
        };
        // A text that someone has added in another dialect says the old query, and so must go.
        let current = with_id(&old["versions"], "version-id", &old["current-version-id"]);
        let is_foreign = |text: &Value| {
            items(&self.version["representations"]).all(|own| own["dialect"] != text["dialect"])
        };
        if items(&current["representations"]).any(is_foreign) {
            let properties = json!({"replace.drop-dialect.allowed": "true"});
            updates.push(json!({"action": "set-properties", "updates": properties}));
        }
        updates.push(json!({"action": "set-current-view-version", "view-version-id": id}));
        json!({"requirements": [{"type": "assert-view-uuid", "uuid": uuid}], "updates": updates})
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn next_version_id(old: Option<&Value>) -> i64 {
    let versions = old.into_iter().flat_map(|old| items(&old["versions"]));
    versions
        .filter_map(|version| version["version-id"].as_i64())
        .max()
        .unwrap_or(0)
        .saturating_add(1)
}

fn with_id<'a>(list: &'a Value, field: &str, id: &Value) -> &'a Value {
    items(list).find(|item| item[field] == *id).unwrap_or(&Value::Null)
}
