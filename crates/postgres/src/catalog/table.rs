//! One table of the catalog.

use std::collections::{BTreeMap, BTreeSet};

use super::entries::{AttributeEntry, Generation, Publication, TableEntry, TypeEntry};
use crate::pgoutput::Oid;
use crate::settings::QualifiedName;
use crate::values::Kind;

#[derive(Debug)]
pub(crate) struct Table {
    pub oid: Oid,
    pub name: QualifiedName,
    pub is_partitioned: bool,
    /// Changes whenever the stream may have left changes out.
    pub publishing: u32,
    /// Changes when it is rewritten or truncated.
    pub file: Oid,
    /// An estimate.
    pub rows: u64,
    pub leaves: Vec<Leaf>,
    /// Without the dropped ones.
    pub attributes: Vec<Attribute>,
    /// The highest number that a column ever had.
    pub last_number: i16,
    /// Indexes into `attributes`.
    pub key: Vec<usize>,
    /// Where the operators of the key's types are.
    pub search_path: String,
}

#[derive(Debug)]
pub(crate) struct Leaf {
    pub oid: Oid,
    /// Changes when it may have lost rows unseen.
    pub version: u32,
    pub was_rewritten: bool,
}

#[derive(Debug)]
pub(crate) struct Attribute {
    pub number: i16,
    pub name: String,
    pub kind: Kind,
    pub type_oid: Oid,
    pub modifier: i32,
    /// Changes with every ALTER of it.
    pub version: u32,
    /// Changes with what decides its values' text, apart from its type and the labels.
    pub definition: u32,
    /// Of the enums in its type, oldest first.
    pub labels: Vec<String>,
    /// What it holds in the rows that are older than it.
    pub missing: Option<String>,
    /// For a generated column that the stream leaves out.
    pub computed: Option<Generation>,
}

pub(super) struct Types {
    pub entries: BTreeMap<Oid, TypeEntry>,
    pub money_scale: u8,
}

impl Types {
    fn kind(&self, oid: Oid, modifier: i32) -> Kind {
        match self.entries.get(&oid) {
            Some(&TypeEntry { base: Some(base), modifier, .. }) => self.kind(base, modifier),
            Some(&TypeEntry { element: Some(element), .. }) => {
                let delimiter = self.entries.get(&element).map_or(b',', |it| it.delimiter);
                match self.kind(element, modifier) {
                    Kind::List(..) => Kind::List(Kind::Text.into(), delimiter),
                    kind => Kind::List(kind.into(), delimiter),
                }
            }
            _ => Kind::of(oid, modifier, self.money_scale),
        }
    }

    /// A type and all that it is made of.
    fn closure(&self, oid: Oid) -> Vec<&TypeEntry> {
        let (mut seen, mut open, mut all) = (BTreeSet::new(), vec![oid], Vec::new());
        while let Some(oid) = open.pop() {
            if let Some(entry) = self.entries.get(&oid).filter(|_| seen.insert(oid)) {
                open.extend(&entry.parts);
                all.push(entry);
            }
        }
        all
    }

    fn attribute(&self, entry: &AttributeEntry, streams_stored: bool) -> Attribute {
        let types = self.closure(entry.type_oid);
        let mut labels: Vec<_> = types.iter().flat_map(|it| &it.labels).collect();
        labels.sort();
        let computed = entry.generation.clone().filter(|it| !(it.is_stored && streams_stored));
        let composites = Vec::from_iter(types.iter().map(|it| &it.parts).filter(|it| it.len() > 2));
        let generation = entry.generation.as_ref().map(|it| it.version);
        Attribute {
            number: entry.number,
            name: entry.name.clone(),
            kind: self.kind(entry.type_oid, entry.modifier),
            type_oid: entry.type_oid,
            modifier: entry.modifier,
            version: entry.version,
            definition: checksum(&(composites, generation, computed.is_some())),
            labels: labels.into_iter().map(|(_, label)| label.clone()).collect(),
            missing: entry.missing.clone(),
            computed,
        }
    }
}

impl Table {
    pub(super) fn new(
        entry: &TableEntry,
        key: &[String],
        types: &Types,
        publication: Option<&Publication>,
    ) -> Self {
        let streams_stored = publication.is_some_and(|it| it.has_generated);
        let live = entry.attributes.iter().filter(|it| !it.is_dropped);
        let attributes: Vec<_> = live.map(|it| types.attribute(it, streams_stored)).collect();
        let index_of = |name: &String| attributes.iter().position(|it| it.name == *name);
        let key: Vec<_> = key.iter().filter_map(index_of).collect();
        let key_types = key.iter().flat_map(|index| types.closure(attributes[*index].type_oid));
        let schemas = BTreeSet::from_iter(key_types.map(|it| it.schema.as_str()));
        let membership = entry.membership.as_ref().map(|it| it.oid);
        let leaves = entry.leaves.iter().map(|leaf| Leaf {
            oid: leaf.oid,
            version: checksum(&(leaf.file, &leaf.attached)),
            was_rewritten: leaf.file != leaf.oid,
        });
        Self {
            oid: entry.oid,
            name: entry.name.clone(),
            is_partitioned: entry.is_partitioned,
            publishing: checksum(&(entry.oid, membership, publication.map(|it| &it.version))),
            file: entry.file,
            rows: entry.rows,
            leaves: leaves.collect(),
            last_number: entry.attributes.last().map_or(0, |it| it.number),
            search_path: Vec::from_iter(["pg_catalog"].into_iter().chain(schemas)).join(", "),
            attributes,
            key,
        }
    }

    /// For a FROM. Tables that inherit from it are tables of their own.
    pub fn source_sql(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.name.sql())
    }
}

impl Attribute {
    /// Of its oldest labels. Adding a label changes no value, and renaming one does.
    pub fn labels_checksum(&self, count: usize) -> Option<u32> {
        self.labels.get(..count).map(|labels| checksum(&labels))
    }
}

fn checksum(value: &impl serde::Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).unwrap_or_default())
}
