//! Runs the manual's code blocks from top to bottom, against an embedded broker.
//!
//! | Block | Is |
//! |---|---|
//! | `sh` | run; a line that pipes into `kcat` sends its record |
//! | `sh unattended` | only checked for its arguments, since it would not end |
//! | `sql` | run by `frazil sql` |
//! | `sql FILE`, `json FILE` | saved |
//! | `text` | the exact output of the block before it |

use frazil_ingest::{EmbeddedBroker, Producer};

use crate::Folder;

const COMMANDS: &str = include_str!("../../../../docs/commands.md");

fn follow(page: &str, topic: &str) {
    let (folder, broker) = (Folder::new(), EmbeddedBroker::start().unwrap());
    broker.create_topic(topic, 1).unwrap();
    let page = page.replace("localhost:9092", broker.address());
    let mut printed = String::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (label, code) = block.split_once('\n').unwrap();
        match label.split_once(' ').unwrap_or((label, "")) {
            ("sh", "unattended") => folder.check_arguments(code),
            ("sh", "") if code.contains("| kcat -P") => {
                send(&broker, topic, code.split('\'').nth(1).unwrap())
            }
            ("sh", "") if code == "frazil init\n" => {
                folder.run(code);
                let starter = folder.run("cat pipelines.sql");
                folder.write("pipelines.sql", starter.replace("localhost:9092", broker.address()));
            }
            ("sh", "") => printed = folder.run(code),
            ("sql", "") => {
                folder.write("block.sql", code);
                printed = folder.run("frazil sql < block.sql || { cat block.sql >&2; false; }");
            }
            ("sql" | "json", file) => folder.write(file, code),
            ("text", "") => assert_eq!(printed, code),
            _ => panic!("no rule for a block labelled '{label}'"),
        }
    }
}

fn send(broker: &EmbeddedBroker, topic: &str, record: &str) {
    let producer = Producer::connect(broker.address()).unwrap();
    producer.send(topic, None, None, Some(record.as_bytes())).unwrap();
    producer.flush().unwrap();
}

#[test]
fn the_tutorial_prints_what_it_says() {
    follow(include_str!("../../../../docs/tutorial.md"), "orders");
}

#[test]
fn the_sql_reference_runs() {
    follow(include_str!("../../../../docs/sql.md"), "clicks");
}

#[test]
fn the_command_reference_runs() {
    follow(COMMANDS, "events");
}

#[test]
fn the_migration_guide_runs() {
    follow(include_str!("../../../../docs/migrating.md"), "logins");
}

/// The first word of each indented line in a part of a help text.
fn listed<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    let part = help.split("\n\n").find_map(|part| part.strip_prefix(heading)).unwrap_or_default();
    let entries = part.lines().filter(|line| !line.starts_with("       "));
    entries
        .filter_map(|line| line.split_whitespace().next())
        .filter(|word| !["help", "-h,"].contains(word))
        .collect()
}

#[test]
fn every_command_has_examples_and_a_section_with_all_its_options() {
    let folder = Folder::new();
    let overview = folder.run("frazil -h");
    let commands = listed(&overview, "Commands:");
    assert!(commands.contains(&"ingest"));
    for command in commands {
        let help = folder.run(&format!("frazil {command} -h"));
        let section =
            COMMANDS.split("\n## ").find(|section| section.starts_with(command)).expect(command);
        for option in listed(&help, "Options:") {
            assert!(section.contains(option), "the manual lacks {command} {option}");
        }
        let (_, examples) = help.split_once("Examples:").expect(command);
        let parts = examples.split(['\n', '&', '<', '>']);
        let calls =
            parts.filter_map(|part| Some(part[part.find("frazil ")?..].trim_end_matches(')')));
        folder.check_arguments(&calls.collect::<Vec<_>>().join("\n"));
    }
}
