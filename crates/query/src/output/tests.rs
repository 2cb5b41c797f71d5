use frazil_base::Env;

use super::*;
use crate::{base_context, parse_query};

async fn printed(format: Format, sql: &str) -> String {
    let context = base_context(&Env::system());
    let frame = parse_query(sql).unwrap().plan(&context, Vec::new()).await.unwrap();
    let schema = frame.schema().inner().clone();
    render(format, &schema, &frame.collect().await.unwrap()).unwrap()
}

#[tokio::test]
async fn jsonl_keeps_every_value_exactly() {
    let sql = "SELECT NULL a, CAST('12345678901234567890.10' AS DECIMAL(38,2)) b, \
        TIMESTAMPTZ '2026-01-02 03:04:05.000006' c, DATE '2026-01-02' d, CAST('NaN' AS DOUBLE) e, \
        UUID '123e4567-e89b-12d3-a456-426614174000' f, MAP {1: [true, NULL]} g, {'x': 'NaN\"'} h, \
        9007199254740993 i, CAST('-inf' AS FLOAT) j";
    assert_eq!(
        printed(Format::Jsonl, sql).await.trim_end(),
        concat!(
            r#"{"a":null,"b":12345678901234567890.10,"c":"2026-01-02T03:04:05.000006Z","#,
            r#""d":"2026-01-02","e":"NaN","f":"123e4567-e89b-12d3-a456-426614174000","#,
            r#""g":{"1":[true,null]},"h":{"x":"NaN\""},"i":9007199254740993,"j":"-Infinity"}"#
        )
    );
}

#[tokio::test]
async fn no_format_passes_control_characters_to_a_terminal() {
    let hostile = "\u{1b}[2J\u{9b}\r\u{7}\u{202e}";
    let sql = format!("SELECT '{hostile}' AS \"{hostile}\", ['{hostile}'] AS nested");
    for format in [Format::Table, Format::Jsonl, Format::Csv] {
        let text = printed(format, &sql).await;
        assert!(!text.replace('\n', "").contains(text::is_unsafe), "{text:?}");
    }
    let row: serde_json::Value = serde_json::from_str(&printed(Format::Jsonl, &sql).await).unwrap();
    assert_eq!(row[hostile], hostile);
}

#[tokio::test]
async fn csv_tells_null_from_empty_and_defuses_formulas() {
    let sql = "SELECT NULL a, '' b, 'x,\"y\"\nz' c, '=1+1' d, -5 e, '-5.5' f, ' @sum' g";
    let expected = "a,b,c,d,e,f,g\n,\"\",\"x,\"\"y\"\"\nz\",'=1+1,-5,-5.5,' @sum\n";
    assert_eq!(printed(Format::Csv, sql).await, expected);
}

#[tokio::test]
async fn an_empty_result_keeps_its_header() {
    let sql = "SELECT 1 AS one WHERE false";
    assert_eq!(printed(Format::Csv, sql).await, "one\n");
    assert_eq!(printed(Format::Jsonl, sql).await, "");
    assert!(printed(Format::Table, sql).await.contains("| one |"));
}

#[tokio::test]
async fn columns_of_one_name_stay_apart() {
    let sql = "SELECT a.id, b.id FROM (SELECT 1 id) a, (SELECT 2 id) b";
    assert_eq!(printed(Format::Jsonl, sql).await, "{\"id\":1,\"id_2\":2}\n");
}

#[test]
fn bytes_can_be_base64_while_a_uuid_stays_a_uuid() {
    let fixed = |bytes: &[u8]| {
        Arc::new(arrow::array::FixedSizeBinaryArray::try_from_iter([bytes].into_iter()).unwrap())
    };
    let bytes = Arc::new(arrow::array::BinaryArray::from_vec(vec![b"\xfb\xff"]));
    let columns: [(_, ArrayRef); 3] = [("a", bytes), ("b", fixed(b"abc")), ("c", fixed(&[0; 16]))];
    let mut text = String::new();
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    JsonRows::with_base64(&batch).unwrap().write_object(0, &mut text);
    assert_eq!(text, r#"{"a":"+/8=","b":"YWJj","c":"00000000-0000-0000-0000-000000000000"}"#);
}
