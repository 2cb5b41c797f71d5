-- What `frazil demo` runs. To run it on a broker of your own:
--   export FRAZIL_DEMO_BROKERS=localhost:9092
--   frazil apply examples/demo.sql
--   frazil demo --produce-to $FRAZIL_DEMO_BROKERS &
--   frazil serve

CREATE CONNECTION demo_kafka WITH (bootstrap_servers = '${env:FRAZIL_DEMO_BROKERS}');

-- User activity, appended.

CREATE TABLE demo_activity_source (
  user_id STRING,
  event_type STRING,
  `timestamp` TIMESTAMP(3),
  session_id STRING,
  page_url STRING,
  search_query STRING,
  total_amount DOUBLE,
  order_id BIGINT
) WITH (connector = 'kafka', connection = 'demo_kafka', topic = 'user-activity', format = 'json');

CREATE STREAMING PIPELINE demo_activity WITH (checkpoint_interval = '1 second') AS
INSERT INTO demo.user_activity
SELECT user_id, event_type, `timestamp` AS event_time, session_id, page_url, search_query,
       total_amount, order_id, CURRENT_TIMESTAMP AS processing_time
FROM demo_activity_source;

-- Sensor readings, with their nested location flattened.

CREATE TABLE demo_sensor_source (
  sensor_id STRING,
  sensor_type STRING,
  `timestamp` TIMESTAMP(3),
  location ROW<lat DOUBLE, lon DOUBLE, facility STRING>,
  reading DOUBLE,
  battery_level DOUBLE
) WITH (connector = 'kafka', connection = 'demo_kafka', topic = 'sensor-data', format = 'json');

CREATE STREAMING PIPELINE demo_sensors WITH (checkpoint_interval = '1 second') AS
INSERT INTO demo.sensor_data
SELECT sensor_id, sensor_type, `timestamp` AS event_time, location.lat AS latitude,
       location.lon AS longitude, location.facility AS facility, reading, battery_level
FROM demo_sensor_source;

-- Debezium's changes to a table of orders. They give demo.orders, demo.orders_changelog and
-- demo.orders_live.

CREATE TABLE demo_orders_source (
  id BIGINT,
  customer_id BIGINT,
  status STRING,
  total DECIMAL(12, 2),
  PRIMARY KEY (id)
) WITH (
  connector = 'kafka', connection = 'demo_kafka', topic = 'shop.public.orders',
  format = 'debezium_json'
);

CREATE TABLE demo_orders_sink
WITH (connector = 'iceberg', namespace = 'demo', table = 'orders', schedule = '* * * * *');

CREATE STREAMING PIPELINE demo_orders WITH (checkpoint_interval = '1 second') AS
INSERT INTO demo_orders_sink SELECT * FROM demo_orders_source;

-- Materialized views.

CREATE MATERIALIZED VIEW demo.hourly_user_activity WITH (schedule = '* * * * *') AS
SELECT date_trunc('hour', event_time) AS hour, event_type, count(*) AS event_count
FROM demo.user_activity
GROUP BY date_trunc('hour', event_time), event_type;

CREATE MATERIALIZED VIEW demo.sensor_stats WITH (schedule = '* * * * *') AS
SELECT date_trunc('hour', event_time) AS hour, sensor_type, facility, count(*) AS reading_count,
       avg(reading) AS avg_value, min(reading) AS min_value, max(reading) AS max_value
FROM demo.sensor_data
GROUP BY date_trunc('hour', event_time), sensor_type, facility;

CREATE MATERIALIZED VIEW demo.activity_per_minute WITH (schedule = '* * * * *') AS
SELECT window_start, window_end, count(*) AS event_count, count(DISTINCT user_id) AS users
FROM TABLE(TUMBLE(TABLE demo.user_activity, DESCRIPTOR(event_time), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end;

-- A temporal join: the status that an order had when someone looked at its page.
CREATE MATERIALIZED VIEW demo.order_views WITH (schedule = '* * * * *') AS
SELECT a.event_time, a.user_id, a.order_id, o.status AS status_then
FROM demo.user_activity AS a
JOIN demo.orders FOR SYSTEM_TIME AS OF a.event_time AS o ON o.id = a.order_id;

CREATE MATERIALIZED VIEW demo.revenue WITH (schedule = '* * * * *') AS
SELECT status, count(*) AS orders, sum(total) AS total
FROM demo.orders
GROUP BY status;
