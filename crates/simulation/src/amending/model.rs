//! The records of an amending history, and the rows that they must end as.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use frazil_base::Offset;
use frazil_definitions::Definitions;
use frazil_formats::Record;
use serde_json::json;

use crate::cloud::{Cloud, TOPIC};
use crate::dice::Dice;
use crate::plan::{PIPELINE, sink, view};

const PEOPLE: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Append,
    Changes,
    /// Plain events, whose key may come in any partition.
    LastEvent,
    /// The same, where the highest `rank` wins.
    BestEvent,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub style: Style,
    pub options: Vec<&'static str>,
    pub has_history: bool,
    /// Its consumer reads by snapshot difference.
    pub retracts: bool,
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        let style = dice.pick(&[
            Style::Append,
            Style::Append,
            Style::Changes,
            Style::Changes,
            Style::LastEvent,
            Style::BestEvent,
        ]);
        let has_history = style == Style::Changes && dice.one_in(2);
        let options = [
            (dice.one_in(3), "'write.merge.mode' = 'copy-on-write'"),
            (dice.one_in(3), "'format-version' = '3'"),
            (has_history, "history = 'true'"),
            (
                matches!(style, Style::LastEvent | Style::BestEvent),
                "'write.upsert.enabled' = 'true'",
            ),
            (style == Style::BestEvent, "'upsert.order_by' = 'rank'"),
        ];
        let options =
            options.into_iter().filter_map(|(is_set, option)| is_set.then_some(option)).collect();
        Self {
            style,
            options,
            has_history,
            retracts: style == Style::BestEvent || style != Style::Append && dice.one_in(2),
        }
    }

    /// The wrong query tags its rows 2, leaves out every third record, and fails on every fifth.
    pub fn definitions(&self, is_right: bool) -> Result<Definitions> {
        let (source_key, sink_key, format) = match self.style {
            Style::Append => ("", "", "json"),
            Style::Changes => (", PRIMARY KEY (id)", "", "debezium_json"),
            Style::LastEvent | Style::BestEvent => ("", ", PRIMARY KEY (id)", "json"),
        };
        let (tag, filter) =
            if is_right { ("1", "") } else { ("2 + 0 / (serial % 5)", "WHERE serial % 3 <> 0") };
        let script = format!(
            "CREATE TABLE src (id BIGINT, serial BIGINT, rank BIGINT, name TEXT{source_key})
               WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = '{TOPIC}', format = '{format}');
             CREATE TABLE {sink} (id BIGINT, serial BIGINT, rank BIGINT, name TEXT, tag BIGINT{sink_key})
               WITH ({options} 'snapshot.retention' = '1 hour');
             CREATE STREAMING PIPELINE {PIPELINE} AS INSERT INTO {sink}
               SELECT id, serial, rank, name, {tag} AS tag FROM src {filter};
             CREATE MATERIALIZED VIEW {view} AS SELECT name, sum(serial * tag) AS total FROM {sink} GROUP BY name;",
            options = self.options.iter().map(|option| format!("{option}, ")).collect::<String>(),
            sink = sink(),
            view = view().name,
        );
        Definitions::from_script(&script).map_err(|it| anyhow!("{it}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Write,
    Delete,
    Garbage,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub id: i64,
    pub rank: i64,
    pub kind: Kind,
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub serial: i64,
    pub tag: i64,
}

pub fn name_of(id: i64) -> String {
    format!("person-{id}-name")
}

#[derive(Clone, Default)]
pub struct Model {
    /// By serial number.
    pub sent: Vec<Sent>,
    /// Nobody sends records of these people any more.
    pub retired: BTreeSet<i64>,
    /// Their rows are gone, unless their records were read again since.
    pub deleted: BTreeSet<i64>,
    pub erased: BTreeSet<i64>,
}

impl Model {
    pub fn pick_person(&self, dice: &Dice) -> i64 {
        dice.pick(&Vec::from_iter((0..).filter(|id| !self.retired.contains(id)).take(PEOPLE)))
    }

    pub fn produce(&mut self, plan: &Plan, cloud: &Cloud) {
        let (dice, mut kafka) = (&cloud.dice, cloud.kafka.lock());
        let (id, serial, rank) = (self.pick_person(dice), self.sent.len(), dice.between(0..=999));
        let kind = match dice.index(10) {
            0 => Kind::Garbage,
            1 | 2 if plan.style == Style::Changes => Kind::Delete,
            _ => Kind::Write,
        };
        // Ranks never tie, so that arrival decides nothing.
        let rank = rank * 1000 + serial as i64;
        let row = json!({ "id": id, "serial": serial, "rank": rank, "name": name_of(id) });
        let text = match (kind, plan.style) {
            (Kind::Garbage, _) => format!("{{broken {}", name_of(id)),
            (Kind::Delete, _) => json!({ "op": "d", "before": { "id": id } }).to_string(),
            (_, Style::Changes) => json!({ "op": "u", "after": row }).to_string(),
            _ => row.to_string(),
        };
        let count = kafka.partitions.len();
        let partition =
            if plan.style == Style::Changes { id as usize % count } else { dice.index(count) };
        let records = &mut kafka.partitions[partition];
        let offset =
            records.last().map_or(Offset(0), |last| last.offset + 1 + i64::from(dice.one_in(8)));
        records.push(Record {
            offset,
            timestamp_ms: Some(cloud.now_ms()),
            value: Some(text.into()),
            ..Record::default()
        });
        self.sent.push(Sent { id, rank, kind, partition: partition as i32, offset });
    }

    /// Of the people who were not erased.
    pub fn writes(&self) -> impl Iterator<Item = (Row, &Sent)> {
        let all = (0..)
            .zip(&self.sent)
            .filter(|(_, it)| it.kind != Kind::Garbage && !self.erased.contains(&it.id));
        all.map(|(serial, sent)| (Row { id: sent.id, serial, tag: 1 }, sent))
    }

    /// What the right query makes of all records, with no DELETE.
    pub fn rows(&self, style: Style) -> BTreeSet<Row> {
        let mut rows = BTreeMap::<i64, (Row, i64)>::new();
        for (row, sent) in self.writes() {
            let key = if style == Style::Append { row.serial } else { row.id };
            match sent.kind {
                Kind::Delete => drop(rows.remove(&key)),
                _ if style == Style::BestEvent
                    && rows.get(&key).is_some_and(|it| it.1 > sent.rank) => {}
                _ => drop(rows.insert(key, (row, sent.rank))),
            }
        }
        rows.into_values().map(|(row, _)| row).collect()
    }
}
