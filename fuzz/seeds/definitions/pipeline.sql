CREATE CATALOG other WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = 'http://127.0.0.1:9');
CREATE TABLE clicks (
  `userId` BIGINT NOT NULL, at TIMESTAMP(3), place ROW<lat DECIMAL(9, 6), tags MAP<TEXT, ARRAY<INT>>>,
  sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR at AS at - INTERVAL '5' SECOND
) WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'clicks', format = 'json');
CREATE TABLE other.web.clicks (id BIGINT, at TIMESTAMP) PARTITIONED BY (days(at), bucket(id, 8))
WITH (retention = '30 days', sort_order = 'at DESC, id', schedule = '0 * * * *');
CREATE STREAMING PIPELINE clicks_in WITH (checkpoint_interval = '1 min')
AS INSERT INTO other.web.clicks (id, at) SELECT userId, at FROM clicks WHERE place.lat > 0; -- north
CREATE MATERIALIZED VIEW web.totals AS SELECT count(*) FROM other.web.clicks;
