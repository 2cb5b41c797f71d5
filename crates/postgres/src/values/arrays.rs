//! The text of an array.

use crate::rows::{Cell, TextRows};

/// Adds the elements to `out`. `None` for several dimensions, or bounds that do not begin at 1.
pub(super) fn split(text: &[u8], delimiter: u8, out: &mut TextRows) -> Option<()> {
    let mut rest = text.strip_prefix(b"{")?.strip_suffix(b"}")?;
    let mut unescaped = Vec::new();
    while let Some(&first) = rest.first() {
        match first {
            b'{' => return None,
            b'"' => {
                unescaped.clear();
                rest = &rest[1..];
                loop {
                    unescaped.extend(rest.split_off(..memchr::memchr2(b'"', b'\\', rest)?)?);
                    match rest.split_off_first()? {
                        b'"' => break,
                        _ => unescaped.push(*rest.split_off_first()?),
                    }
                }
                out.push(Cell::Text(&unescaped));
            }
            _ => match rest.split_off(..memchr::memchr(delimiter, rest).unwrap_or(rest.len()))? {
                b"NULL" => out.push(Cell::Null),
                element => out.push(Cell::Text(element)),
            },
        }
        if rest.split_off_first().is_some_and(|next| *next != delimiter) {
            return None;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elements(text: &str) -> Option<Vec<Option<String>>> {
        let mut out = TextRows::new(1);
        split(text.as_bytes(), b',', &mut out)?;
        Some((0..out.len()).map(|row| out.cell(row, 0).to_text()).collect())
    }

    #[test]
    fn quotes_tell_text_from_null() {
        let expected = [Some("a"), None, Some("NULL"), Some(""), Some(r#"{,"\"#)];
        let expected = expected.map(|element| element.map(String::from));
        assert_eq!(elements(r#"{a,NULL,"NULL","","{,\"\\"}"#).unwrap(), expected);
        assert_eq!(elements("{}").unwrap(), []);
    }

    #[test]
    fn other_shapes_are_no_list() {
        assert_eq!([elements("{{1},{2}}"), elements("[0:1]={1,2}")], [None, None]);
    }
}
