//! Whenever a reader starts and however it pauses, folding its stream gives the table.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const STREAMS: [(&str, bool); 3] = [("orders", false), ("orders", true), ("counts", true)];

enum Client {
    Consumer,
    Pages(Option<String>),
}

/// A copy of a table, kept from its stream alone.
struct Replica {
    table: &'static str,
    retract: bool,
    client: Client,
    rows: BTreeMap<String, Value>,
}

impl Replica {
    /// Reads some changes, and says whether there are more.
    async fn read(&mut self, shop: &Shop) -> bool {
        let Self { table, retract, .. } = *self;
        let (changes, more) = match &mut self.client {
            Client::Pages(cursor) => shop.page(table, retract, cursor).await,
            Client::Consumer => {
                let options = PrintOptions { retract, ..named(&retract.to_string()) };
                (shop.print(table, options).await, false)
            }
        };
        changes.iter().for_each(|change| self.fold(change));
        more
    }

    /// A change that is missing, doubled or out of order fails here.
    fn fold(&mut self, change: &Value) {
        let [key, value] =
            if self.table == "counts" { ["status", "orders"] } else { ["id", "status"] };
        let (key, value) = (change[key].to_string(), change[value].clone());
        match change["_op"].as_str().unwrap() {
            "insert" | "update_after" => assert_eq!(self.rows.insert(key, value), None, "{change}"),
            "update" => assert!(self.rows.insert(key, value).is_some(), "{change}"),
            "delete" if !self.retract => assert!(self.rows.remove(&key).is_some(), "{change}"),
            "delete" | "update_before" => {
                assert_eq!(self.rows.remove(&key), Some(value), "{change}")
            }
            other => panic!("{other}"),
        }
    }
}

fn random_change(
    random: &mut StdRng,
    model: &mut BTreeMap<i64, &'static str>,
) -> (&'static str, i64, &'static str) {
    let (id, status) =
        (random.random_range(0..12), ["new", "paid", "sent"][random.random_range(0..3)]);
    if random.random_ratio(1, 3) && model.remove(&id).is_some() {
        return ("d", id, "");
    }
    (if model.insert(id, status).is_some() { "u" } else { "c" }, id, status)
}

async fn run(seed: u64) {
    println!("seed {seed}");
    let (mut shop, mut random) = (Shop::new().await, StdRng::seed_from_u64(seed));
    let both = |(table, retract)| {
        [Client::Consumer, Client::Pages(None)].map(|client| Replica {
            table,
            retract,
            client,
            rows: BTreeMap::new(),
        })
    };
    let mut replicas: Vec<_> = STREAMS.into_iter().flat_map(both).collect();
    let mut model = BTreeMap::new();
    for _ in 0..8 {
        let changes: Vec<_> = (0..7).map(|_| random_change(&mut random, &mut model)).collect();
        shop.change(&changes).await;
        if random.random() {
            shop.compact("orders").await;
            shop.refresh().await;
        }
        for replica in &mut replicas {
            if random.random() {
                replica.read(&shop).await;
            }
        }
    }
    shop.compact("orders").await;
    shop.refresh().await;

    let orders = model.iter().map(|(id, status)| (id.to_string(), json!(status))).collect();
    let count = |status| json!(model.values().filter(|own| *own == status).count());
    let counts = model.values().map(|status| (json!(status).to_string(), count(status))).collect();
    for replica in &mut replicas {
        // A page that finishes an old step is followed by one that sees the newest commits.
        while replica.read(&shop).await {}
        let expected = if replica.table == "counts" { &counts } else { &orders };
        assert_eq!(&replica.rows, expected, "{}, retract {}", replica.table, replica.retract);
    }
}

#[tokio::test]
async fn folding_any_stream_rebuilds_its_table() {
    for seed in 0..4 {
        run(seed).await;
    }
}

#[tokio::test]
async fn pages_of_an_append_table_give_each_row_once_while_it_grows_and_is_packed() {
    let (mut shop, mut cursor, mut seen) = (Shop::new().await, None, Vec::new());
    for batch in 0..4 {
        shop.add_events(5 * batch..5 * batch + 5).await;
        seen.extend(shop.page("events", false, &mut cursor).await.0);
        shop.compact("events").await;
    }
    loop {
        let (changes, more) = shop.page("events", false, &mut cursor).await;
        seen.extend(changes);
        if !more {
            break;
        }
    }
    let (even, odd): (Vec<_>, Vec<_>) = ids(&seen).into_iter().partition(|id| id % 2 == 0);
    assert_eq!(even, Vec::from_iter((0..20).step_by(2)));
    assert_eq!(odd, Vec::from_iter((1..20).step_by(2)));
}
