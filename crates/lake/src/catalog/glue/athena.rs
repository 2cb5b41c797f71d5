//! Tables and views as Athena expects to find them in Glue.

use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use serde_json::{Value, json};

use crate::catalog::{Pointer, TableName};

/// What `UpdateTable` would erase unless it were sent again.
const KEPT_MEMBERS: [&str; 3] = ["Description", "Owner", "Retention"];
const LONGEST_COMMENT: usize = 255;

/// The `TableInput` that points at `to`, keeping what others have set on the `existing` table.
pub(super) fn table_input(name: &TableName, to: Pointer<'_>, existing: &Value) -> Value {
    let mut parameters = existing["Parameters"].as_object().cloned().unwrap_or_default();
    parameters.insert("table_type".into(), "ICEBERG".into());
    if let Some(previous) = parameters.insert("metadata_location".into(), to.location.into()) {
        parameters.insert("previous_metadata_location".into(), previous);
    }
    let column = |field: &NestedFieldRef| {
        let mut column = hive_column(field);
        column["Parameters"] = json!({
            "iceberg.field.id": field.id.to_string(),
            "iceberg.field.optional": (!field.required).to_string(),
            "iceberg.field.current": "true",
        });
        let mut old_columns =
            existing["StorageDescriptor"]["Columns"].as_array().into_iter().flatten();
        let old_comment = old_columns
            .find(|old| old["Name"] == column["Name"])
            .and_then(|old| old["Comment"].as_str());
        if let Some(comment) = field.doc.as_deref().or(old_comment) {
            let one_line = comment.chars().filter(|c| !c.is_control());
            column["Comment"] = one_line.take(LONGEST_COMMENT).collect::<String>().into();
        }
        column
    };
    let columns: Vec<_> =
        to.metadata.current_schema().as_struct().fields().iter().map(column).collect();
    let mut input = json!({
        "Name": name.name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": parameters,
        "StorageDescriptor": {"Location": to.metadata.location(), "Columns": columns},
    });
    for member in KEPT_MEMBERS.into_iter().filter(|member| !existing[member].is_null()) {
        input[member] = existing[member].clone();
    }
    input
}

/// The `TableInput` of an Athena view. Athena refuses one whose columns differ from its query's.
pub(super) fn view_input(name: &TableName, schema: &Schema, trino_sql: &str) -> Value {
    let fields = schema.as_struct().fields();
    let column = |field: &NestedFieldRef| json!({"name": field.name.to_lowercase(), "type": trino_type(&field.field_type)});
    let definition = json!({
        "originalSql": trino_sql,
        "catalog": "awsdatacatalog",
        "schema": name.namespace,
        "columns": fields.iter().map(column).collect::<Vec<_>>(),
        "runAsInvoker": true,
        "path": [],
    });
    let encoded = base64_simd::STANDARD.encode_to_string(definition.to_string());
    json!({
        "Name": name.name,
        "TableType": "VIRTUAL_VIEW",
        "Parameters": {"presto_view": "true", "comment": "Presto View"},
        "ViewOriginalText": format!("/* Presto View: {encoded} */"),
        "ViewExpandedText": "/* Presto View */",
        "PartitionKeys": [],
        "StorageDescriptor": {"Columns": fields.iter().map(hive_column).collect::<Vec<_>>(), "SerdeInfo": {}},
    })
}

fn hive_column(field: &NestedFieldRef) -> Value {
    json!({"Name": field.name.to_lowercase(), "Type": hive_type(&field.field_type)})
}

