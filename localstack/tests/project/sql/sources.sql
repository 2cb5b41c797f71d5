CREATE TABLE clicks_topic (id BIGINT, type TEXT)
WITH (connector = 'kafka', bootstrap_servers = '${var:brokers}', topic = '${var:env}.clicks', format = 'json');

CREATE STREAMING PIPELINE clicks_in AS INSERT INTO web_${var:env}."{type}" SELECT * FROM clicks_topic;

CREATE TABLE crm_cdc
WITH (connector = 'kafka', bootstrap_servers = '${var:brokers}', topic_pattern = 'crm\..*', format = 'debezium_json');

CREATE STREAMING PIPELINE crm_in WITH ('hmac.secret' = '${secret:mask-key}')
AS INSERT INTO crm."{table}" SELECT * FROM crm_cdc;

CREATE OVERRIDE crm_in.users AS SELECT id, hmac(email) AS email FROM crm_cdc;
