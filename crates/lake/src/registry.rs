//! Every kind of object that Frazil stores. Paths are made from this list, and DROP, `relocate`,
//! cleanup, `status`, `doctor` and `repair` walk it, so that none of them can forget a kind.

use std::fmt::{self, Display};

/// Under the root, this folder holds everything that is not a table.
pub(crate) const INTERNAL_FOLDER: &str = "_frazil";

pub struct Spec {
    pub name: &'static str,
    /// Under `_frazil/`, or under the root if it starts with `/`. Parts in braces name the owner.
    pub path: &'static str,
    pub owner: Owner,
    pub format: Format,
    pub bound: &'static str,
    pub end: End,
    pub on_move: OnMove,
    pub on_damage: OnDamage,
}

/// An object goes with its owner at the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Lake,
    /// By its UUID. It goes when a dropped table's grace period ends.
    Table,
    /// A table's name. It goes then too, unless another table has taken it.
    Name,
    /// A pipeline, or the table of a compaction or a refresh. It goes with the DROP.
    Job,
    /// The name that pipelines keep a position under. It goes once none can take that over.
    Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An object with this number in `format`.
    Json(u32),
    /// Another program's, or one that says all by its name.
    Other(&'static str),
}

#[derive(Clone, Copy)]
pub enum End {
    When(&'static str),
    /// After it was last written.
    Hours(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnMove {
    Kept,
    /// It holds locations.
    Rewritten,
    /// It speaks of the original's files, runs or triggers.
    Deleted,
}

#[derive(Clone, Copy)]
pub enum OnDamage {
    /// With what that costs.
    SetAside(&'static str),
    /// The same, and an empty one takes its place, since its name tells something too.
    Emptied(&'static str),
    /// Others depend on its content, so the code that writes it mends it.
    Mended,
}

macro_rules! registry {
    ($($kind:ident: $name:literal, $path:literal, $owner:expr, $format:expr,
       $bound:literal, $end:expr, $on_move:expr, $on_damage:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub const fn spec(self) -> Spec {
                use {End::*, Format::*, OnDamage::*, OnMove::*, Owner::*};
                match self {
                    $(Self::$kind => Spec {
                        name: $name, path: $path, owner: $owner, format: $format,
                        bound: $bound, end: $end, on_move: $on_move, on_damage: $on_damage,
                    }),*
                }
            }
        }
    };
}

const NO_LOSS: OnDamage = OnDamage::SetAside("Nothing is lost.");
const WITH_OWNER: End = End::When("with its owner");
const UNREACHABLE: End = End::When("a grace period after the last snapshot that needs it");

registry! {
    Home: "record of the lake's home", "home.json", Lake, Json(1),
        "one", When("never"), Rewritten, NO_LOSS;
    Definitions: "version of the definitions", "definitions/*.json", Lake, Json(3),
        "one a change", When("never, so that its number stays taken"), Kept, Mended;
    DefinitionsCopy: "copy of the definitions", "definitions/*.copy", Lake, Json(3),
        "one", When("with the next change"), Kept, NO_LOSS;
    Deployment: "deployment", "deployment.json", Lake, Json(1),
        "one", When("with Terraform's module"), Deleted,
        SetAside("STOP and START switch no trigger until you run `terraform apply`.");
    Dashboard: "dashboard", "dashboards/*", Lake, Json(1),
        "50 panels each", When("when it is deleted"), Kept,
        SetAside("The dashboard is gone: save it again.");
    TableRecord: "record of a table", "tables/{namespace}/{table}/*", Name, Json(1),
        "one a catalog", When("with the DROP"), Rewritten, NO_LOSS;
    DroppedTable: "record of a dropped table", "dropped/*.json", Lake, Json(1),
        "one a dropped table", When("with that table's files, or its UNDROP"), Kept,
        SetAside("UNDROP no longer finds that table, and its files stay until you delete them.");
    DropOutcome: "outcome of a drop", "dropped/*.outcome", Lake, Other("one word"),
        "one a dropped table", When("with the record of that table"), Kept, NO_LOSS;
    CommitClaim: "commit claim", "commits/{uuid}/claim-*", Table, Json(1),
        "about 24", When("within 24 commits"), Kept, NO_LOSS;
    CommitNote: "commit note", "commits/{uuid}/note-*", Table, Json(1),
        "one a waiting writer", When("with the next commit"), Deleted, NO_LOSS;
    CommitReceipt: "commit receipt", "commits/{uuid}/landed-*", Table, Json(1),
        "16", When("within 16 commits"), Kept, NO_LOSS;
    DropMark: "mark of a dropped table", "commits/{uuid}/dropped", Table, Other("empty"),
        "one", WITH_OWNER, Kept, NO_LOSS;
    Hold: "reader's hold", "holds/{uuid}/*", Table, Json(1),
        "two a reader", When("with its reader"), Kept,
        SetAside("Its reader holds no history until its next step.");
    CleanupList: "list of unreachable files", "cleanup/{uuid}/*", Table, Json(1),
        "about three", When("with those files"), Kept,
        SetAside("Cleanup finds its files again, and waits one more grace period.");
    Shuffle: "shuffled changes of a merge", "shuffles/{uuid}/*", Table, Other("Arrow, in zstd"),
        "the changes of one round, until that ends", Hours(24), Deleted, NO_LOSS;
    DeadLetters: "file of dead letters", "dead-letters/{uuid}/*", Table, Json(1),
        "one a partition and commit with bad records",
        When("7 days after its letters were replayed or discarded"), Kept, Mended;
    Backfill: "list of loaded files", "backfills/{uuid}*", Table, Json(1),
        "100,000 files", When("7 days after the next list"), Kept, Mended;
    ReplayOrigins: "origins of replayed rows", "replays/{uuid}/*", Table, Json(1),
        "one a partition and commit of a replay", WITH_OWNER, Kept,
        SetAside("A rewind or a rebuild that must know where those rows came from is refused.");
    Erasures: "list of erased records", "erasures/{uuid}/*", Table, Json(1),
        "1,000,000 offsets and hashes", When("with a later erasure, a grace period after it was replaced"), Kept, Mended;
    Consumer: "record of a consumer", "consumers/{namespace}/{table}/*", Name, Json(1),
        "one a consumer", When("with `consumers drop`"), Kept,
        SetAside("Unless its hold tells where it was, the consumer starts anew.");
    Report: "run report", "reports/*/{job}*", Job, Json(1),
        "one, and one a topic of a pattern", WITH_OWNER, Kept,
        Emptied("`status` lacks its notes until the next run.");
    Start: "start of a pipeline", "starts/{position}/*", Position, Json(1),
        "one a start from `latest`", WITH_OWNER, Kept,
        SetAside("The next run asks the broker for the offsets of that time again.");
    SlotRecord: "record of a replication slot", "slots/{position}/*", Position, Json(1),
        "9", When("with that slot"), Kept,
        SetAside("The next run may find the slot ahead of the lake, and then names the remedy.");
    RunMark: "mark of a run", "running/*", Lake, Json(1),
        "one a running job, and two of what the last rounds found", Hours(24), Deleted, NO_LOSS;
    Reply: "reply to a task", "replies/*", Lake, Json(1),
        "one a task", Hours(1), Deleted, NO_LOSS;
    Probe: "probe of `doctor`", "doctor/*", Lake, Other("one digit"),
        "one a run", Hours(1), Kept, NO_LOSS;
    SetAside: "damaged object", "damaged/*", Lake, Other("as it was"),
        "what `repair` set aside", Hours(720), Kept, NO_LOSS;

    Catalog: "default catalog", "/catalog.db", Lake, Other("SQLite"),
        "one row a table", When("never"), Rewritten, Mended;
    Metadata: "table metadata", "/*/*/metadata/*.metadata.json", Table, Other("Iceberg"),
        "11 of up to 4 MB, with the position's list of sources",
        When("a grace period after 10 later ones"), Rewritten, Mended;
    ManifestList: "manifest list", "/*/*/metadata/snap-*.avro", Table, Other("Iceberg"),
        "one a snapshot", UNREACHABLE, Rewritten, Mended;
    Manifest: "manifest", "/*/*/metadata/*.avro", Table, Other("Iceberg"),
        "merged eight into one", UNREACHABLE, Rewritten, Mended;
    DataFile: "data file", "/*/*/data/*.parquet", Table, Other("Parquet"),
        "the table's rows and retention", UNREACHABLE, Kept, Mended;
    DeleteFile: "delete file", "/*/*/data/*-deletes.*", Table, Other("Parquet or Puffin"),
        "joined by compaction", UNREACHABLE, Rewritten, Mended;
    HelperTable: "helper table of a view", "/*/*__*/", Table, Other("Iceberg"),
        "the view's groups, or the versions since the oldest row that its temporal join has",
        When("when it is dropped with its view"), Rewritten, Mended;
    ViewMetadata: "view metadata", "/*/*/metadata/*.metadata.json", Lake, Other("Iceberg view 1"),
        "the two newest", When("with later ones, or with the view"), Rewritten, Mended;
}

impl Kind {
    /// The number that objects of this kind are written with.
    pub const fn format(self) -> u32 {
        match self.spec().format {
            Format::Json(number) => number,
            Format::Other(_) => 0,
        }
    }

    /// The kinds under `_frazil/`.
    pub fn internal() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| !kind.spec().path.starts_with('/'))
    }

    /// `rest` follows the part of the kind's path that never varies.
    pub(crate) fn uri(self, root: &str, rest: impl Display) -> String {
        let fixed = self.spec().path.split(['*', '{']).next().unwrap_or_default();
        match fixed.starts_with('/') {
            true => format!("{root}{fixed}{rest}"),
            false => format!("{root}/{INTERNAL_FOLDER}/{fixed}{rest}"),
        }
    }

    /// For the path of an object of this kind under `_frazil/`: the part that names its owner.
    pub(crate) fn owner_in(self, path: &str) -> Option<String> {
        let mut owner = Vec::new();
        let mut parts = path.split('/');
        for pattern in self.spec().path.split('/') {
            let part = parts.next()?;
            let is_match = match pattern.split_once('*') {
                _ if pattern.starts_with('{') => true,
                Some((start, end)) => part.starts_with(start) && part.ends_with(end),
                None => part == pattern,
            };
            if !is_match {
                return None;
            }
            let is_last = parts.clone().next().is_none();
            let name = part.strip_suffix(".json").filter(|_| is_last).unwrap_or(part);
            owner.extend(pattern.starts_with('{').then_some(name));
        }
        Some(owner.join("/"))
    }
}

impl Display for End {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::When(moment) => formatter.write_str(moment),
            Self::Hours(hours @ 48..) => write!(formatter, "after {} days", hours / 24),
            Self::Hours(hours) => write!(formatter, "after {hours} h"),
        }
    }
}

/// A job's name in a path. It keeps the characters of a Kafka topic's name, and escapes the others.
pub fn job_segment(name: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("~{byte:02x}"),
    };
    name.bytes().map(escape).collect()
}