fn hive_type(of: &Type) -> String {
    use PrimitiveType::*;
    match of {
        Type::Struct(inner) => {
            let fields = inner
                .fields()
                .iter()
                .map(|field| format!("{}:{}", field.name, hive_type(&field.field_type)));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => {
            format!(
                "map<{},{}>",
                hive_type(&map.key_field.field_type),
                hive_type(&map.value_field.field_type)
            )
        }
        Type::Primitive(Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(Long) => "bigint".into(),
        Type::Primitive(Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => {
            "timestamp".into()
        }
        Type::Primitive(Fixed(_) | Binary) => "binary".into(),
        Type::Primitive(same @ (Boolean | Int | Float | Double | Date)) => same.to_string(),
        _ => "string".into(),
    }
}

fn trino_type(of: &Type) -> String {
    use PrimitiveType::*;
    match of {
        Type::Struct(inner) => {
            let field = |field: &NestedFieldRef| {
                format!("\"{}\" {}", field.name.replace('"', "\"\""), trino_type(&field.field_type))
            };
            format!("row({})", inner.fields().iter().map(field).collect::<Vec<_>>().join(","))
        }
        Type::List(list) => format!("array({})", trino_type(&list.element_field.field_type)),
        Type::Map(map) => {
            format!(
                "map({},{})",
                trino_type(&map.key_field.field_type),
                trino_type(&map.value_field.field_type)
            )
        }
        Type::Primitive(Int) => "integer".into(),
        Type::Primitive(Float) => "real".into(),
        Type::Primitive(Time) => "time(6)".into(),
        Type::Primitive(Timestamp | TimestampNs) => "timestamp(6)".into(),
        Type::Primitive(Timestamptz | TimestamptzNs) => "timestamp(6) with time zone".into(),
        Type::Primitive(Uuid) => "uuid".into(),
        Type::Primitive(Fixed(_) | Binary) => "varbinary".into(),
        Type::Primitive(Boolean | Long | Double | Date | Decimal { .. }) => hive_type(of),
        _ => "varchar".into(),
    }
}

#[cfg(test)]
mod tests {
    use frazil_base::Env;
    use iceberg::spec::{SortOrder, UnboundPartitionSpec};

    use super::*;
    use crate::catalog::{NewTable, metadata};

    fn schema() -> Schema {
        let field = |id: i32, name: &str, of: Value| json!({"id": id, "name": name, "required": false, "type": of});
        let times = json!({"type": "list", "element-id": 4, "element": "timestamptz", "element-required": false});
        let nested = json!({"type": "struct", "fields": [field(3, "at", times)]});
        let fields = [field(1, "Total", "decimal(12, 2)".into()), field(2, "seen", nested)];
        serde_json::from_value(json!({"type": "struct", "schema-id": 0, "fields": fields})).unwrap()
    }

    #[test]
    fn a_swap_lists_the_current_columns_and_keeps_what_others_set() {
        let table = NewTable {
            schema: schema(),
            partition_spec: UnboundPartitionSpec::default(),
            sort_order: SortOrder::unsorted_order(),
            properties: [].into(),
        };
        let metadata = metadata::first_version(table, "s3://b/t".into(), &Env::system()).unwrap();
        let existing = json!({
            "Description": "ours",
            "Parameters": {"metadata_location": "old", "team": "data"},
            "StorageDescriptor": {"Columns": [{"Name": "total", "Comment": "in euros"}]},
        });
        let input = table_input(
            &TableName::new("n", "t"),
            Pointer { location: "new", metadata: &metadata },
            &existing,
        );
        let parameters = json!({
            "metadata_location": "new", "previous_metadata_location": "old", "table_type": "ICEBERG", "team": "data",
        });
        assert_eq!((&input["Parameters"], &input["Description"]), (&parameters, &json!("ours")));
        let columns = &input["StorageDescriptor"]["Columns"];
        assert_eq!(columns[0]["Comment"], "in euros");
        assert_eq!(columns[1]["Type"], "struct<at:array<timestamp>>");
    }

    #[test]
    fn a_view_carries_its_query_and_trino_types() {
        let input = view_input(&TableName::new("n", "v"), &schema(), "SELECT 1");
        let encoded = input["ViewOriginalText"].as_str().unwrap().split(' ').nth(3).unwrap();
        let view: Value =
            serde_json::from_slice(&base64_simd::STANDARD.decode_to_vec(encoded).unwrap()).unwrap();
        assert_eq!(view["originalSql"], "SELECT 1");
        let columns = json!([
            {"name": "total", "type": "decimal(12,2)"},
            {"name": "seen", "type": "row(\"at\" array(timestamp(6) with time zone))"},
        ]);
        assert_eq!(view["columns"], columns);
    }
}
