//! Made-up events: user activity, sensor readings, and Debezium's changes to a table of orders.

use std::collections::VecDeque;

use chrono::{DateTime, SecondsFormat};
use frazil_base::Env;
use serde_json::{Value, json};

pub const TOPICS: [&str; 3] = [ACTIVITY, SENSORS, ORDERS];
const ACTIVITY: &str = "user-activity";
const SENSORS: &str = "sensor-data";
const ORDERS: &str = "shop.public.orders";

/// Common ones are listed more often.
const EVENT_TYPES: [&str; 12] = [
    "page_view",
    "page_view",
    "page_view",
    "page_view",
    "click",
    "click",
    "click",
    "search",
    "search",
    "purchase",
    "login",
    "logout",
];
const PRODUCTS: [&str; 6] = ["skates", "sled", "parka", "mittens", "thermos", "snowshoes"];
/// With the middle and the spread of their readings.
const SENSOR_TYPES: [(&str, f64, f64); 5] = [
    ("temperature", 21.0, 6.0),
    ("humidity", 50.0, 20.0),
    ("pressure", 1013.0, 12.0),
    ("light", 450.0, 400.0),
    ("motion", 0.5, 0.5),
];
const FACILITIES: [(&str, f64, f64); 4] = [
    ("Oslo", 59.91, 10.75),
    ("Sapporo", 43.06, 141.35),
    ("Montreal", 45.50, -73.57),
    ("Helsinki", 60.17, 24.94),
];
const MOST_OPEN_ORDERS: usize = 60;

pub struct Event {
    pub topic: &'static str,
    pub key: String,
    pub value: String,
}

struct Order {
    id: i64,
    customer: u64,
    cents: u64,
    status: &'static str,
}

pub struct Generator {
    env: Env,
    next_order_id: i64,
    open_orders: VecDeque<Order>,
}

impl Generator {
    pub fn new(env: Env, next_order_id: i64) -> Self {
        Self { env, next_order_id, open_orders: VecDeque::new() }
    }

    /// A few events of each kind, more or fewer as a slow wave passes.
    pub fn at(&mut self, time_ms: i64) -> Vec<Event> {
        let wave = (time_ms as f64 / 3_000_000.0).sin() + (time_ms as f64 / 20_000.0).sin();
        let mut events = vec![self.order_change(time_ms)];
        events.extend((0..(8.0 + 3.0 * wave) as u32).map(|_| self.activity(time_ms)));
        events.extend((0..4).map(|_| self.reading(time_ms)));
        events
    }

    /// A record that becomes a dead letter.
    pub fn broken(&self) -> Event {
        let value = json!({ "user_id": "13", "event_type": "click", "timestamp": "last Tuesday" });
        Event { topic: ACTIVITY, key: "13".into(), value: value.to_string() }
    }

    fn below(&self, bound: u64) -> u64 {
        self.env.random() % bound
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn activity(&self, time_ms: i64) -> Event {
        let (user, kind) = (1 + self.below(1000), self.pick(&EVENT_TYPES));
        let mut value = json!({
            "user_id": user.to_string(),
            "event_type": kind,
            "timestamp": iso(time_ms),
            "session_id": format!("{user:04x}-{:x}", time_ms / 1_800_000),
        });
        let watched = self.open_orders.get(self.below(4 * MOST_OPEN_ORDERS as u64) as usize);
        match (kind, watched) {
            ("page_view", Some(order)) => {
                value["page_url"] = format!("/orders/{}", order.id).into();
                value["order_id"] = order.id.into();
            }
            ("page_view" | "click", _) => {
                value["page_url"] = format!("/products/{}", self.pick(&PRODUCTS)).into()
            }
            ("search", _) => value["search_query"] = self.pick(&PRODUCTS).into(),
            ("purchase", _) => {
                value["total_amount"] = ((500 + self.below(30_000)) as f64 / 100.0).into()
            }
            _ => {}
        }
        Event { topic: ACTIVITY, key: user.to_string(), value: value.to_string() }
    }

    fn reading(&self, time_ms: i64) -> Event {
        let number = self.below(100) as usize;
        let (kind, middle, spread) = SENSOR_TYPES[number % SENSOR_TYPES.len()];
        let (facility, lat, lon) = FACILITIES[number % FACILITIES.len()];
        let drift = (time_ms as f64 / 5_000_000.0 + lon).sin();
        let noise = self.below(2001) as f64 / 1000.0 - 1.0;
        let key = format!("sensor-{}", number + 1);
        let value = json!({
            "sensor_id": key,
            "sensor_type": kind,
            "timestamp": iso(time_ms),
            "location": { "lat": lat, "lon": lon, "facility": facility },
            "reading": ((middle + spread * (drift + noise) / 2.0) * 100.0).round() / 100.0,
            "battery_level": 100 - (number * 7 % 90),
        });
        Event { topic: SENSORS, key, value: value.to_string() }
    }

    /// An order is new, then paid or deleted, then shipped, and at last delivered or returned.
    fn order_change(&mut self, time_ms: i64) -> Event {
        let has_room = self.open_orders.len() < MOST_OPEN_ORDERS;
        let oldest =
            if has_room && self.below(2) == 0 { None } else { self.open_orders.pop_front() };
        let Some(old) = oldest else {
            let (customer, cents) = (1 + self.below(1000), 500 + self.below(30_000));
            let order = Order { id: self.next_order_id, customer, cents, status: "new" };
            let event = envelope(order.id, "c", Value::Null, order.row(), time_ms);
            self.next_order_id += 1;
            self.open_orders.push_back(order);
            return event;
        };
        let status = match (old.status, self.below(10)) {
            ("new", 0) => return envelope(old.id, "d", old.row(), Value::Null, time_ms),
            ("new", _) => "paid",
            ("paid", _) => "shipped",
            (_, 0) => "returned",
            _ => "delivered",
        };
        let order = Order { status, ..old };
        let event = envelope(order.id, "u", old.row(), order.row(), time_ms);
        self.open_orders.extend(matches!(status, "paid" | "shipped").then_some(order));
        event
    }
}

impl Order {
    fn row(&self) -> Value {
        let total = self.cents as f64 / 100.0;
        json!({ "id": self.id, "customer_id": self.customer, "status": self.status, "total": total })
    }
}

fn envelope(id: i64, op: &str, before: Value, after: Value, time_ms: i64) -> Event {
    let source = json!({ "connector": "postgresql", "db": "shop", "schema": "public", "table": "orders", "ts_ms": time_ms });
    let value =
        json!({ "before": before, "after": after, "source": source, "op": op, "ts_ms": time_ms });
    Event { topic: ORDERS, key: json!({ "id": id }).to_string(), value: value.to_string() }
}

fn iso(time_ms: i64) -> String {
    DateTime::from_timestamp_millis(time_ms)
        .unwrap_or_default()
        .to_rfc3339_opts(SecondsFormat::Millis, true)
}
