-- Edit this file, and run `frazil apply` on it again whenever it changes.

-- The cluster. For SASL, add:
--   'sasl.mechanism' = 'SCRAM-SHA-512', 'sasl.username' = 'frazil',
--   'sasl.password' = '${env:KAFKA_PASSWORD}'
CREATE CONNECTION kafka WITH (bootstrap_servers = 'localhost:9092');

-- A topic, and the fields of its records. Leave out the columns to have them inferred.
-- For a database's changes, use format = 'debezium_json' and add a PRIMARY KEY.
CREATE TABLE events_source (
  user_id BIGINT,
  action TEXT,
  event_time TIMESTAMPTZ
) WITH (connector = 'kafka', connection = 'kafka', topic = 'events', format = 'json');

-- Each record becomes a row of the Iceberg table analytics.events.
CREATE STREAMING PIPELINE events_in AS
INSERT INTO analytics.events
SELECT user_id, action, event_time FROM events_source;

-- A table that follows a query.
CREATE MATERIALIZED VIEW analytics.hourly_actions WITH (schedule = '* * * * *') AS
SELECT date_trunc('hour', event_time) AS hour, action, count(*) AS events
FROM analytics.events
GROUP BY date_trunc('hour', event_time), action;
