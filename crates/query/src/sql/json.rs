//! Values inside JSON text. They are cut from the text, so that a number keeps all its digits.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType::Utf8;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;
use serde_json::value::RawValue;

use super::kernels::function;

pub(super) fn all() -> [Arc<ScalarUDF>; 6] {
    let scalar = |json: &str| is_scalar(json).then(|| as_text(json))?;
    [
        finder("json_value", steps, scalar),
        finder("get_json_object", steps, as_text),
        finder("json_query", steps, |json| (!is_scalar(json)).then(|| json.to_owned())),
        finder("json_extract", steps, |json| Some(json.to_owned())),
        finder("json_member", step_or_path, |json| Some(json.to_owned())),
        finder("json_member_text", step_or_path, as_text),
    ]
}

fn is_scalar(json: &str) -> bool {
    !json.starts_with(['{', '['])
}

/// A string loses its quotes, and `null` is NULL.
fn as_text(json: &str) -> Option<String> {
    serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned()))
}

/// `name(text, '$.items[0].name')`: what `gives` makes of the value there, or NULL if there is none.
fn finder(
    name: &str,
    steps_of: fn(&str) -> Result<Vec<&str>>,
    gives: fn(&str) -> Option<String>,
) -> Arc<ScalarUDF> {
    function(name, [Utf8, Utf8], Utf8, move |[texts, paths]| {
        let pairs = texts.as_string::<i32>().iter().zip(paths.as_string::<i32>());
        let values = pairs.map(|pair| -> Result<Option<String>> {
            let (Some(json), Some(path)) = pair else { return Ok(None) };
            Ok(value_at(json, &steps_of(path)?).and_then(gives))
        });
        Ok(Arc::new(values.collect::<Result<StringArray>>()?))
    })
}

/// What follows `->`. A key may begin with a dollar, as MongoDB's do.
fn step_or_path(text: &str) -> Result<Vec<&str>> {
    if text.starts_with("$.") || text.starts_with("$[") { steps(text) } else { Ok(vec![text]) }
}

fn steps(path: &str) -> Result<Vec<&str>> {
    let rest = path.trim_start_matches("lax ").trim_start_matches("strict ").strip_prefix('$');
    // Between quotes, a dot or a bracket is part of a name.
    let parts = || rest.unwrap_or("").split(['"', '\'']).zip([false, true].into_iter().cycle());
    let finds_many = |part: &str| part.contains(['*', '?', ',', '(']) || part.contains("..");
    if rest.is_none() || parts().any(|(part, is_quoted)| !is_quoted && finds_many(part)) {
        return exec_err!("'{path}' is not a JSON path to one value, such as '$.items[0].name'");
    }
    let steps = parts()
        .flat_map(|(part, is_quoted)| part.split(move |it| !is_quoted && ".[]".contains(it)));
    Ok(steps.filter(|step| !step.is_empty()).collect())
}

fn value_at<'a>(json: &'a str, steps: &[&str]) -> Option<&'a str> {
    let mut value = serde_json::from_str::<&RawValue>(json).ok()?;
    for step in steps {
        value = match value.get().starts_with('[') {
            true => {
                let items: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
                let index = step.parse::<isize>().ok()?;
                let start = if index < 0 { items.len() } else { 0 };
                *items.get(start.checked_add_signed(index)?)?
            }
            false => *serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get())
                .ok()?
                .get(*step)?,
        };
    }
    Some(value.get())
}
