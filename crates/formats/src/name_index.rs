//! Finds a name among many. A row may have 10,000, so nothing searches them once for each.

use foldhash::HashMap;

/// The positions of names in a list.
#[derive(Debug, Default)]
pub(crate) struct NameIndex {
    exact: HashMap<String, usize>,
    folded: HashMap<String, Vec<usize>>,
}

impl NameIndex {
    pub fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut index = Self::default();
        names.into_iter().enumerate().for_each(|(at, name)| index.insert(name.as_ref(), at));
        index
    }

    pub fn insert(&mut self, name: &str, position: usize) {
        self.exact.entry(name.to_owned()).or_insert(position);
        self.folded.entry(folded(name)).or_default().push(position);
    }

    pub fn exact(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied()
    }

    /// In any letter case.
    pub fn loose(&self, name: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.folded.get(&folded(name)).into_iter().flatten().copied()
    }

    /// The exact spelling wins.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact(name).or_else(|| self.loose(name).next())
    }
}

/// Lower case, with one form of the Greek sigma wherever it stands.
pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase().replace('ς', "σ")
}
