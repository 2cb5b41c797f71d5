//! Where the value under one spelling of a name goes.

pub(super) const START: usize = 0;
pub(super) const OVERFLOW: usize = 1;

#[derive(Clone, Copy)]
pub(super) enum Routing {
    Column(usize),
    /// A column whose field has another letter case. The exact spelling wins over it.
    Loose(usize),
    /// No column, and worth a report.
    Unknown,
    /// No column, on purpose.
    Hidden,
}

pub(super) struct Route {
    /// As written, escapes included.
    pub name: Box<[u8]>,
    head: Head,
    pub routing: Routing,
    /// The route that came next the last time.
    pub next: usize,
}

impl Route {
    pub fn new(name: &[u8], routing: Routing) -> Self {
        Self { name: name.into(), head: Head::of(name), routing, next: START }
    }

    #[inline]
    pub fn starts(&self, text: &[u8]) -> bool {
        match text.first_chunk() {
            Some(first) if self.name.len() <= first.len() => {
                u128::from_le_bytes(*first) & self.head.mask == self.head.bytes
            }
            _ => text.starts_with(&self.name),
        }
    }
}

/// The first bytes of a name, in a form that is compared without a call.
#[derive(Clone, Copy)]
struct Head {
    bytes: u128,
    mask: u128,
}

impl Head {
    fn of(name: &[u8]) -> Self {
        let pack = |byte_at: &dyn Fn(&u8) -> u8| {
            u128::from_le_bytes(std::array::from_fn(|at| name.get(at).map_or(0, byte_at)))
        };
        Self { bytes: pack(&|byte| *byte), mask: pack(&|_| 0xff) }
    }
}
