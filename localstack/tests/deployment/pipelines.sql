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
