USE ${var:marts:-marts};

CREATE MATERIALIZED VIEW sales WITH (schedule = '${var:schedule:-*/5 * * * *}') AS
SELECT o.id, o.customer_id, k.region, with_tax(o.total) AS gross
FROM shop.orders AS o
JOIN shop.customers AS c ON c.id = o.customer_id
LEFT JOIN lookups.countries AS k ON k.code = c.country
WHERE o.status <> 'cancelled';
