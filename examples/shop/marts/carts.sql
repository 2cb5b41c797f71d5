USE ${var:marts:-marts};

CREATE MATERIALIZED VIEW cart_items WITH (schedule = '${var:schedule:-*/5 * * * *}') AS
SELECT i.sku, sum(i.quantity) AS quantity
FROM web.add_to_cart AS a CROSS JOIN UNNEST(a.items) AS i
GROUP BY i.sku;
