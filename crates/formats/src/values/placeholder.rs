//! What Debezium sends for a large PostgreSQL value that an update left unchanged.

use crate::json::quoted;

const DEFAULT: &[u8] = b"__debezium_unavailable_value";
/// The name-based UUID of the default, which stands in arrays of UUIDs.
const DEFAULT_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The placeholder's JSON text for every type of column.
pub(crate) struct Placeholder {
    strings: Vec<Vec<u8>>,
    /// Without white space, which writers place as they like.
    containers: Vec<Vec<u8>>,
}

impl Placeholder {
    pub fn new(custom: Option<&[u8]>) -> Self {
        let bytes = custom.unwrap_or(DEFAULT);
        let text = quoted(&String::from_utf8_lossy(bytes));
        let hstore = [b"{", &text[..], b":", &text[..], b"}"].concat();
        let strings = vec![
            text,
            quoted(&base64_simd::STANDARD.encode_to_string(bytes)),
            quoted(&base64_simd::URL_SAFE.encode_to_string(bytes)),
            quoted(&hex::encode(bytes)),
            quoted(&String::from_utf8_lossy(&hstore)),
        ];
        let numbers: Vec<String> = bytes.iter().map(|byte| (*byte as i8).to_string()).collect();
        let in_array = |element: &[u8]| [b"[", element, b"]"].concat();
        let mut containers: Vec<Vec<u8>> = strings.iter().map(|form| in_array(form)).collect();
        containers.extend([in_array(numbers.join(",").as_bytes()), hstore]);
        containers.extend((bytes == DEFAULT).then(|| in_array(&quoted(DEFAULT_UUID))));
        containers.iter_mut().for_each(|form| form.retain(|byte| !byte.is_ascii_whitespace()));
        Self { strings, containers }
    }

    /// Whether the JSON value at the start of `json` is the placeholder.
    #[inline]
    pub fn starts(&self, json: &[u8]) -> bool {
        match json {
            [b'"', first, ..] => {
                self.strings.iter().any(|form| form.get(1) == Some(first) && json.starts_with(form))
            }
            [b'[' | b'{', ..] => self.containers.iter().any(|form| {
                json.iter().filter(|byte| !byte.is_ascii_whitespace()).take(form.len()).eq(form)
            }),
            _ => false,
        }
    }
}
