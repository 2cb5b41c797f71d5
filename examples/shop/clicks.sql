-- One topic, and a table for each type of click: web.page_view, web.add_to_cart and so on.

CREATE TABLE clicks_source (
  type TEXT,
  customer_id INT,
  clicked_at TIMESTAMPTZ,
  url TEXT,
  items ARRAY<ROW<sku TEXT, quantity INT>>
) WITH (
  connector = 'kafka', bootstrap_servers = '${var:brokers:-localhost:9092}',
  topic = '${var:topic:-clicks}', format = 'json'
);

CREATE STREAMING PIPELINE clicks_in
WITH (checkpoint_interval = '${var:interval:-10 seconds}', max_tables = 10) AS
INSERT INTO web."{type}" SELECT * FROM clicks_source;