/// Whether a path in a table's folder is one that an Iceberg writer makes.
pub fn is_table_file(path: &str) -> bool {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["metadata", name] => name.ends_with(".avro") || name.ends_with(".metadata.json"),
        ["data", ref partitions @ .., name] => {
            (name.ends_with(".parquet") || name.ends_with(".puffin"))
                && partitions.iter().all(|folder| folder.contains('='))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_kind_and_names_its_owner() {
        for (path, kind, owner) in [
            ("home.json", Kind::Home, ""),
            ("definitions/7.copy", Kind::DefinitionsCopy, ""),
            ("commits/u/note-1-a", Kind::CommitNote, "u"),
            ("dead-letters/u/source/0/1.json", Kind::DeadLetters, "u"),
            ("consumers/shop/orders/c@.json", Kind::Consumer, "shop/orders"),
            ("reports/compact/shop.json.json", Kind::Report, "shop.json"),
            ("reports/ingest/p/topic.json", Kind::Report, "p"),
        ] {
            let found = Kind::internal().filter_map(|kind| Some((kind, kind.owner_in(path)?)));
            assert_eq!(Vec::from_iter(found), [(kind, owner.to_owned())]);
        }
    }

    #[test]
    fn the_manual_lists_every_kind() {
        let manual = include_str!("../../../docs/recovery.md");
        for Spec { name, path, bound, end, .. } in Kind::ALL.iter().map(|kind| kind.spec()) {
            let row = format!("| {name} | `{path}` | {bound} | {end} |");
            assert!(manual.contains(&row), "{row}");
        }
    }
}
