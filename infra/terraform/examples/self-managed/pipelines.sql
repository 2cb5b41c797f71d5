-- The secret holds {"username": "…", "password": "…"}, which is also what Lambda's trigger reads.
CREATE CONNECTION web_cluster WITH (
  bootstrap_servers = 'kafka-1.example.internal:9096,kafka-2.example.internal:9096',
  'security.protocol' = 'SASL_SSL',
  'sasl.mechanism' = 'SCRAM-SHA-512',
  'sasl.username' = '${secret:arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf#username}',
  'sasl.password' = '${secret:arn:aws:secretsmanager:eu-west-1:111122223333:secret:kafka-AbCdEf#password}'
);

CREATE TABLE clicks_topic (user_id TEXT, page TEXT, clicked_at TIMESTAMP(3))
WITH (connector = 'kafka', connection = 'web_cluster', topic = 'clicks', format = 'json');

CREATE STREAMING PIPELINE clicks_in WITH (checkpoint_interval = '30 seconds')
AS INSERT INTO web.clicks SELECT * FROM clicks_topic;

CREATE TABLE payments_topic (id BIGINT, amount DECIMAL(12,2))
WITH (connector = 'kafka', connection = 'web_cluster', topic = 'payments', format = 'json',
      'source.read_mode' = 'read_committed');

CREATE STREAMING PIPELINE payments_in WITH (mode = 'pull', schedule = '*/5 * * * *', parallelism = 2)
AS INSERT INTO web.payments SELECT * FROM payments_topic;
