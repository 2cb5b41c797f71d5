//! Records that carry their schema, as `{"schema": …, "payload": …}`.
//!
//! The schema is most of such a record, and the same for long stretches. So it is parsed once,
//! and afterwards passed over by comparing bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::json::Members;
use crate::schema::{WriterType, connect};

const REMEMBERED: usize = 16;

struct Known {
    /// All that precedes the payload, or the schema alone where the payload is not last.
    text: Box<[u8]>,
    is_prefix: bool,
    source: Arc<WriterType>,
}

/// Lasts from batch to batch.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Arc<Known>>>);

/// One thread's copy of the cache, for one batch.
pub(super) struct Unwrapper<'a> {
    cache: &'a Cache,
    known: VecDeque<Arc<Known>>,
}

pub(super) struct Unwrapped<'a> {
    pub payload: &'a [u8],
    pub schema: Option<Arc<WriterType>>,
}

impl<'c> Unwrapper<'c> {
    pub fn new(cache: &'c Cache) -> Self {
        Self { cache, known: cache.0.lock().clone() }
    }

    /// `None` for any other JSON, broken or not.
    #[inline]
    pub fn unwrap<'a>(&mut self, json: &'a [u8]) -> Option<Unwrapped<'a>> {
        let first_name = json.strip_prefix(b"{")?.trim_ascii_start();
        if !first_name.starts_with(b"\"schema\"") && !first_name.starts_with(b"\"payload\"") {
            return None;
        }
        self.by_prefix(json).or_else(|| self.parse(json))
    }

    /// `None` unless the record starts like one that was parsed before.
    pub fn by_prefix<'a>(&self, json: &'a [u8]) -> Option<Unwrapped<'a>> {
        self.known.iter().filter(|known| known.is_prefix).find_map(|known| {
            let payload = json.strip_prefix(&*known.text)?.strip_suffix(b"}")?.trim_ascii();
            Some(Unwrapped { payload, schema: Some(known.source.clone()) })
        })
    }

    fn parse<'a>(&mut self, json: &'a [u8]) -> Option<Unwrapped<'a>> {
        let members = Members::of(json).ok().filter(|members| members.0.len() == 2)?;
        let (schema, payload) = (members.raw("schema")?, members.raw("payload")?);
        if schema == b"null" {
            return Some(Unwrapped { payload, schema: None });
        }
        if let Some(known) = self.known.iter().find(|known| *known.text == *schema) {
            return Some(Unwrapped { payload, schema: Some(known.source.clone()) });
        }
        let source = Arc::new(connect::parse(schema)?);
        let is_last = members.0.last().is_some_and(|(name, _)| name == "payload");
        let before_brace = json.strip_suffix(b"}").filter(|_| is_last).map(<[u8]>::trim_ascii_end);
        let prefix = before_brace.and_then(|text| text.strip_suffix(payload));
        let text = prefix.unwrap_or(schema).into();
        let known = Arc::new(Known { text, is_prefix: prefix.is_some(), source: source.clone() });
        for list in [&mut self.known, &mut self.cache.0.lock()] {
            list.push_front(known.clone());
            list.truncate(REMEMBERED);
        }
        Some(Unwrapped { payload, schema: Some(source) })
    }
}
