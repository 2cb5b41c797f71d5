//! The values of MongoDB's extended JSON that plain JSON would turn into text or a float.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tagged {
    Date,
    Binary,
    Decimal,
}

impl Tagged {
    fn opening(self) -> &'static str {
        match self {
            Self::Date => r#"{"$date":""#,
            Self::Binary => r#"{"$binary":""#,
            Self::Decimal => r#"{"$numberDecimal":""#,
        }
    }

    pub fn starting(json: &[u8]) -> Option<Self> {
        let mut all = [Self::Date, Self::Binary, Self::Decimal].into_iter();
        all.find(|tag| json.starts_with(tag.opening().as_bytes()))
    }

    pub fn content(json: &str) -> Option<&str> {
        json.strip_prefix(Self::starting(json.as_bytes())?.opening())?.strip_suffix("\"}")
    }

    /// `string` is a JSON string.
    pub fn around(self, string: &[u8]) -> Option<Vec<u8>> {
        Some([self.opening().as_bytes(), string.strip_prefix(b"\"")?, b"}"].concat())
    }
}
