CREATE TABLE orders_cdc (id BIGINT, status TEXT, total BIGINT, PRIMARY KEY (id))
WITH (connector = 'kafka', bootstrap_servers = '${env:BROKERS}',
      topic = 'shop.public.orders', format = 'debezium_json');

CREATE TABLE orders_sink
WITH (connector = 'iceberg', namespace = 'shop', table = 'orders', infer_schema = 'true',
      schedule = '* * * * *');

CREATE STREAMING PIPELINE orders_in WITH (checkpoint_interval = '1 second')
AS INSERT INTO orders_sink SELECT * FROM orders_cdc;

CREATE MATERIALIZED VIEW shop.revenue WITH (schedule = '* * * * *') AS
SELECT status, count(*) AS orders, sum(total) AS total FROM shop.orders GROUP BY status;

CREATE TABLE payments_topic (id BIGINT)
WITH (connector = 'kafka', bootstrap_servers = '${env:BROKERS}', topic = 'payments',
      format = 'json', 'source.read_mode' = 'read_committed',
      'properties.client.id' = '${secret:kafka-client#id}');

CREATE STREAMING PIPELINE payments_in WITH (parallelism = 2)
AS INSERT INTO shop.payments SELECT * FROM payments_topic;

CREATE TABLE crm_cdc
WITH (connector = 'kafka', bootstrap_servers = '${env:BROKERS}', topic_pattern = 'crm\..*',
      format = 'debezium_json', exclude_columns = 'ssn');

CREATE TABLE crm_copy WITH (connector = 'iceberg', namespace = 'crm');

CREATE STREAMING PIPELINE crm_in AS INSERT INTO crm_copy SELECT * FROM crm_cdc;

CREATE TABLE events_topic (id BIGINT, padding TEXT)
WITH (connector = 'kafka', bootstrap_servers = '${env:BROKERS}', topic = 'events', format = 'json',
      group_id = 'old-readers');

CREATE STREAMING PIPELINE events_in WITH (checkpoint_interval = '1 second', schedule = '* * * * *')
AS INSERT INTO shop.events SELECT * FROM events_topic;

CREATE STREAMING PIPELINE pushed_in WITH (mode = 'push', checkpoint_interval = '1 second')
AS INSERT INTO shop.pushed SELECT id FROM events_topic;

CREATE TABLE clicks_topic (id BIGINT)
WITH (connector = 'kafka', bootstrap_servers = '${env:BROKERS}', topic = 'clicks', format = 'json',
      'source.offset' = 'latest');

CREATE STREAMING PIPELINE clicks_in WITH (checkpoint_interval = '1 second')
AS INSERT INTO shop.clicks SELECT * FROM clicks_topic;

CREATE TABLE bank_db
WITH (connector = 'postgres-cdc', url = '${env:BANK_URL}', tables = '*', chunk_rows = '5000');

CREATE STREAMING PIPELINE bank_in WITH (checkpoint_interval = '1 second')
AS INSERT INTO bank."{table}" SELECT * FROM bank_db;

-- Nothing listens there.
CREATE TABLE absent_topic (id BIGINT)
WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'absent', format = 'json');

CREATE STREAMING PIPELINE absent_in WITH (mode = 'push', paused = 'true')
AS INSERT INTO shop.absent SELECT * FROM absent_topic;
