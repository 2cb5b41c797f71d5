//! What one history is made of. Each has only some of the features, which keeps it short and
//! makes those that it has meet often.

use std::collections::BTreeMap;

use anyhow::anyhow;
use frazil_definitions::{Definitions, Reset, Start, TableRef, TableSettings};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::settings::SNAPSHOTS_MAX_COUNT;

use crate::cloud::{CatalogStyle, TOPIC, Weather};
use crate::dice::Dice;
use crate::entry::Envelope;

pub const NAMESPACE: &str = "n";
pub const PIPELINE: &str = "p";
/// Copies the sink to another table.
pub const CHAIN: &str = "chain";
pub const HOUR_MS: i64 = 3_600_000;
/// The product's default.
pub const GRACE_MS: i64 = 2 * HOUR_MS;
pub const RETENTION_MS: i64 = 3 * HOUR_MS;
pub const MAX_SKEW_MS: i64 = 600_000;

/// Trouble that needs an operator's remedy. The remedies do not combine: a topic that is gone
/// cannot supply what a rollback took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upset {
    #[default]
    None,
    Rollbacks,
    RecreatedTopic,
}

/// How records reach the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intake {
    Pushed,
    Pulled,
    /// Pushes and pulls race.
    Mixed,
    /// A local file that grows.
    File,
    /// A folder on S3 that gains files.
    Backfill,
}

impl Intake {
    pub fn has_topic(self) -> bool {
        !matches!(self, Self::File | Self::Backfill)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub intake: Intake,
    /// Debezium changes into a keyed table, or else events into an append table.
    pub is_keyed: bool,
    pub has_toast: bool,
    pub has_truncates: bool,
    pub has_spread_merges: bool,
    pub has_chain: bool,
    pub has_view: bool,
    pub has_consumers: bool,
    pub has_other_engine: bool,
    pub has_new_fields: bool,
    pub has_retention: bool,
    pub has_short_history: bool,
    pub has_skew: bool,
    pub upset: Upset,
    pub catalog: CatalogStyle,
    pub weather: Weather,
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        use Intake::*;
        let intake = dice.pick(&[Pushed, Pushed, Pulled, Pulled, Mixed, Mixed, File, Backfill]);
        let upsets = [Upset::None, Upset::Rollbacks, Upset::RecreatedTopic];
        let upset = dice.pick(&upsets[..2 + usize::from(intake.has_topic())]);
        let is_keyed = intake.has_topic() && !dice.one_in(3);
        let has_chain = !is_keyed && dice.one_in(3);
        Self {
            intake,
            is_keyed,
            has_toast: is_keyed && dice.one_in(2),
            has_truncates: is_keyed && dice.one_in(2),
            has_spread_merges: is_keyed && dice.one_in(2),
            has_chain,
            has_view: dice.one_in(2),
            has_consumers: dice.one_in(2),
            has_other_engine: dice.one_in(2),
            has_new_fields: dice.one_in(3),
            has_retention: upset != Upset::Rollbacks && !has_chain && dice.one_in(2),
            has_short_history: dice.one_in(2),
            // Changes that are read twice get the same versions only from sane clocks.
            has_skew: dice.one_in(2) && !(is_keyed && upset == Upset::Rollbacks),
            upset,
            catalog: dice.pick(&[CatalogStyle::Pointer, CatalogStyle::Rest]),
            weather: Weather::draw(dice),
        }
    }

    /// Whether keys move when a partition is added. Their order then needs sane clocks, and a
    /// changelog that outlasts the lag of the old partition. An unchanged value needs the change
    /// before it to have arrived.
    pub fn moves_keys(&self) -> bool {
        !self.has_skew && !self.has_retention && !self.has_toast
    }

    /// After a rollback only a broker can vouch for a gap in the offsets, and a push asks none.
    pub fn has_gaps(&self) -> bool {
        self.intake == Intake::Pulled || (self.intake.has_topic() && self.upset != Upset::Rollbacks)
    }

    pub fn envelope(&self) -> Envelope {
        match (self.is_keyed, self.has_truncates) {
            (false, _) => Envelope::None,
            (true, false) => Envelope::Debezium,
            (true, true) => Envelope::DebeziumWithLsn,
        }
    }

    /// The table that ingest appends to.
    pub fn log(&self) -> TableName {
        sink().with_suffix(if self.is_keyed { CHANGELOG_SUFFIX } else { "" })
    }

    /// A weight of 0 fails the query until it is mended, and one of -1 is filtered out.
    pub fn definitions(&self, resets: u32, is_mended: bool) -> anyhow::Result<Definitions> {
        let (key, format, filter) = match (self.is_keyed, is_mended) {
            (true, _) => (", PRIMARY KEY (id)", "debezium_json", ""),
            (false, false) => ("", "json", "WHERE 1 / weight > 0"),
            (false, true) => ("", "json", "WHERE weight >= 0"),
        };
        let mut script = format!(
            "CREATE TABLE src (id BIGINT, serial BIGINT, weight BIGINT, large TEXT{key})
             WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = '{TOPIC}',
                   format = '{format}', schema_evolution = 'add');
             CREATE STREAMING PIPELINE {PIPELINE} AS INSERT INTO {sink} SELECT * FROM src {filter};
             CREATE MATERIALIZED VIEW {view} AS
             SELECT id % 3 AS bucket, count(*) AS members, sum(serial) AS total
             FROM {sink} GROUP BY id % 3;",
            sink = sink(),
            view = view().name,
        );
        if self.has_chain {
            script += &format!(
                "CREATE TABLE landed WITH (connector = 'iceberg',
                   type = 'source', namespace = '{NAMESPACE}', table = '{}');
                 CREATE STREAMING PIPELINE {CHAIN} AS INSERT INTO {}
                 SELECT id, serial FROM landed;",
                sink().name,
                chained(),
            );
        }
        let mut definitions = Definitions::from_script(&script).map_err(|it| anyhow!("{it}"))?;
        let reset = Reset { generation: resets, start: Start::Earliest, at_ms: 0 };
        if let Some(pipeline) = definitions.pipelines.get_mut(PIPELINE).filter(|_| resets > 0) {
            pipeline.reset = Some(reset);
        }
        Ok(definitions)
    }

    /// Settings that bring retention and expiry within a history's few days.
    pub fn properties(&self) -> BTreeMap<String, Option<String>> {
        let settings = [
            (self.has_retention, TableSettings::RETENTION, RETENTION_MS),
            (self.has_retention, TableSettings::CHANGELOG_RETENTION, RETENTION_MS),
            (self.has_short_history, TableSettings::SNAPSHOT_RETENTION, HOUR_MS),
            (self.has_short_history, SNAPSHOTS_MAX_COUNT, 2),
        ];
        let chosen = settings.into_iter().filter(|(is_chosen, ..)| *is_chosen);
        chosen.map(|(_, name, value)| (name.to_owned(), Some(value.to_string()))).collect()
    }
}

pub fn sink() -> TableName {
    TableName::new(NAMESPACE, "sink")
}

/// Its name sorts after the sink's, so the audit meets it second.
pub fn chained() -> TableName {
    TableName::new(NAMESPACE, "tail")
}

pub fn view() -> TableRef {
    TableRef { catalog: None, name: TableName::new(NAMESPACE, "totals") }
}
