USE ${var:marts:-marts};

CREATE MATERIALIZED VIEW revenue WITH (schedule = '${var:schedule:-*/5 * * * *}') AS
SELECT region, count(*) AS orders, sum(gross) AS gross FROM sales GROUP BY region;

CREATE MATERIALIZED VIEW largest_sales WITH (schedule = '${var:schedule:-*/5 * * * *}') AS
SELECT region, place, id, gross
FROM (SELECT region, id, gross,
             row_number() OVER (PARTITION BY region ORDER BY gross DESC, id) AS place
      FROM sales)
WHERE place <= 3;
