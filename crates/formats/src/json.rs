//! Taking JSON apart into spans of its own text, so that no number passes through a float.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use crate::fault::{Fault, Outcome};

/// `NaN` and `Infinity` are not JSON, but Python and Java write them.
pub(crate) fn parser(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

/// Passes over the value that was just peeked at, and returns its text.
pub(crate) fn span<'a>(parser: &mut Jiter<'a>, peek: Peek) -> Outcome<&'a [u8]> {
    let start = parser.current_index();
    parser.known_skip(peek)?;
    Ok(parser.slice_to_current(start))
}

pub(crate) fn is_valid(json: &[u8]) -> bool {
    let mut parser = parser(json);
    parser.next_skip().is_ok() && parser.finish().is_ok()
}

pub(crate) fn is_object(json: &[u8]) -> bool {
    json.trim_ascii_start().starts_with(b"{")
}

/// Fails with a message that says what stands where an object should.
pub(crate) fn expect_object(parser: &mut Jiter<'_>) -> Outcome {
    let found = match parser.peek()? {
        Peek::Object => return Ok(()),
        Peek::Array => "an array",
        Peek::String => "a string",
        Peek::Null => "null",
        Peek::True | Peek::False => "a boolean",
        _ => "a number",
    };
    parser.next_skip()?;
    Err(Fault::new(format_args!("expected a JSON object, found {found}")))
}

/// The members of one object, in order.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a [u8])>);

impl<'a> Members<'a> {
    pub fn of(json: &'a [u8]) -> Outcome<Self> {
        let mut parser = parser(json);
        expect_object(&mut parser)?;
        let mut members = Vec::with_capacity(16);
        let mut start = parser.current_index();
        let mut length = parser.next_object_bytes()?.map(<[u8]>::len);
        while let Some(name_length) = length {
            // The parser lends a name only briefly, so find it again in the text.
            let passed = parser.slice_to_current(start);
            let name = (passed.iter().position(|byte| *byte == b'"'))
                .and_then(|quote| passed.get(quote + 1..quote + 1 + name_length))
                .unwrap_or_default();
            let peek = parser.peek()?;
            members.push((unescape(name)?, span(&mut parser, peek)?));
            start = parser.current_index();
            length = parser.next_key_bytes()?.map(<[u8]>::len);
        }
        parser.finish()?;
        Ok(Self(members))
    }

    /// The member's text, which may be `null`.
    pub fn raw(&self, name: &str) -> Option<&'a [u8]> {
        self.0.iter().rfind(|(member, _)| member == name).map(|(_, value)| *value)
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.raw(name).filter(|value| *value != b"null")
    }

    /// As `get`, but takes another letter case if it must.
    pub fn find(&self, name: &str) -> Option<&'a [u8]> {
        let loose = || self.0.iter().find(|(member, _)| same_name(member, name)).map(|pair| pair.1);
        self.raw(name).or_else(loose).filter(|value| *value != b"null")
    }

    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.get(name)?)
    }

    /// The object again, with each member's name and value as `change` gives them, if it does.
    pub fn rewritten<'m>(
        &'m self,
        mut change: impl FnMut(&'m str, &'a [u8]) -> Outcome<Option<(&'m str, Cow<'a, [u8]>)>>,
    ) -> Outcome<Vec<u8>> {
        let mut kept = Vec::with_capacity(self.0.len());
        for (name, value) in &self.0 {
            kept.extend(change(name, value)?);
        }
        Ok(Writer::object_of(kept.iter().map(|(name, value)| (*name, &**value))))
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }
}

pub(crate) fn elements(json: &[u8]) -> Outcome<Vec<&[u8]>> {
    let mut parser = parser(json);
    let mut elements = Vec::new();
    let mut next = parser.next_array()?;
    while let Some(peek) = next {
        elements.push(span(&mut parser, peek)?);
        next = parser.array_step()?;
    }
    parser.finish()?;
    Ok(elements)
}

