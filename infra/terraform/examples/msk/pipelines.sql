CREATE CONNECTION shop_cluster WITH (
  bootstrap_servers = '${env:BROKERS}',
  'msk.cluster_arn' = '${env:CLUSTER_ARN}',
  'sasl.mechanism' = 'AWS_MSK_IAM'
);

CREATE TABLE orders_cdc (id BIGINT, status TEXT, total DECIMAL(12,2), PRIMARY KEY (id))
WITH (connector = 'kafka', connection = 'shop_cluster',
      topic = 'shop.public.orders', format = 'debezium_json');

CREATE TABLE orders_sink
WITH (connector = 'iceberg', namespace = 'shop', table = 'orders', infer_schema = 'true');

CREATE STREAMING PIPELINE orders_in AS INSERT INTO orders_sink SELECT * FROM orders_cdc;

CREATE MATERIALIZED VIEW shop.revenue WITH (schedule = '*/5 * * * *') AS
SELECT status, count(*) AS orders, sum(total) AS total FROM shop.orders GROUP BY status;
