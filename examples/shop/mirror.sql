-- The database's tables, as shop.orders and shop.customers. New ones are picked up.

CREATE TABLE shop_db WITH (
  connector = 'postgres-cdc', url = '${env:SHOP_URL}',
  tables = 'public.*', exclude_tables = 'public.payment_cards'
);

CREATE STREAMING PIPELINE shop_in
WITH (checkpoint_interval = '${var:interval:-10 seconds}', 'hmac.secret' = '${env:SHOP_MASK_KEY}') AS
INSERT INTO shop."{table}" SELECT * FROM shop_db;

-- Equal addresses get equal hashes, so they can still be joined and counted.
CREATE OVERRIDE shop_in.customers AS
SELECT id, hmac(email) AS email_hash, country FROM shop_db;