/// An array again, with each element as `change` gives it.
pub(crate) fn map_elements<'a>(
    json: &'a [u8],
    change: impl FnMut(&'a [u8]) -> Outcome<Cow<'a, [u8]>>,
) -> Outcome<Vec<u8>> {
    let changed = elements(json)?.into_iter().map(change).collect::<Outcome<Vec<_>>>()?;
    Ok([b"[", &changed.join(&b',')[..], b"]"].concat())
}

pub(crate) fn quoted(text: &str) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.value(text);
    writer.0
}

/// A string's content, or any other value as it is written.
pub(crate) fn text(json: &[u8]) -> Option<Cow<'_, str>> {
    match json {
        [b'"', content @ .., b'"'] => unescape(content).ok(),
        _ => str::from_utf8(json).ok().map(Cow::Borrowed),
    }
}

/// Decodes what stands between a string's quotes.
pub(crate) fn unescape(content: &[u8]) -> Outcome<Cow<'_, str>> {
    if !content.contains(&b'\\') {
        return utf8(content).map(Cow::Borrowed);
    }
    let quoted = [b"\"", content, b"\""].concat();
    Ok(Cow::Owned(Jiter::new(&quoted).next_str()?.to_owned()))
}

/// JavaScript escapes half of a character that it cut in two. UTF-8 can only hold U+FFFD for it.
#[inline]
pub(crate) fn without_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut next) = (Cow::Borrowed(json), 0);
    for at in memchr::memchr_iter(b'\\', json) {
        match unit_at(at) {
            _ if at < next => {}
            Some(0xd800..0xdc00) if matches!(unit_at(at + 6), Some(0xdc00..0xe000)) => {
                next = at + 12
            }
            Some(0xd800..0xe000) => mended.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => next = at + 2,
        }
    }
    mended
}

pub(crate) fn utf8(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|_| Fault::new("the text is not UTF-8"))
}

pub(crate) fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// For fields that stored JSON leaves out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An object with one member that holds `bytes`, as base64 or as the text that they are.
pub(crate) fn wrap_raw(field: &str, bytes: &[u8], is_binary: bool) -> Outcome<Vec<u8>> {
    let mut value = Writer::default();
    if is_binary {
        value.base64(bytes)
    } else {
        value.value(utf8(bytes)?)
    }
    Ok(Writer::object_of([(field, &value.0[..])]))
}

/// Builds JSON text. Commas place themselves.
#[derive(Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn object_of<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
        let mut writer = Self::default();
        writer.raw(b"{");
        for (name, value) in members {
            writer.name(name);
            writer.raw(value);
        }
        writer.close(b'}');
        writer.0
    }

    /// A whole value, or an opening bracket.
    pub fn raw(&mut self, json: &[u8]) {
        if !matches!(self.0.last(), None | Some(b'{' | b'[' | b':')) {
            self.0.push(b',');
        }
        self.0.extend_from_slice(json);
    }

    pub fn close(&mut self, bracket: u8) {
        self.0.push(bracket);
    }

    pub fn name(&mut self, name: &str) {
        self.value(name);
        self.0.push(b':');
    }

    /// A string, integer or boolean.
    pub fn value(&mut self, value: impl serde::Serialize) {
        self.raw(b"");
        // Writing these to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, &value);
    }

    pub fn float(&mut self, value: impl Into<f64> + serde::Serialize + Copy) {
        match value.into() {
            f64::INFINITY => self.raw(b"Infinity"),
            f64::NEG_INFINITY => self.raw(b"-Infinity"),
            wide if wide.is_nan() => self.raw(b"NaN"),
            _ => self.value(value),
        }
    }

    pub fn base64(&mut self, bytes: &[u8]) {
        self.raw(b"\"");
        base64_simd::STANDARD.encode_append(bytes, &mut self.0);
        self.0.push(b'"');
    }
}
